"""Each transport starts with the capabilities that the manual names, and keeps none."""

import os
import re
from pathlib import Path

import pytest

from onramp_lab import ROOT
from onramp_lab.system.process import run
from rig import each_transport
from wire import ECHO, echoed

NEEDS = {
    "epoll": [],
    "uring": [],
    "kernel-stepped": ["bpf", "perfmon", "net_admin", "dac_override"],
    "kernel": ["bpf", "perfmon", "net_admin", "dac_override"],
    "xdp": ["bpf", "perfmon", "net_admin", "net_raw", "ipc_lock"],
}
NOBODY = "65534"

pytestmark = [
    each_transport(""),
    pytest.mark.skipif(os.geteuid() != 0, reason="giving up privileges needs root"),
]


def statuses(server, key):
    tasks = Path(f"/proc/{server.pid}/task").glob("*/status")
    return {re.search(rf"^{key}:\s+(\w+)", task.read_text(), re.M)[1] for task in tasks}


def test_the_named_capabilities_suffice_and_are_dropped(rig):
    kept = "".join(f",+{name}" for name in NEEDS[rig.target.transport])
    server = rig.serve_http(wrapper=["setpriv", f"--bounding-set=-all{kept}"])
    assert rig.connect(server).call(ECHO, b"served") == echoed(b"served")
    assert rig.ask(server, "/metrics")[0] == 200
    assert statuses(server, "CapEff") == statuses(server, "CapPrm") == {"0" * 16}
    assert statuses(server, "NoNewPrivs") == {"1"}


@each_transport("", but=["kernel"])
def test_it_becomes_another_user(rig):
    server = rig.serve(user="nobody")
    assert rig.connect(server).call(ECHO, b"served") == echoed(b"served")
    assert (statuses(server, "Uid"), statuses(server, "CapPrm")) == ({NOBODY}, {"0" * 16})
    row = re.search(
        rf"^\|.*`{rig.target.transport}`.*", (ROOT / "docs/operating.md").read_text(), re.M
    )
    assert re.findall(r"CAP_(\w+)", row[0]) == [
        name.upper() for name in NEEDS[rig.target.transport]
    ]


@pytest.mark.targets(where=lambda target, _: str(target) == "epoll")
@pytest.mark.parametrize("options", [{}, {"user": "nobody"}], ids=["root", "nobody"])
def test_a_thread_that_starts_late_is_ready_before_the_server_listens(rig, options, tmp_path):
    source, late = Path(__file__).with_name("late_thread.c"), tmp_path / "late.so"
    run(["cc", "-D_GNU_SOURCE", "-shared", "-fPIC", source, "-o", late])
    server = rig.serve(wrapper=["env", f"LD_PRELOAD={late}"], **options)
    names, unprivileged = server.threads("onramp-executor"), statuses(server, "NoNewPrivs")
    assert rig.connect(server).call(ECHO, b"served") == echoed(b"served")
    assert (len(names), unprivileged) == (1, {"1"})


@each_transport("", but=["kernel", "kernel-stepped", "xdp"])
def test_the_socket_transports_serve_as_an_ordinary_user(rig):
    user = [
        "setpriv",
        f"--reuid={NOBODY}",
        f"--regid={NOBODY}",
        "--clear-groups",
        "--pdeathsig=KILL",
    ]
    server = rig.serve(wrapper=user, threads=4)
    assert rig.connect(server).call(ECHO, b"served") == echoed(b"served")
