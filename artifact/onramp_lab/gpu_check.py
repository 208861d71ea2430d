"""make gpu-check: tests the cuda executors on a real driver, and measures them.

It needs only the standard library. With SIM=1 it runs on the simulator, and measures nothing real.
"""

import argparse
import importlib.util
import math
import os
import re
import signal
import statistics
import subprocess
import sys
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path

from onramp_lab import ONRAMP, PROGRAMS, ROOT, LabError
from onramp_lab.dataset import Dataset
from onramp_lab.experiment import all_experiments
from onramp_lab.metrics import measure
from onramp_lab.network import why_no_network
from onramp_lab.process import Command, run, spawn
from onramp_lab.reproduce import collect_into
from onramp_lab.server import Server, doctor
from onramp_lab.settings import load_settings

# With the build before it, the whole stays under ten minutes.
BUDGET_S = 8 * 60
RULE_PATIENCE_S = 30
RULE_REFUSED = 3
# What these do on a real device is undefined, and could hang it.
BROKEN_ONLY_IN_SIMULATION = ("every_lane_comes_to_a_barrier", "cufft_needs_its_work_area")
LOADS: tuple[Command, ...] = (
    ["--function=gemm", "--depth=4"],
    ["--function=fft", "--depth=4"],
    ["--function=gemm", "--rate=2000"],
    ["--function=echo", "--payload=1", "--depth=4"],
    ["--function=echo", "--payload=1048575", "--connections=4"],
)
PYTORCH_CHECKS = (
    ("the PyTorch example", "torch", str(ROOT / "artifact/examples/classifier.py")),
    ("Hugging Face graphs, resident", "transformers", "-m", "onramp_lab.graph_check", "cuda"),
    ("Hugging Face graphs, hosted", "transformers", "-m", "onramp_lab.graph_check", "cuda-host"),
)
COLUMNS = {
    "calls/s": "throughput",
    "P50 us": "p50",
    "server us": "cpu",
    "executor us": "executor",
    "GPU W": "gpu_watts",
    "GPU uJ": "gpu_microjoules",
    "GPU MiB": "gpu_memory_mib",
}
# A check's name, its verdict, and a remark.
Outcome = tuple[str, str, str]
PASSED, FAILED, SKIPPED = "passed", "failed", "skipped"


def try_rule(program: Path, name: str, way: str) -> int | None:
    """The exit status, or None if it hung."""
    with spawn([program, name, way], stderr=subprocess.DEVNULL) as process:
        try:
            return process.wait(RULE_PATIENCE_S)
        except subprocess.TimeoutExpired:
            process.kill()
            return None


def _rules() -> Iterator[Outcome]:
    """A driver may tolerate what the simulator refuses. It must allow what the simulator does."""
    for name in run([PROGRAMS / "rules"]).split():
        kept = try_rule(PROGRAMS / "rules", name, "keep")
        remark = "not broken"
        if name not in BROKEN_ONLY_IN_SIMULATION:
            broken = try_rule(PROGRAMS / "rules", name, "break")
            words = {0: "tolerated", RULE_REFUSED: "refused", None: "met with a hang"}
            remark = f"a violation is {words.get(broken, 'fatal')}"
        yield f"rule {name}", FAILED if kept != 0 else PASSED, remark


def _parts() -> Iterator[Outcome]:
    for kind, name in (("executor", "cuda"), ("executor", "cuda-host"), ("region", "memfd")):
        yield (
            f"{kind} {name}",
            FAILED if doctor()[kind][name] else PASSED,
            doctor()[kind][name] or "",
        )
    reason = doctor()["region"]["bpf-array"]
    verdict = SKIPPED if doctor()["transport"]["kernel-stepped"] else FAILED if reason else PASSED
    yield "region bpf-array", verdict, reason or ""


def _check_results(flags: Command) -> str:
    with Server([ONRAMP, "serve", "--listen=127.0.0.1:0", *flags]) as server:
        for load in LOADS:
            run(
                [
                    ONRAMP,
                    "bench",
                    "--connect",
                    server.address,
                    "--warmup=0",
                    "--duration=0.2",
                    *load,
                ]
            )
        counters = server.stop()
    if counters["launch_failures"]:
        raise LabError(f"launches failed: {counters}")
    return f"{counters['results']:,} correct, on {counters['device']}"


def _check_c_example() -> str:
    with Server([PROGRAMS / "dense", "listen", "127.0.0.1:0"]) as server:
        reply = run([ONRAMP, "call", "--connect", server.address, "dense"], "1 " * 15 + "2")
        server.process.terminate()
        if server.process.wait() or reply.split() != ["4", "4", "4", "5"]:
            raise LabError(f"it answered {reply!r}, and exited with {server.process.returncode}")
    return ""


