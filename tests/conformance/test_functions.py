"""What each function returns."""

import json
import random

import pytest

from wire import (
    DESCRIBE,
    ECHO,
    FFT,
    GEMM,
    MIB,
    RESULT,
    echo_exchange,
    echoed,
    floats,
    frame,
    ping,
    pong,
    reference_fft,
    reference_gemm,
    unfloats,
)


def check_numerics(client, gemm_size, fft_size, count):
    """Both functions in one pipeline, so that they share turns and form batches."""
    rng = random.Random(1)
    kinds = (
        (GEMM, gemm_size**2, gemm_size, reference_gemm),
        (FFT, 2 * fft_size, fft_size, reference_fft),
    )
    stream, expected = b"", []
    for id in range(count):
        function, length, size, reference = kinds[id % 2]
        data = floats([rng.uniform(-1, 1) for _ in range(length)])
        stream += frame(function, data, id)
        expected.append((function, reference(unfloats(data), size)))
    for id, reply in enumerate(client.exchange([stream], count)):
        assert reply[:4] == (RESULT, expected[id][0], 0, id)
        assert unfloats(reply.payload) == pytest.approx(expected[id][1], abs=5e-5)


def shapes(client):
    functions = json.loads(client.call(DESCRIBE).payload)["functions"]
    return [(f["id"], f["name"], f["input"]["type"], f["input"]["shape"]) for f in functions]


def test_describe_lists_the_functions(client):
    assert shapes(client) == [
        (0, "describe", "uint8", [0]),
        (1, "echo", "uint8", [None]),
        (2, "gemm", "float32", [8, 8]),
        (3, "fft", "complex64", [32]),
    ]


def test_ping_gets_a_pong_with_its_id(client):
    client.send(ping(2**64 - 1))
    assert client.reply() == pong(2**64 - 1)


def test_gemm_and_fft_agree_with_float64(client):
    check_numerics(client, 8, 32, 40)


def test_echo_returns_every_size_up_to_the_limit(client):
    edges = [24, 256, 2048, 4096, 8192 - 24, 8192, 16384, 65536]
    for size in [0, 1, *(edge + step for edge in edges for step in (-1, 0, 1)), MIB - 1, MIB]:
        payload = random.Random(size).randbytes(size)
        assert client.call(ECHO, payload, size) == echoed(payload, size), size


def test_sizes_work_and_limit_are_options(rig):
    client = rig.connect(rig.serve(gemm_size=27, fft_size=63, work=3, max_payload=3000))
    assert [shape for *_, shape in shapes(client)[2:]] == [[27, 27], [63]]
    check_numerics(client, 27, 63, 4)
    assert client.call(ECHO, bytes(3000)) == echoed(bytes(3000))
    assert client.call(ECHO, bytes(3001)).status == 2


@pytest.mark.targets(where=lambda target, _: target.transport != "xdp-lwip")
def test_several_loops_share_the_port_and_the_executor(rig):
    server = rig.serve(threads=3, listen="0.0.0.0:0" if rig.target.uses_xdp else "[::1]:0")
    clients = [rig.connect(server) for _ in range(24)]
    exchanges = [echo_exchange([100] * 50, seed) for seed in range(len(clients))]
    for client, (stream, _) in zip(clients, exchanges, strict=True):
        client.send(stream)
    for client, (_, expected) in zip(clients, exchanges, strict=True):
        assert client.replies(50) == expected
    assert server.counters()["results"] == 24 * 50
