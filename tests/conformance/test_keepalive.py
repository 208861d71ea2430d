"""A peer that vanishes without a FIN or a reset must not keep its connection for ever."""

import ctypes
import os
import socket
import struct
from pathlib import Path

import pytest

from rig import await_counters
from wire import ECHO, PATIENCE_S, echoed

SO_ATTACH_FILTER = 26
BPF_RET = 0x06


def vanish(client):
    """From now on the client's TCP sees no packet, as if its machine had lost power."""
    drop_all = ctypes.create_string_buffer(struct.pack("HBBI", BPF_RET, 0, 0, 0))
    program = struct.pack("HP", 1, ctypes.addressof(drop_all))
    client.socket.setsockopt(socket.SOL_SOCKET, SO_ATTACH_FILTER, program)


@pytest.mark.targets(
    where=lambda t, full: (
        t.executor == "cpu"
        and not t.loss
        and (full or t.build == "asan" or (t.transport == "kernel" and t.sockmap))
    )
)
def test_a_vanished_peer_is_dropped_and_an_idle_one_kept(rig):
    server = rig.serve(keepalive=1)
    idle, gone = rig.connect(server), rig.connect(server)
    assert idle.call(ECHO, b"before") == echoed(b"before")
    await_counters(server, connections=2)
    vanish(gone)
    await_counters(server, connections=1, broken=1)
    assert idle.call(ECHO, b"after") == echoed(b"after")


@pytest.mark.targets(where=lambda t, _: str(t) == "epoll+asan")
@pytest.mark.parametrize(("options", "seconds"), [({}, 300), ({"keepalive": 0}, 0)])
def test_keepalives_are_on_by_default(rig, options, seconds):
    server = rig.serve(**options)
    client = rig.connect(server)
    await_counters(server, connections=1)
    ends = f":{server.port:04X} 0100007F:{client.socket.getsockname()[1]:04X} "
    row = next(line for line in Path("/proc/net/tcp").read_text().splitlines() if ends in line)
    ticks_left = int(row.split()[5].partition(":")[2], 16)
    assert max(seconds - PATIENCE_S, 0) <= ticks_left / os.sysconf("SC_CLK_TCK") <= seconds
