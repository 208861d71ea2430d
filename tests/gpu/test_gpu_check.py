"""make gpu-check, make gpu-measure and the harness, on the simulated GPU."""

import json
import os
import re
import signal
import subprocess
import sys
import tarfile
import time
from dataclasses import dataclass
from pathlib import Path

import pytest

from onramp_lab import ROOT
from onramp_lab.gpu.steps import check_steps
from onramp_lab.measure.dataset import Dataset
from onramp_lab.system.process import run, spawn
from rig import SIMULATOR, need_network, need_simulator, pytorch_python

SIMULATED = os.environ | {"PYTHONPATH": str(ROOT / "artifact"), "ONRAMP_PROGRAMS": "build/sim"}
STEPS = [step.name for step in check_steps("") if not step.name.startswith("build")]
ONLY_STANDARD_LIBRARY = (sys.executable, "-S")
PATIENCE_S = 900
FULL = pytest.mark.full
HANG = "simulator: a kernel hangs, as the test asked"
# cudaErrorIllegalAddress, and cudaErrorInvalidValue.
FAULT, REFUSAL = r"CUDA error 700\b", r"CUDA error 1\b"


@dataclass
class Report:
    status: int
    said: str
    results: dict[str, dict]
    logs: dict[str, str]

    def having(self, verdict):
        return [name for name, result in self.results.items() if result["verdict"] == verdict]


def start(out, *flags, plant="", python=ONLY_STANDARD_LIBRARY, **environment):
    need_simulator()
    command = [*python, "-m", "onramp_lab.gpu_check", *flags, "--out", out]
    environment = SIMULATED | environment | {"ONRAMP_SIM_PLANT": plant}
    return spawn(command, env=environment, stdout=subprocess.PIPE, stderr=subprocess.STDOUT)


def read_results(out):
    lines = (out / "results.jsonl").read_text().splitlines()
    return {result["step"]: result for result in map(json.loads, lines)}


def finish(out, *flags, **options):
    with start(out, *flags, **options) as process:
        try:
            said = process.communicate(timeout=PATIENCE_S)[0]
        finally:
            process.kill()
    assert (out / "results.jsonl").exists(), said
    _, *parts = re.split(r"^== (\S+), with .*\n", (out / "log.txt").read_text(), flags=re.M)
    logs = dict(zip(parts[::2], parts[1::2], strict=True))
    return Report(process.returncode, said, read_results(out), logs)


def survivors(plant):
    """The processes that still carry this test's setting."""
    found = []
    for path in Path("/proc").glob("[0-9]*"):
        try:
            if (path / "exe").resolve().parent == SIMULATOR and (
                f"ONRAMP_SIM_PLANT={plant}\0".encode() in (path / "environ").read_bytes()
            ):
                found.append(path.name)
        except OSError:
            continue
    return found


