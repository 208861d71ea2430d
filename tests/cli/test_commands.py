"""The command line, as a user meets it."""

import json
import os
import signal
import socket
import subprocess
import threading
from pathlib import Path

import pytest

from onramp_lab import ONRAMP
from onramp_lab.system.server import Server, transports
from wire import PATIENCE_S, floats, reference_gemm, unfloats

NUMBERS = [str(i) for i in range(64)]
LOST = "cannot write to standard output"


def onramp(*arguments, feed=b"", **options):
    command = [ONRAMP, *map(str, arguments)]
    return subprocess.run(command, input=feed, capture_output=True, timeout=PATIENCE_S, **options)


@pytest.fixture(scope="module")
def server():
    with Server([ONRAMP, "serve", "--listen", "localhost:0", "--transport", "EPOLL"]) as running:
        yield running


@pytest.mark.parametrize(
    "text",
    [
        " ".join(NUMBERS),
        "\ufeff" + "\r\n".join(NUMBERS) + "\r\n\r\n",
        "[[" + ", ".join(NUMBERS) + "]]",
        ";\t".join(f'"+{number}.0E0"' for number in NUMBERS),
    ],
)
def test_call_reads_numbers_as_people_write_them(server, text):
    done = onramp("call", "--connect", server.address, "GEMM", feed=text.encode())
    rows = [[float(word) for word in line.split()] for line in done.stdout.splitlines()]
    assert [len(row) for row in rows] == [8] * 8
    assert [value for row in rows for value in row] == reference_gemm(range(64), 8)


def test_call_passes_bytes_and_files_through(server, tmp_path):
    (tmp_path / "a b").write_bytes(data := bytes(range(256)) * 4096)
    assert onramp("call", "--connect", server.address, "echo", tmp_path / "a b").stdout == data
    raw = onramp("call", "--connect", server.address, "--raw", "2", feed=floats(range(64)))
    assert unfloats(raw.stdout) == reference_gemm(range(64), 8)
    assert (
        json.loads(onramp("call", "--connect", server.address, "describe").stdout)["version"] == 1
    )


@pytest.mark.parametrize(
    ("arguments", "feed", "cause"),
    [
        (["gemm"], b"1 2 3", "takes 64 numbers, and the input has 3"),
        (["gemm"], b"1\n2x\n", "line 2: '2x' is not"),
        (["gemm"], b"1e99", "'1e99' is not a float32"),
        (["gemm"], "1 2".encode("utf-16"), "not UTF-8 text"),
        (["gemm", "--raw"], b"abc", "status 4"),
        (["sort"], b"", "no function 'sort'. It has describe, echo, gemm, fft"),
        (["echo", "/no/such/file"], b"", "cannot read /no/such/file"),
        (["echo", "/dev/zero"], b"", "over the limit of 1048576 bytes"),
    ],
)
def test_call_names_what_is_wrong(server, arguments, feed, cause):
    done = onramp("call", "--connect", server.address, *arguments, feed=feed)
    assert (done.returncode, done.stdout) == (1, b"")
    assert cause in done.stderr.decode()


@pytest.mark.parametrize(
    ("arguments", "status", "cause"),
    [
        (["--slots", "0"], 2, "--slots takes a whole number from 1 to 65536, not '0'"),
        (["--threads", "1.5"], 2, "whole number"),
        (["--sockmap", "maybe"], 2, "on or off"),
        (["--colour"], 2, "unknown option '--colour'"),
        (["--listen"], 2, "--listen needs a value"),
        (["--transport", "pigeon"], 1, "no transport named 'pigeon'. It has epoll, uring"),
        (["--listen", "7070"], 1, "write HOST:PORT"),
        (["--listen", "127.0.0.1:70000"], 1, "up to 65535"),
        (["--gemm-size", "600"], 1, "the payload limit is 1048576"),
        (["--large-buffers", "4096"], 1, "--buffer-memory allows 4095"),
        (["--buffer-memory", "8"], 1, "--buffer-memory allows 8"),
        (["--user", "no such user"], 1, "no user named"),
    ],
)
def test_serve_refuses_bad_options(arguments, status, cause):
    done = onramp("serve", "--listen", "127.0.0.1:0", *arguments)
    assert done.returncode == status
    assert cause in done.stderr.decode()


def test_two_servers_never_share_a_port():
    with Server([ONRAMP, "serve", "--listen", "127.0.0.1:0", "--threads", 2]) as first:
        done = onramp("serve", "--listen", first.address, "--threads", 2)
    assert done.returncode == 1
    assert b"Address already in use" in done.stderr


