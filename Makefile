# make          builds build/onramp and build/libonramp.so, with CUDA where nvcc is found
# make demo     installs what is missing, and compares the transports
# make serve-minilm, make serve-resnet [OPTIONS='--http=ADDR:PORT ...']    install what is missing,
#     and serve that model
# make test     installs what is missing, and runs the linters and the tests
# make test-quick, make test-full    a cross-section of the tests, and all their slow forms
# make coverage [TESTS=arguments], make compile_commands.json    see docs/contributing.md
# make paper    regenerates every number, table and figure from data/, and compiles the paper
# make reproduce [E=names|headline|host|guest|all] [QUICK=1] [OUT=folder] [SEED=n] [SETTINGS=file]
#     [TRACES=folder]    reruns experiments, and judges the claims
# make report [FROM=folder]    prints a stored run's verdicts again, and draws its figures
# make publish FROM=folder    replaces published data with that of a finished run; SECOND=1: the second run
# make gpu-check [SIM=1] [OUT=folder] [STEPS=names] [MODEL=folder]    tests a GPU, or the simulator
# make gpu-measure [SIM=1] [OUT=folder] [STEPS=names] [QUICK=1]    runs the experiments that need a GPU
# make gpu-bundle    packs what those two need on a machine without our dependencies
# make install [PREFIX=folder] [DESTDIR=folder], make uninstall
# make soak [OUT=folder], make fuzz [OUT=folder]    the long forms of two checks in make test
# make dist     writes an archive of the last commit
#
# SANITIZE=address,undefined or SANITIZE=thread, with another BUILD folder, makes a checked build.

BUILD ?= build
CFLAGS ?= -O2 -g -flto=auto -ffat-lto-objects -fno-omit-frame-pointer
CLANG ?= clang
PYTHON := build/venv/bin/python
# Without the virtual environment, the demo still runs, and leaves out its comparison.
SYSTEM_PYTHON := /usr/bin/python3
JOBS := -j$(shell nproc)
MAKEFLAGS += --no-print-directory
.DEFAULT_GOAL := all

MULTIARCH := $(shell $(CC) -print-multiarch 2>/dev/null)
# Where several builds of OpenBLAS are installed, take the one that starts no threads.
SERIAL_BLAS := /usr/lib/$(MULTIARCH)/openblas-serial
PKG_CONFIG := PKG_CONFIG_PATH=$(SERIAL_BLAS)/pkgconfig:$(PKG_CONFIG_PATH) pkg-config
LIBRARIES := libbpf libxdp liburing libsodium nettle jansson libpcre2-8 libutf8proc openblas kissfft-float

HAVE_LIBRARIES := $(shell $(PKG_CONFIG) --exists $(LIBRARIES) libcurl 2>/dev/null && command -v $(CLANG))
# What artifact/bundle gathered stands in for them.
BUNDLED := $(if $(HAVE_LIBRARIES),,$(wildcard build/bundled))

# xdp-lwip is built where lwIP is found. LWIP= builds without it.
LWIP ?= $(if $(HAVE_LIBRARIES),$(shell $(PKG_CONFIG) --exists lwip && echo lwip))
LIBRARIES += $(LWIP)
LEFT_OUT := src/transport/xdp/$(if $(LWIP),lwip_absent,lwip).c

ifdef BUNDLED
BUNDLED_RPATH := -Wl,--disable-new-dtags,-rpath,$(abspath $(BUNDLED))/lib
LIBRARY_FLAGS := -isystem $(BUNDLED)/include
LIBRARY_LIBS := -L$(BUNDLED)/lib $(BUNDLED_RPATH) $(addprefix -l,$(LIBRARIES:lib%=%))
BPF_FOLDER := $(BUNDLED)/bpf
export PATH := $(PATH):$(abspath $(BUNDLED))/bin
else
LIBRARY_FLAGS = $(patsubst -I%,-isystem %,$(shell $(PKG_CONFIG) --cflags $(LIBRARIES)))
LIBRARY_LIBS = $(shell $(PKG_CONFIG) --libs $(LIBRARIES)) -Wl,-rpath,$(SERIAL_BLAS)
BPF_FOLDER := build/bpf
endif

WARNINGS := -Wall -Wextra -Wshadow -Wformat=2 $(if $(WERROR),-Werror)
SANITIZER := $(if $(SANITIZE),-fsanitize=$(SANITIZE) -fno-sanitize-recover=all -fno-lto -Wno-tsan)
# The model's bits must not depend on what a compiler fuses.
HOST_FLAGS = -std=gnu11 -ffp-contract=off -D_GNU_SOURCE -Isrc $(WARNINGS) $(LIBRARY_FLAGS) $(CUDA_FLAGS)
# Only the load generator reads CSV, so the library must not come to depend on libcsv.
CSV_LIBS := -Wl,--push-state,--as-needed -lcsv -Wl,--pop-state
HOST_LIBS = $(LIBRARY_LIBS) $(CSV_LIBS) -lhttp_parser -lm -pthread
# bpf/target.h says why everything but the subprograms is inlined, and loops stay loops.
BPF_FLAGS := -std=gnu11 -target bpf -mcpu=v3 -ffreestanding -Ibpf -Isrc \
	-idirafter /usr/include/$(MULTIARCH) $(WARNINGS)
