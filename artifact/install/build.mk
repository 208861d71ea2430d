# make install and make uninstall, with the usual PREFIX and DESTDIR.

PREFIX ?= /usr/local
BINDIR = $(PREFIX)/bin
LIBDIR = $(PREFIX)/lib
INCLUDEDIR = $(PREFIX)/include
DATADIR = $(PREFIX)/share
# Through the environment, so that the shell never reads the user's text.
export DESTDIR BINDIR LIBDIR INCLUDEDIR DATADIR

VERSION := $(shell sed -n 's/^.define ONRAMP_VERSION "\(.*\)"/\1/p' src/onramp.h)
INSTALLED := $(addprefix $(BUILD)/,onramp libonramp.so libonramp.a onramp.1)

.PHONY: install uninstall

# One object, in which only what onramp.h declares is still global.
$(BUILD)/libonramp.a: $(HOST_OBJECTS) $(KERNEL_OBJECTS)
	@echo "AR $@"
	@$(CC) $(CFLAGS) -fPIC -r -nostdlib -flinker-output=nolto-rel -o $(BUILD)/obj/onramp.o $^
	@objcopy --wildcard --keep-global-symbol='onramp_*' $(BUILD)/obj/onramp.o
	@rm -f $@ && $(AR) rcs $@ $(BUILD)/obj/onramp.o

$(BUILD)/onramp.1: artifact/install/manual artifact/install/onramp.1.in $(BUILD)/onramp
	@$< $(BUILD)/onramp >$@

install: $(INSTALLED)
	@artifact/install/files put $(BUILD) $(VERSION) $(HOST_LIBS) $(CUDA_LIBS)

uninstall:
	@artifact/install/files remove $(BUILD) $(VERSION)