def test_two_servers_on_one_port_are_told_how_to_keep_their_executors_apart():
    with Server([ONRAMP, "serve", "--listen=127.0.0.1:0", "--executor=external"]) as first:
        done = onramp("serve", f"--listen=127.0.0.2:{first.port}", "--executor=external")
        first.stop()
    assert done.returncode == 1
    assert b"Choose another path with --executor-socket" in done.stderr


def test_the_executor_socket_never_replaces_a_file(tmp_path):
    (tmp_path / "notes").write_text("mine")
    options = ["--executor", "external", "--executor-socket", tmp_path / "notes"]
    assert onramp("serve", "--listen", "127.0.0.1:0", *options).returncode == 1
    assert (tmp_path / "notes").read_text() == "mine"


def test_a_transport_that_cannot_start_says_why_and_does_not_fall_back():
    drop = ["setpriv", "--bounding-set=-all"] if os.geteuid() == 0 else []
    for transport in ("kernel", "kernel-stepped"):
        command = [*drop, ONRAMP, "serve", "--listen", "127.0.0.1:0", "--transport", transport]
        done = subprocess.run(command, capture_output=True, text=True, timeout=PATIENCE_S)
        assert done.returncode == 1
        assert "CAP_BPF" in done.stderr or "CONFIG_IO_URING_BPF_OPS" in done.stderr


def test_doctor_tries_every_part():
    done = onramp("doctor")
    rows = [line.split(maxsplit=2) for line in done.stdout.decode().splitlines()]
    verdicts = {name: verdict for _, name, verdict in rows}
    assert done.returncode == 0
    assert list(verdicts) == [
        *transports(),
        "cpu",
        "cuda",
        "cuda-host",
        "external",
        "memfd",
        "bpf-array",
    ]
    assert [verdicts[name] for name in ("epoll", "cpu", "external")] == ["ok"] * 3


def test_call_says_when_nobody_listens():
    with socket.socket() as bound:
        bound.bind(("127.0.0.1", 0))
        done = onramp("call", "--connect", f"127.0.0.1:{bound.getsockname()[1]}", "describe")
    assert done.returncode == 1
    assert b"Connection refused" in done.stderr


@pytest.mark.parametrize("command", ["serve", "call", "bench", "doctor", "executor"])
def test_help(command):
    assert b"examples:" in onramp(command, "--help").stdout


def command_line(name, server):
    connect = ["--connect", server.address]
    bench = ["bench", *connect, "--warmup", 0, "--duration", 0.2, "--connections", 1]
    return {
        "bench": bench,
        "bench-json": [*bench, "--json"],
        "call": ["call", *connect, "describe"],
        "doctor": ["doctor"],
        "doctor-json": ["doctor", "--json"],
        "help": ["--help"],
        "command-help": ["executor", "--help"],
        "version": ["--version"],
    }[name]


@pytest.fixture(params=["full disk", "closed pipe", "closed"])
def lost_output(request):
    """Options for subprocess that lose a program's standard output, and the cause to be named."""
    if request.param == "closed":
        yield {"preexec_fn": lambda: os.close(1)}, "Bad file descriptor"
    elif request.param == "full disk":
        with Path("/dev/full").open("wb") as full:
            yield {"stdout": full}, "No space left on device"
    else:
        reader, writer = os.pipe()
        os.close(reader)
        # SIGPIPE stays ignored, as it is under systemd, so the program must notice by itself.
        yield {"stdout": writer, "restore_signals": False}, "Broken pipe"
        os.close(writer)


@pytest.mark.parametrize(
    "name",
    [
        *("bench", "bench-json", "call", "help", "command-help", "version"),
        *(pytest.param(name, marks=pytest.mark.full) for name in ("doctor", "doctor-json")),
    ],
)
def test_a_command_whose_output_is_lost_fails(server, name, lost_output):
    options, cause = lost_output
    command = [ONRAMP, *map(str, command_line(name, server))]
    done = subprocess.run(command, stderr=subprocess.PIPE, text=True, timeout=PATIENCE_S, **options)
    assert (done.returncode, done.stderr) == (1, f"onramp: {LOST}: {cause}.\n")


def test_a_server_whose_counters_are_lost_serves_on_and_fails_at_the_end(lost_output):
    options, cause = lost_output
    command = [ONRAMP, "serve", "--listen", "127.0.0.1:0"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True, **options) as process:
        watchdog = threading.Timer(PATIENCE_S, process.kill)
        watchdog.start()
        try:
            address = next(line for line in process.stderr if "listening" in line).split()[3]
            process.send_signal(signal.SIGUSR1)
            assert process.stderr.readline() == f"onramp: {LOST}: {cause}.\n"
            assert onramp("call", "--connect", address, "echo", feed=b"on").stdout == b"on"
            process.terminate()
            assert process.wait() == 1
        finally:
            watchdog.cancel()
            process.kill()