def await_true(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def assert_others_ran(report, planted, steps):
    """Without root there is no BPF array, and without transformers no Hugging Face graphs."""
    assert list(report.results) == steps
    assert set(report.having("skipped")) <= {"probe-bpf-region", "huggingface"}
    failing = [name for name in planted if name not in report.having("skipped")]
    assert report.having("failed") == failing, report.said
    assert report.status == bool(failing)
    return failing


def plant_faults(out, planted, **options):
    report = finish(out, "check", plant=",".join(f"{name}:fault" for name in planted), **options)
    for name in assert_others_ran(report, planted, STEPS):
        assert re.search(FAULT, report.results[name]["remark"]), report.results[name]
    assert "find a GPU" not in report.said
    return report


def plant_hangs(out, deadlines, steps, **options):
    words = [*steps, *(f"{name}={seconds}" for name, seconds in deadlines.items())]
    plant = ",".join(f"{name}:hang" for name in deadlines)
    report = finish(out, "check", "--steps", " ".join(words), plant=plant, **options)
    for name in assert_others_ran(report, deadlines, steps):
        cause = rf"did not end within {deadlines[name]} s, in '.*(build/sim/|python)"
        assert re.search(cause, report.results[name]["remark"]), report.results[name]
        assert report.results[name]["seconds"] < deadlines[name] + 5
    await_true(lambda: not survivors(plant))
    return report


def test_the_check_runs_from_end_to_end_with_only_the_standard_library(tmp_path):
    report = finish(tmp_path, "check")
    assert_others_ran(report, [], STEPS)
    assert "ran on the simulator" in report.said and " 0 failed" in report.said.splitlines()[-1]
    assert all(result["simulated"] for result in report.results.values())
    assert sorted(path.name for path in tmp_path.iterdir()) == ["log.txt", "results.jsonl"]
    assert not re.search(r"rules \w+ break", "".join(report.logs.values()))

    figures = {name: result["figures"] for name, result in report.results.items()}
    assert figures["probe-self-launch"][0]["launches"] == 10_000
    for function in ("gemm", "fft"):
        rows = [row for row in figures["batch-times"] if row["function"] == function]
        assert [row["batch"] for row in rows] == [1, 4, 16, 64, 256] * 2
        assert all(0 < row["turn_us"]["p50"] <= row["turn_us"]["p99"] for row in rows)
    assert [row["batch"] for row in figures["step-times"]["rows"]] == [1, 2, 4, 8, 16, 32]
    assert {row["event"] for row in figures["event-cost"]} == {"blocking", "spinning"}
    assert all(row["process_cpu_us"] > 0 for row in figures["event-cost"])
    for name, executor in (("cuda-host", "cuda-host"), ("cuda", "cuda"), ("model", "cuda")):
        for result in figures[f"measure-{name}"].values():
            assert result["executor"] == f"{executor}-simulated" and result["gpu_energy_mj"] > 0
    assert "Weights: seeded" in report.results["measure-model"]["remark"]


def test_a_fault_in_every_step_is_named_by_each(tmp_path):
    plant_faults(tmp_path, STEPS)


def test_a_hang_ends_with_its_step_and_stops_no_other(tmp_path):
    plant_hangs(tmp_path, {"cuda-host": 2}, ["probe-device", "cuda-host", "c-example"])


@pytest.mark.full
@pytest.mark.parametrize("half", [0, 1])
def test_a_fault_in_any_step_fails_only_that_step(tmp_path, half):
    report = plant_faults(tmp_path, STEPS[half::2], python=[pytorch_python()])
    assert "huggingface" not in report.having("skipped")


@pytest.mark.full
@pytest.mark.parametrize("half", [0, 1])
def test_a_hang_in_any_step_fails_only_that_step(tmp_path, half):
    deadlines = {name: 90 if name == "huggingface" else 6 for name in STEPS[half::2]}
    report = plant_hangs(tmp_path, deadlines, STEPS, python=[pytorch_python()])
    assert "huggingface" not in report.having("skipped")
    # Each had come to its hang, and was not merely slow.
    assert [name for name in report.having("failed") if HANG not in report.logs[name]] == []


@pytest.mark.parametrize(
    ("mishap", "steps", "cause"),
    [
        ("self-launch", ["probe-self-launch", "cuda"], REFUSAL),
        ("child-launch", ["probe-cublas", "probe-cufft", "rules"], REFUSAL),
        # The server recovers from this one, and no call fails.
        (
            "late-self-launch",
            ["c-example", "pytorch", "measure-cuda"],
            "refused 1 launches.*" + REFUSAL,
        ),
        pytest.param("late-child-launch", ["measure-cuda", "measure-model"], REFUSAL, marks=FULL),
        pytest.param("late-hang", ["cuda-host", "cuda"], "graph .* did not end within", marks=FULL),
        ("late-fault", ["cuda-host", "measure-cuda-host"], FAULT),
        pytest.param(
            "late-fault", ["model-cuda", "measure-model", "step-times"], FAULT, marks=FULL
        ),
    ],
)
def test_a_mishap_after_a_good_start_fails_the_step_with_cuda_s_code(
    tmp_path, mishap, steps, cause
):
    plant = ",".join(f"{name}:{mishap}" for name in steps)
    report = finish(tmp_path, "check", "--steps", " ".join(steps), plant=plant)
    assert set(report.having("failed")) == set(steps), report.said
    assert all(re.search(cause, each["remark"]) for each in report.results.values()), report.said


def test_a_refused_cufft_fails_fft_and_not_the_model(tmp_path):
    steps = ["probe-cufft", "cuda", "model-cuda"]
    plant = ",".join(f"{name}:cufft-allocates" for name in steps)
    report = finish(tmp_path, "check", "--steps", " ".join(steps), plant=plant)
    assert report.having("passed") == ["model-cuda"] and "without fft" in report.logs["model-cuda"]
    assert re.search(REFUSAL, report.results["probe-cufft"]["remark"])
    cause = r"without fft: .*a memory allocation.* 1 of 5 loads .*=fft"
    assert re.search(cause, report.results["cuda"]["remark"])


def test_results_are_on_disk_before_the_end_and_an_interrupt_leaves_no_process(tmp_path):
    plant = "c-example:hang"
    with start(tmp_path, "check", "--steps=probe-device,c-example", plant=plant) as process:
        try:
            await_true(lambda: survivors(plant) and HANG in (tmp_path / "log.txt").read_text())
            assert read_results(tmp_path)["probe-device"]["verdict"] == "passed"
            process.send_signal(signal.SIGTERM)
            assert process.wait(60) == 130
        finally:
            process.kill()
    await_true(lambda: not survivors(plant))


def test_the_probe_runs_when_the_server_cannot_be_built(tmp_path):
    (make := tmp_path / "make").write_text(
        '#!/bin/sh\ncase "$*" in *gpu-probe) ;; *) echo "x.c:1: error: no jansson"; exit 2;; esac\n'
    )
    make.chmod(0o755)
    flags = "check", "--build", "--steps=probe-device"
    report = finish(tmp_path, *flags, PATH=f"{tmp_path}:{os.environ['PATH']}")
    assert report.having("passed") == ["build-probe", "probe-device"]
    assert "no jansson" in report.results["build"]["remark"] and report.status == 1


def test_a_missing_gpu_is_named_as_such(tmp_path):
    report = finish(tmp_path, "check", "--steps=probe-device cuda", CUDA_VISIBLE_DEVICES="")
    assert all("CUDA error 100" in result["remark"] for result in report.results.values())


def test_a_rule_is_broken_only_by_its_whole_name(tmp_path):
    report = finish(tmp_path, "check", "--steps=break-no_launch_while_running")
    assert [each["remark"][:22] for each in report.results.values()] == ["a violation is refused"]
    with start(tmp_path / "other", "check", "--steps=break-*") as process:
        assert "no step is named" in process.communicate(timeout=PATIENCE_S)[0]
    assert process.returncode == 2 and not (tmp_path / "other").exists()


@pytest.mark.full
def test_measuring_goes_on_after_a_failed_block_and_takes_it_up_again(tmp_path):
    runs, spoilt = tmp_path / "runs", "gpu-launch/queue-2k/1"
    flags = "measure", "--quick", "--runs", runs, "--steps=gpu-launch/*"
    first = finish(tmp_path / "first", *flags, plant=f"{spoilt}:late-self-launch")
    assert first.having("failed") == [spoilt] and len(first.having("passed")) == 3
    assert re.search(REFUSAL, first.results[spoilt]["remark"])
    assert not (runs / "gpu-launch/finished").exists()

    second = finish(tmp_path / "second", *flags)
    assert second.having("passed") == list(second.results) == [spoilt]
    with tarfile.open(tmp_path / "second/runs.tar.gz") as archive:
        assert "./gpu-launch/finished" in archive.getnames()
    data = Dataset(runs / "gpu-launch")
    assert data.executors("gpu-launch") == {"cuda-simulated", "cuda-host-simulated"}
    assert len(data.runs("gpu-launch")) == 16
    assert sum(each["result"]["gpu_energy_mj"] for each in data.runs("gpu-launch")) > 0
    for each in data.runs("gpu-launch"):
        result = each["result"]
        assert result["counters"]["device"] == "simulated GPU"
        if each["cell"].endswith("unbatched"):
            assert result["counters"]["batches"] >= result["correct"]


@pytest.mark.full
def test_every_experiment_is_measured_with_transformers_in_place_of_vllm(tmp_path):
    flags = "measure", "--quick", "--runs", tmp_path / "runs"
    report = finish(tmp_path, *flags, python=[pytorch_python()])
    assert report.having("passed") == list(report.results), report.said
    for name in ("gpu-model", "gpu-launch", "gpu-transports", "llm-vllm"):
        assert (tmp_path / "runs" / name / "finished").exists()
        assert Dataset(tmp_path / "runs" / name).is_simulated(name)
    for each in Dataset(tmp_path / "runs/gpu-transports").runs("gpu-transports"):
        assert each["result"]["counters"]["device"] == "simulated GPU"
    peers = Dataset(tmp_path / "runs/llm-vllm")
    baseline = peers.cell("llm-vllm", "load-192/transformers")[0]
    assert "in place of vLLM" in baseline["baseline"] and baseline["correct"] > 0
    for result in (baseline, peers.cell("llm-vllm", "load-192/native")[0]):
        assert min(result["agreement"].values()) > 0.5 and result["weights"].startswith("seeded")


@pytest.mark.parametrize(
    ("name", "executors"),
    [
        ("far-tail", {"cuda-simulated"}),
        pytest.param("method", {"external"}, marks=pytest.mark.full),
        pytest.param("reclaim", {"cuda-simulated"}, marks=pytest.mark.full),
        pytest.param("scale", {"external", "cuda-simulated"}, marks=pytest.mark.full),
    ],
)
def test_whole_runs_take_a_gpu_where_there_is_one_and_slices_the_stand_in(
    tmp_path, name, executors
):
    need_simulator()
    need_network()
    flags = ["--experiments", name, "--quick", "--out", tmp_path]
    run([sys.executable, "-m", "onramp_lab.reproduce", *flags], env=SIMULATED)
    assert Dataset(tmp_path).executors(name) == executors
