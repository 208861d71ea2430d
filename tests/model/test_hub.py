"""Downloading, from a stand-in for the hub on loopback."""

import hashlib
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from onramp_lab import LabError
from rig import Target
from tiny_models import generate, write_model

pytestmark = pytest.mark.targets(where=lambda target, _: target == Target("epoll", "asan"))
COMMIT = "c0ffee" * 6 + "abcd"
NAME = "someone/tiny"


class Handler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def do_GET(self):
        hub, file = self.server, self.server.folder / self.path.rpartition("/")[2]
        is_blob = self.path.startswith("/blob/")
        hub.asked.append((self.path, self.headers["Authorization"]))
        data = (
            file.read_bytes()
            if file.exists() and (is_blob or self.path.startswith(f"/{NAME}/"))
            else None
        )
        redirects = data and file.suffix == ".safetensors" and not is_blob
        self.send_response(404 if data is None else 302 if redirects else 200)
        self.send_header("X-Repo-Commit", COMMIT)
        if redirects:
            self.send_header("X-Linked-Etag", f'"{hashlib.sha256(data).hexdigest()}"')
            self.send_header("Location", f"http://localhost:{hub.server_port}/blob/{file.name}")
        body = b"" if redirects or data is None else data
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(hub.spoil(body) if is_blob else body)

    def do_HEAD(self):
        self.do_GET()


@pytest.fixture
def hub(tmp_path, monkeypatch):
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.folder, server.asked, server.spoil = (
            write_model(tmp_path / "origin", "qwen2"),
            [],
            bytes,
        )
        for name in ("HF_HUB_CACHE", "HF_HUB_OFFLINE", "HUGGINGFACE_HUB_CACHE"):
            monkeypatch.delenv(name, raising=False)
        monkeypatch.setenv("HF_ENDPOINT", f"http://127.0.0.1:{server.server_port}/")
        monkeypatch.setenv("HF_HOME", str(tmp_path / "home"))
        monkeypatch.setenv("HF_TOKEN", "made-up")
        monkeypatch.setenv("no_proxy", "*")
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


def test_a_model_is_downloaded_once_into_a_cache_that_huggingface_hub_reads(rig, hub, tmp_path):
    from huggingface_hub import try_to_load_from_cache

    first = rig.serve(model=NAME, http="127.0.0.1:0")
    assert "model-2.safetensors" in first.greeting
    assert all(
        (token == "Bearer made-up") != path.startswith("/blob/") for path, token in hub.asked
    )
    hub.asked.clear()
    second, local = rig.serve(model=NAME), rig.serve(model=hub.folder)
    assert not hub.asked
    assert generate(rig.connect(second), [1, 2], 9) == generate(rig.connect(local), [1, 2], 9)
    assert f"/snapshots/{COMMIT}/" in try_to_load_from_cache(
        NAME, "config.json", tmp_path / "home/hub"
    )


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda data: data[:-9], "cannot download .*safetensors"),
        (bytes.swapcase, "arrived damaged"),
    ],
)
def test_a_bad_download_is_named_and_not_kept(rig, hub, tmp_path, spoil, message):
    hub.spoil = spoil
    with pytest.raises(LabError, match=message):
        rig.serve(model=NAME)
    assert not list(tmp_path.glob("home/**/*.incomplete"))
    hub.spoil = bytes
    assert len(generate(rig.connect(rig.serve(model=NAME)), [1], 3)) == 3


def test_names_that_lead_nowhere(rig, hub, monkeypatch):
    for name, message in (
        ("someone/else", "404. Check the model's name"),
        ("../a b", "is neither"),
    ):
        with pytest.raises(LabError, match=message):
            rig.serve(model=name)
    hub.asked.clear()
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    with pytest.raises(LabError, match="HF_HUB_OFFLINE is set"):
        rig.serve(model=NAME)
    assert not hub.asked
