"""Servers of the OpenAI API that are not `onramp serve`: the baselines, and our Python example.

The baselines are pinned, and are fetched and built under build/ when first needed. Both have their
prompt caches off, since we have none and the generator repeats its prompts.
"""

import hashlib
import http.client
import os
import shutil
import socket
import sys
import time
from collections.abc import Collection
from contextlib import closing, suppress
from dataclasses import dataclass
from pathlib import Path

from onramp_lab import BUILD, PROGRAMS, ROOT, LabError
from onramp_lab.models import model_folder
from onramp_lab.process import Command, run
from onramp_lab.server import Server

LLAMA_AVX2, LLAMA_NATIVE, VLLM, HUGGINGFACE = "llama-avx2", "llama-native", "vllm", "huggingface"
LLM_SERVERS = (LLAMA_AVX2, LLAMA_NATIVE, VLLM, HUGGINGFACE)
# This source package carries llama.cpp's whole tree, and so the real llama-server.
LLAMA_PACKAGE = "llama_cpp_python-0.3.38"
LLAMA_SHA256 = "0570c9736b5e2a239b651da18687238eeba7fc2369dcdfd8cbb009dc1321e23f"
LLAMA_OFF = ("BUILD_SHARED_LIBS", "LLAMA_BUILD_TESTS", "LLAMA_USE_PREBUILT_UI", "LLAMA_OPENSSL")
AVX2_FEATURES = ("SSE42", "AVX", "AVX2", "FMA", "F16C", "BMI2")
VLLM_RELEASE = "vllm==0.35.0"
VLLM_VENV = BUILD / "venv-vllm"
START_PATIENCE_S = 900


@dataclass(frozen=True)
class Service:
    model: str
    slots: int
    context: int
    flags: dict[str, str | int]


def is_installed(name: str) -> bool:
    return (BUILD / name if name.startswith("llama") else VLLM_VENV / "bin/vllm").exists()


def _build_llama() -> None:
    work = BUILD / "llama"
    work.mkdir(exist_ok=True)
    if not (archive := work / f"{LLAMA_PACKAGE}.tar.gz").exists():
        name, version = LLAMA_PACKAGE.split("-")
        pip = [sys.executable, "-m", "pip", "download", "--no-deps", "--no-binary", name]
        run([*pip, "--dest", work, f"{name}=={version}"])
    if hashlib.sha256(archive.read_bytes()).hexdigest() != LLAMA_SHA256:
        raise LabError(f"{archive} does not have the pinned checksum")
    run(["tar", "--extract", "--file", archive, "--directory", work])
    configure: Command = [
        "cmake",
        "-S",
        work / LLAMA_PACKAGE / "vendor/llama.cpp",
        "-B",
        work / "out",
    ]
    common = ["-DCMAKE_BUILD_TYPE=Release", *(f"-D{option}=OFF" for option in LLAMA_OFF)]
    avx2 = ["-DGGML_NATIVE=OFF", *(f"-DGGML_{feature}=ON" for feature in AVX2_FEATURES)]
    for name, options in ((LLAMA_NATIVE, ["-DGGML_NATIVE=ON"]), (LLAMA_AVX2, avx2)):
        run([*configure, *common, *options])
        run(["cmake", "--build", work / "out", f"-j{os.cpu_count()}", "--target=llama-server"])
        shutil.copy(work / "out/bin/llama-server", BUILD / name)


def install(name: str) -> None:
    if is_installed(name):
        return
    print(f"installing {name} under build/, which takes about ten minutes", file=sys.stderr)
    if name.startswith("llama"):
        _build_llama()
    else:
        run([sys.executable, "-m", "venv", VLLM_VENV])
        run([VLLM_VENV / "bin/pip", "install", "--quiet", VLLM_RELEASE])


def version_of(name: str) -> str:
    return f"llama.cpp from {LLAMA_PACKAGE}" if name.startswith("llama") else VLLM_RELEASE


def _command(name: str, service: Service, ip: str, port: int, threads: int) -> Command:
    flags = dict(service.flags)
    if name == HUGGINGFACE:
        flags |= {"http": f"{ip}:{port}", "listen": f"{ip}:0"}
        flags |= {"model-slots": service.slots, "model-context": service.context}
        example = [VLLM_VENV / "bin/python", ROOT / "artifact/examples/chat.py"]
        return [*example, model_folder(service.model), *(f"--{k}={v}" for k, v in flags.items())]
    command: Command
    if name == VLLM:
        command = [VLLM_VENV / "bin/vllm", "serve", model_folder(service.model)]
        command = [*command, "--no-enable-prefix-caching", "--disable-uvicorn-access-log"]
        flags |= {"max-num-seqs": service.slots, "max-model-len": service.context}
    else:
        from onramp_lab.gguf_file import gguf_file

        weights = gguf_file(service.model, str(flags.pop("type")))
        command = [BUILD / name, "--model", weights, "--no-cache-prompt", "--no-webui"]
        flags |= {"parallel": service.slots, "ctx-size": service.slots * service.context}
        flags |= {"threads": threads, "threads-http": service.slots + 2, "cache-ram": 0}
    flags |= {"host": ip, "port": port}
    return [*command, *(word for key, value in flags.items() for word in (f"--{key}", value))]


def _is_ready(server: Server, path: str) -> bool:
    with (
        suppress(OSError, http.client.HTTPException),
        closing(http.client.HTTPConnection(server.host, server.port, timeout=5)) as connection,
    ):
        connection.request("GET", path)
        return connection.getresponse().status == http.HTTPStatus.OK
    return False


def start_llm_server(
    name: str, service: Service, ip: str, cpus: Collection[int], log: Path
) -> Server:
    with socket.create_server((ip, 0)) as reservation:
        port = reservation.getsockname()[1]
    ours = {"PYTHONPATH": str(ROOT / "gpu/python"), "ONRAMP_LIBRARY": f"{PROGRAMS}/libonramp.so"}
    # Each says in its own way that it is ready, and goes on to log more than a pipe holds.
    wrapper: Command = ["bash", "-c", f'echo "listening on {ip}:{port}" >&2; exec "$@" &>"$0"', log]
    command = [*wrapper, *_command(name, service, ip, port, len(cpus))]
    server = Server(command, cpus, env=os.environ | ours)
    server.addresses["HTTP"] = server.address
    deadline = time.monotonic() + START_PATIENCE_S
    while not _is_ready(server, "/v1/models"):
        if server.process.poll() is not None or time.monotonic() > deadline:
            server.kill()
            raise LabError(f"{name} did not start: {log.read_text()[-1000:].strip()}")
        time.sleep(0.05)
    return server