BPF_CODEGEN := -O2 -g -fdebug-prefix-map=$(CURDIR)=. -fno-unroll-loops -mllvm -inline-threshold=100000 \
	-mllvm -inline-cold-callsite-threshold=100000
# The oldest supported kernel's limit. See artifact/findings/old-kernels.md.
BPF_FRAMES_MAX := 8
LINK = @echo "LINK $@"; $(CC) $(CFLAGS) $(SANITIZER) $(NO_LTO) $(LDFLAGS) -o $@ $^
SONAME := libonramp.so.0
SHARED := -shared -Wl,-soname,$(SONAME),--version-script=artifact/install/exports.map,--no-undefined
# Libraries beside a program come before all others.
BESIDE := -Wl,--disable-new-dtags,-rpath,'$$ORIGIN'

include gpu/build.mk

# Changes when an optional part comes or goes, so that the programs are linked again.
PARTS_STAMP := $(BUILD)/obj/parts-$(HAVE_NVCC)$(NVCC_MAJOR)$(LWIP).o
$(PARTS_STAMP):
	@mkdir -p $(@D)
	@rm -f $(@D)/parts-*.o
	@$(CC) -x c -c -o $@ /dev/null

objects = $(patsubst %.c,$(BUILD)/obj/%.o,$(wildcard $1))
CLI_OBJECTS := $(call objects,src/tools/cli/*.c)
LOAD_OBJECTS := $(call objects,src/tools/bench/*.c src/tools/client/*.c)
HOST_OBJECTS := $(filter-out $(CLI_OBJECTS) $(LOAD_OBJECTS) $(call objects,$(LEFT_OUT)),\
	$(call objects,src/*/*.c src/*/*/*.c)) \
	$(call objects,$(GPU_SOURCES)) $(BUILD)/obj/bpf-objects.o $(PARTS_STAMP)