def _run_on_pytorch(*arguments: str | Path) -> str:
    paths = f"{ROOT}/gpu/python:{ROOT}/artifact"
    where = {"PYTHONPATH": paths, "ONRAMP_LIBRARY": f"{PROGRAMS}/libonramp.so"}
    said = run([sys.executable, *arguments], env=os.environ | where)
    if "from cuda" not in said:
        raise LabError(f"PyTorch did not use the GPU: {said.strip()}")
    return said.strip()


def _programs() -> Iterator[Outcome]:
    odd = ["--gemm-size=27", "--fft-size=63", "--work=3", "--threads=2"]
    checks: dict[str, Callable[[], str]] = {
        "results, resident": lambda: _check_results(["--executor=cuda"]),
        "results, host-launched": lambda: _check_results(["--executor=cuda-host"]),
        "results, odd sizes": lambda: _check_results(["--executor=cuda", *odd]),
        "the C example": _check_c_example,
    }
    for name, package, *arguments in PYTORCH_CHECKS:
        if PROGRAMS.name == "sim" or not importlib.util.find_spec(package):
            yield name, SKIPPED, f"it needs a real GPU, and GPU_PYTHON with {package}"
        else:
            checks[name] = partial(_run_on_pytorch, *arguments)
    for name, check in checks.items():
        try:
            yield name, PASSED, check()
        except LabError as error:
            yield name, FAILED, str(error)


def _print_means(data: Dataset, name: str) -> None:
    runs = data.runs(name)
    executors = ", ".join(sorted({each["result"]["executor"] for each in runs}))
    print(f"\n{name}: means of {len(runs)} runs ({executors}; {runs[0]['machine']['link']})")
    print(f"  {'':38}" + "".join(f"{heading:>12}" for heading in COLUMNS))
    for cell in sorted({each["cell"] for each in runs}):
        results = data.cell(name, cell).values()
        means = [statistics.fmean(measure(r, m) for r in results) for m in COLUMNS.values()]
        print(
            f"  {cell:38}" + "".join(f"{'-' if math.isnan(v) else f'{v:,.1f}':>12}" for v in means)
        )


def _measure(out: Path | None, quick: bool, log: list[str]) -> Outcome:
    settings = load_settings()
    if not settings.ssh and (reason := why_no_network()):
        print(f"\nMeasuring on loopback: {reason}.")
        settings = replace(settings, link="loopback")
    # Eager loading would take most of each trial's time. Every kernel is run before it serves.
    os.environ["CUDA_MODULE_LOADING"] = "LAZY"
    names = [name for name, experiment in all_experiments().items() if experiment.needs_gpu]
    names.remove("llm-vllm")  # it needs the network, and half an hour
    data = collect_into(out, names, settings, quick).dataset
    (data.root / "gpu-check.log").write_text("".join(f"{line}\n" for line in log))
    names = [name for name in names if data.has(name)]
    for name in names:
        _print_means(data, name)
    results = [each["result"] for name in names for each in data.runs(name)]
    failures = sum(measure(result, "failures") for result in results)
    remark = f"{len(results)} runs with {failures:.0f} failed calls, in {data.root}"
    return "measurements", FAILED if failures or not results else PASSED, remark


def _out_of_time(*_: object) -> None:
    raise LabError("its time is up. The same command goes on with the measurements")


def main() -> int:
    parser = argparse.ArgumentParser(prog="make gpu-check", description=__doc__)
    parser.add_argument("--quick", action="store_true", help="QUICK=1: one short block")
    parser.add_argument("--out", type=Path, help="OUT: the folder for the results")
    args = parser.parse_args()
    signal.signal(signal.SIGALRM, _out_of_time)
    signal.alarm(BUDGET_S)
    verdicts: list[str] = []
    log: list[str] = []

    def record(name: str, verdict: str, remark: str) -> None:
        verdicts.append(verdict)
        log.append(f"{verdict:8}{name:46}{remark}".rstrip())
        print(log[-1], flush=True)

    try:
        if re.search("driver|find a GPU", reason := doctor()["executor"]["cuda-host"] or ""):
            raise LabError(f"{reason}. SIM=1 runs this on the simulator")
        for step in (_parts, _rules, _programs):
            for outcome in step():
                record(*outcome)
        record(*_measure(args.out, args.quick, log))
    except LabError as error:
        record("gpu-check", FAILED, str(error))
    if PROGRAMS.name == "sim":
        print("\nThis ran on the simulator. Its figures say nothing of any GPU.")
    print(", ".join(f"{verdicts.count(word)} {word}" for word in (PASSED, FAILED, SKIPPED)))
    return int(FAILED in verdicts)


if __name__ == "__main__":
    sys.exit(main())
