"""The CPU model against stored outputs of transformers, and its files when they are wrong."""

import json
import math
import subprocess
from collections import Counter
from pathlib import Path

import pytest

from onramp import Client
from onramp_lab import ONRAMP, LabError
from rig import Target
from tiny_models import KINDS, generate, generate_call, probe, prompt_of, read_stream, write_model

pytestmark = pytest.mark.targets(where=lambda target, _: target == Target("epoll", "asan"))
EXPECTED = json.loads(Path(__file__).with_name("expected.json").read_text())


@pytest.mark.parametrize("kind", KINDS)
def test_logits_and_greedy_tokens_agree_with_transformers(rig, tmp_path, kind):
    folder, expected = write_model(tmp_path, kind), EXPECTED[kind]
    logits = probe("logits", folder, expected["prompt"], "auto", 2, 16)
    for row, values in expected["logits"].items():
        assert logits[int(row)] == pytest.approx(values, abs=2e-4)
    client = rig.connect(rig.serve(model=folder))
    assert generate(client, expected["prompt"], len(expected["greedy"])) == expected["greedy"]
    assert len(set(expected["greedy"])) > 5


@pytest.mark.parametrize("kind", KINDS)
def test_the_bits_depend_on_neither_kernels_nor_threads_nor_chunks(tmp_path, kind):
    folder, prompt = write_model(tmp_path, kind), prompt_of(70)
    ways = [
        ("auto", 1, 1),
        ("portable", 1, 70),
        *([("avx2", 2, 13)] * ("avx2" in Path("/proc/cpuinfo").read_text())),
        *(("auto", 3, chunk) for chunk in (2, 3, 5, 13, 70)),
    ]
    first, *others = (probe("logits", folder, prompt, *way, build="") for way in ways)
    assert all(other == first for other in others)


@pytest.mark.parametrize(("temperature", "top_p"), [(0.7, 1), (1.5, 0.6), (1, 0)])
def test_samples_follow_the_distribution(rig, tmp_path, temperature, top_p):
    folder, prompt, draws = write_model(tmp_path), prompt_of(3), 3000
    weights = [
        math.exp(value / temperature) for value in probe("logits", folder, prompt, "auto", 1, 1)[-1]
    ]
    kept = {}
    for token in sorted(range(len(weights)), key=weights.__getitem__, reverse=True):
        if not kept or sum(kept.values()) < top_p * sum(weights):
            kept[token] = weights[token]
    client = rig.connect(rig.serve(model=folder))
    client.send(
        b"".join(
            generate_call(prompt, 1, temperature=temperature, top_p=top_p, seed=s)
            for s in range(draws)
        )
    )
    counts = Counter(read_stream(client)[0][0] for _ in range(draws))
    assert set(counts) <= set(kept)
    for token, weight in kept.items():
        mean = draws * weight / sum(kept.values())
        assert abs(counts[token] - mean) <= 5 * math.sqrt(mean) + 2


def cut(name, keep):
    return lambda folder: (folder / name).write_bytes((folder / name).read_bytes()[:keep])


def edit(name, old, new):
    return lambda folder: (folder / name).write_bytes(
        (folder / name).read_bytes().replace(old, new, 1)
    )


DAMAGE = {
    "no-config": (lambda folder: (folder / "config.json").unlink(), "config.json: No such file"),
    "cut-config": (cut("config.json", 30), "config.json is not a JSON object"),
    "architecture": (edit("config.json", b'"qwen2"', b'"gpt2"'), "llama or qwen2"),
    "size": (
        edit("config.json", b'"hidden_size": 64', b'"hidden_size": -1'),
        "hidden_size must be",
    ),
    "shape": (
        edit("config.json", b'"intermediate_size": 80', b'"intermediate_size": 96'),
        r"safetensors: .*gate_proj.weight is not 96 by 64",
    ),
    "rope": (edit("config.json", b"{", b'{"rope_scaling": {"type": "yarn"},'), "kinds of RoPE"),
    "no-shard": (
        lambda folder: (folder / "model-1.safetensors").unlink(),
        "model-1.safetensors: No such",
    ),
    "no-weights": (
        lambda folder: (folder / "model.safetensors.index.json").unlink(),
        "has neither",
    ),
    "cut-data": (cut("model-2.safetensors", -1), "model-2.safetensors is cut short"),
    "cut-header": (cut("model-0.safetensors", 100), "model-0.safetensors is cut short"),
    "empty": (cut("model-0.safetensors", 0), "model-0.safetensors is cut short"),
    "type": (edit("model-0.safetensors", b'"F16"', b'"I16"'), "is I16, and only"),
    "outside": (
        edit("model.safetensors.index.json", b'"model-0', b'"../model-0'),
        "no file of its folder",
    ),
    "no-tokenizer": (
        lambda folder: (folder / "tokenizer.json").unlink(),
        "tokenizer.json: No such",
    ),
    "tokenizer-kind": (
        edit("tokenizer.json", b'"BPE"', b'"WordPiece"'),
        "tokenizer.json: its model must be BPE",
    ),
    "merge": (edit("tokenizer.json", b'"h e"', b'"h x"'), "tokenizer.json: a merge names"),
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_a_damaged_or_unsupported_file_is_named(rig, tmp_path, damage):
    apply, message = DAMAGE[damage]
    apply(write_model(tmp_path, "qwen2"))
    with pytest.raises(LabError, match=message) as caught:
        rig.serve(model=tmp_path, http="127.0.0.1:0")
    assert "Sanitizer" not in str(caught.value)


def test_a_config_from_another_system_just_works(rig, tmp_path):
    config = write_model(tmp_path) / "config.json"
    config.write_bytes(b"\xef\xbb\xbf" + config.read_bytes().replace(b",", b",\r\n"))
    expected = EXPECTED["llama"]
    assert (
        generate(rig.connect(rig.serve(model=tmp_path)), expected["prompt"], 5)
        == expected["greedy"][:5]
    )


def test_the_python_client_and_the_command_read_chunks(rig, tmp_path):
    server, expected = rig.serve(model=write_model(tmp_path)), EXPECTED["llama"]
    with Client(server.address) as client:
        assert client.generate(expected["prompt"], 5) == expected["greedy"][:5]
    command = [ONRAMP, "call", "--connect", server.address, "generate"]
    done = subprocess.run(
        command, input=generate_call(expected["prompt"], 5)[24:], capture_output=True, check=True
    )
    assert list(memoryview(done.stdout).cast("I")) == [*expected["greedy"][:5], 1]