QUEUE_OBJECTS := $(call objects,artifact/queue/*.c src/tools/cli/flags.c src/tools/cli/output.c src/tools/bench/tally.c src/tools/bench/histogram.c)
BPF_OBJECTS := $(patsubst bpf/%.c,$(BPF_FOLDER)/%.o,$(wildcard bpf/*.bpf.c))

include artifact/install/build.mk
-include tests/gpu/build.mk tests/fuzz/build.mk
include gpu/probe/build.mk

.PHONY: all demo paper paper-check reproduce report publish gpu-check gpu-measure gpu-bundle dist test \
	test-full test-quick test-builds quick-builds coverage compile_commands.json soak fuzz lint \
	format clean libraries serve-minilm serve-resnet
.DELETE_ON_ERROR:

all: $(addprefix $(BUILD)/,onramp libonramp.so onramp-floor onramp-queue) $(GPU_PROGRAMS)

libraries:
	@[ -n "$(HAVE_LIBRARIES)$(BUNDLED)" ] || \
		{ echo "Build dependencies are missing. artifact/setup installs them." >&2; exit 1; }

$(BUILD)/onramp: $(CLI_OBJECTS) $(LOAD_OBJECTS) $(HOST_OBJECTS) $(KERNEL_OBJECTS)
	$(LINK) $(HOST_LIBS) $(CUDA_LIBS)

$(BUILD)/libonramp.so: $(HOST_OBJECTS) $(KERNEL_OBJECTS)
	$(LINK) $(SHARED) $(HOST_LIBS) $(CUDA_LIBS)
	@ln -sf $(@F) $(@D)/$(SONAME)

$(BUILD)/onramp-floor: $(call objects,artifact/floor/*.c src/base/address.c src/base/error.c)
	$(LINK)

$(BUILD)/onramp-queue: $(QUEUE_OBJECTS) $(HOST_OBJECTS) $(KERNEL_OBJECTS)
	$(LINK) $(HOST_LIBS) $(CUDA_LIBS)

$(BUILD)/unit-tests: $(call objects,tests/unit/*.c) $(LOAD_OBJECTS) $(HOST_OBJECTS) $(KERNEL_OBJECTS)
	$(LINK) $(HOST_LIBS) $(CUDA_LIBS) -lcmocka

$(BUILD)/tcp-tests: $(call objects,tests/tcp/*.c src/netstack/tcp/*.c)
	$(LINK) $(HOST_LIBS) -lcmocka

$(BUILD)/start-faults: $(call objects,tests/soak/*.c src/tools/client/*.c) $(HOST_OBJECTS) $(KERNEL_OBJECTS)
	$(LINK) $(HOST_LIBS) $(CUDA_LIBS)

build/nats-client: $(call objects,tests/messaging/*.c)
	$(LINK) -lnats

$(BUILD)/model-probe: $(call objects,tests/model/*.c src/llm/*/*.c src/base/*.c)
	$(LINK) $(HOST_LIBS)

# Each link with LTO optimises the whole server again. Programs that only tests run are linked from
# the machine code that -ffat-lto-objects leaves in the objects.
$(SIM_PROGRAMS) $(addprefix $(BUILD)/,unit-tests tcp-tests start-faults model-probe): \
	private NO_LTO := $(if $(filter -ffat-lto-objects,$(CFLAGS)),-fno-lto)

%/src/llm/model/x86.o: HOST_FLAGS += -mavx2 -mfma -mf16c
%/src/llm/model/portable.o: HOST_FLAGS += -Wno-psabi

$(BUILD)/obj/%.o: %.c Makefile | libraries
	@mkdir -p $(@D)
	@echo "CC $<"
	@$(CC) $(HOST_FLAGS) $(CPPFLAGS) $(CFLAGS) $(SANITIZER) -fPIC -fvisibility=hidden -MMD -MP -c -o $@ $<

$(BUILD)/obj/bpf-objects.o: src/base/bpf_objects.S $(BPF_OBJECTS)
	@mkdir -p $(@D)
	@$(CC) -Wa,-I$(BPF_FOLDER) -c -o $@ $<

build/call-depth: bpf/check/call_depth.c | libraries
	@mkdir -p $(@D)
	@echo "CC $<"
	@$(CC) -std=gnu11 -O2 $(WARNINGS) -o $@ $< -lelf

build/bpf/%.o: bpf/%.c Makefile | libraries build/call-depth
	@mkdir -p $(@D)
	@echo "BPF $<"
	@$(CLANG) $(BPF_FLAGS) $(BPF_CODEGEN) -MMD -MP -c -o $@ $<
	@build/call-depth $(BPF_FRAMES_MAX) $@

demo:
	@artifact/setup build run guest
	@artifact/setup analyse || true
	@$(MAKE) $(JOBS) all
	@python=$(SYSTEM_PYTHON); [ ! -f build/venv/requirements.txt ] || python=$(PYTHON); \
		PYTHONPATH=artifact $$python -m onramp_lab.demo

export OPTIONS
serve-minilm serve-resnet:
	@artifact/setup build examples
	@$(MAKE) $(JOBS) build/onramp build/libonramp.so
	@set -f; PYTHONPATH=gpu/python ONRAMP_LIBRARY=build/libonramp.so exec build/venv-torch/bin/python \
		artifact/examples/$(@:serve-%=%).py $$OPTIONS

test-builds: all $(BUILD)/model-probe build/nats-client build/start-faults $(SIM_PROGRAMS) $(if $(HAVE_NVCC),build/gpu/dispatcher.ptx build/rules build/gpu-probe)
	@$(MAKE) BUILD=build/asan SANITIZE=address,undefined build/asan/onramp build/asan/unit-tests \
		build/asan/tcp-tests build/asan/model-probe $(if $(HAVE_NVCC),build/asan/sim/onramp)
	@$(MAKE) BUILD=build/tsan SANITIZE=thread build/tsan/onramp build/tsan/unit-tests
	@$(MAKE) fuzzers

quick-builds: all
	@$(MAKE) BUILD=build/asan SANITIZE=address,undefined build/asan/onramp build/asan/unit-tests \
		build/asan/tcp-tests

# Most tests wait more than they compute, so there are more workers than a small machine has CPUs.
WORKERS := -n 3 --dist loadgroup --no-loadscope-reorder
# Many containers turn Python's byte code cache off. The guest would then compile the tests and the
# harness at each boot, under emulation.
test test-full test-quick: export PYTHONDONTWRITEBYTECODE :=

test test-full:
	@artifact/setup build run guest test measure paper
	@$(MAKE) $(JOBS) WERROR=1 test-builds
	@$(PYTHON) -m pytest tests $(WORKERS) --lint $(if $(filter test-full,$@),--full)

test-quick:
	@artifact/setup build run test
	@$(MAKE) $(JOBS) WERROR=1 quick-builds
	@$(PYTHON) -m pytest tests $(WORKERS) --quick

coverage:
	@artifact/setup build run test
	@artifact/devtools/coverage $(if $(TESTS),test-builds $(TESTS),quick-builds tests --quick) $(WORKERS)

compile_commands.json: | libraries
	@mkdir -p build
	@$(MAKE) --dry-run --always-make test-builds >build/commands.txt
	@$(SYSTEM_PYTHON) artifact/devtools/compile_commands.py <build/commands.txt >$@

soak fuzz:
	@artifact/setup build run guest test
	@$(MAKE) $(JOBS) $(if $(filter fuzz,$@),fuzzers,test-builds)
	@$(PYTHON) -m pytest tests/$@ -v --long $(if $(filter fuzz,$@),-n $(shell nproc)) \
		--record="$${OUT:-build/runs/$@-$$(date +%Y%m%d-%H%M%S)}"

LAB := PYTHONPATH=artifact $(PYTHON) -m onramp_lab

paper paper-check:
	@artifact/setup paper
	@$(LAB).report $(if $(filter paper-check,$@),--check)

# Through the environment, so that the shell never reads the user's text.
export E OUT SEED SETTINGS FROM
reproduce:
	@artifact/setup build run guest measure plot
	@$(MAKE) $(JOBS) all
	@$(LAB).reproduce --experiments="$$E" $(if $(filter-out 0,$(QUICK)),--quick) $${OUT:+--out="$$OUT"} \
		$${SEED:+--seed="$$SEED"} $${SETTINGS:+--settings="$$SETTINGS"}

report:
	@artifact/setup analyse plot
	@$(LAB).report_run "$${FROM:-.}"

publish:
	@$(LAB).publish "$${FROM:?name the run with FROM=folder}" $(if $(filter-out 0,$(SECOND)),--second)

# With whichever Python has PyTorch. It needs no other package. The builds are steps of the check,
# so that the probe runs even if the server cannot be built.
GPU_PYTHON ?= python3
export STEPS MODEL
gpu-check gpu-measure:
	@[ -n "$(HAVE_NVCC)" ] || { echo "$@ needs nvcc 12 or later on the PATH." >&2; exit 1; }
	@$(if $(BUNDLED),,artifact/setup build run || true)
	@PYTHONPATH=artifact ONRAMP_PROGRAMS=build$(if $(filter-out 0,$(SIM)),/sim) $(GPU_PYTHON) \
		-m onramp_lab.gpu_check $(@:gpu-%=%) --build $(if $(filter-out 0,$(QUICK)),--quick) \
		--steps="$$STEPS" $${OUT:+--out="$$OUT"} $${MODEL:+--model="$$MODEL"}

gpu-bundle:
	@artifact/setup build run
	@$(MAKE) $(JOBS) build/onramp
	@artifact/bundle

dist:
	@mkdir -p build
	@name=onramp-$$(git rev-parse --short=12 HEAD) && \
		git archive --prefix=$$name/ -o build/$$name.tar.gz HEAD && echo build/$$name.tar.gz

C_FILES := $(shell find src bpf gpu artifact tests -name '*.[ch]' -o -name '*.cu')
SCRIPTS := .ci/run artifact/setup artifact/bundle artifact/guest artifact/guest-init \
	artifact/install/files artifact/install/manual artifact/devtools/coverage \
	$(wildcard artifact/findings/logs/*.sh)
UNBUILT := $(if $(HAVE_NVCC),,gpu/host/% tests/gpu/% artifact/examples/dense.c) $(if $(LWIP),,$(LEFT_OUT))
# How many program states the static analyzer may visit in one function. This is clang's default.
ANALYZER_NODES ?= 225000
TIDY := xargs -P $(shell nproc) -I{} clang-tidy --quiet {} -- \
	-Xclang -analyzer-config -Xclang max-nodes=$(ANALYZER_NODES)

# clang-tidy sees the other files in bpf/ through the *.bpf.c files that include them.
lint:
	@clang-format --dry-run -Werror $(C_FILES)
	@echo clang-tidy
	@printf '%s\n' $(filter-out $(wildcard bpf/*.c) $(UNBUILT),$(filter %.c,$(C_FILES))) | \
		$(TIDY) $(HOST_FLAGS) -fno-caret-diagnostics
	@$(if $(HAVE_NVCC),printf '%s\n' $(filter %.cu,$(C_FILES)) | $(TIDY) $(SIM_CXX_FLAGS),\
		echo "clang-tidy leaves out what needs CUDA's headers")
	@printf '%s\n' $(filter bpf/%.bpf.c,$(C_FILES)) | $(TIDY) $(BPF_FLAGS) -fno-caret-diagnostics
	shellcheck $(SCRIPTS)
	$(LAB).layers
	$(PYTHON) -m ruff check -q .
	$(PYTHON) -m ruff format -q --check .
	$(PYTHON) -m mypy --config-file artifact/mypy.ini
	$(PYTHON) -m mypy --config-file artifact/mypy.ini artifact/devtools

format:
	@clang-format -i $(C_FILES)
	$(PYTHON) -m ruff format -q .

clean:
	rm -rf build

-include $(shell find $(BUILD)/obj build/bpf build/gpu build/fuzz -name '*.d' 2>/dev/null)
