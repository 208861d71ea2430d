"""Clients that reset, stall, churn and send garbage, and that check whatever they are owed."""

import itertools
import random
from collections import deque
from contextlib import suppress

from rig import client_side
from wire import ECHO, ERROR, Client, echo_exchange, frame

STALLED_MAX = 8


def _polite(client, stream, expected, rng):
    client.send(stream)
    assert client.replies(len(expected)) == expected


def _half_close(client, stream, expected, rng):
    cut = rng.randrange(len(stream))
    client.send(stream[:cut])
    client.send(stream[cut:])
    client.half_close()
    assert client.replies(len(expected)) == expected
    assert client.at_end()


def _garbage(client, stream, expected, rng):
    _polite(client, stream + b"?" + rng.randbytes(rng.randrange(23, 3000)), expected, rng)
    assert client.reply()[:3] == (ERROR, 0, 1)


def _reset(client, stream, expected, rng):
    client.send(stream[: rng.choice([len(stream), rng.randrange(len(stream))])])
    client.reset()


def _vanish(client, stream, expected, rng):
    client.send(stream)


def _stall_in_a_frame(client, stream, expected, rng):
    client.send(frame(ECHO, bytes(100))[: rng.randrange(1, 124)])


def _never_read(client, stream, expected, rng):
    client.socket.setblocking(False)
    with suppress(BlockingIOError):
        client.socket.send(frame(0) * 8000)


STALLS = (_stall_in_a_frame, _never_read)
MANNERS = (_polite, _half_close, _garbage, _reset, _vanish) * 6 + STALLS


def make_mischief(server, done):
    """Returns how many connections it made, once `done` is set."""
    stalled = deque()
    try:
        for seed in itertools.count():
            rng = random.Random(seed)
            manner = MANNERS[seed % len(MANNERS)]
            sizes = rng.choices([0, 256, 256, 5000], k=rng.randrange(1, 5))
            with client_side(server):
                client = Client(server.host, server.port, buffers=4096 * (manner is _never_read))
            stalled.append(client)
            manner(client, *echo_exchange(sizes, seed), rng)
            if manner not in STALLS:
                stalled.pop().close()
            elif len(stalled) > STALLED_MAX:
                stalled.popleft().close()
            if done.wait(0.002) and seed >= len(MANNERS):
                return seed + 1
    finally:
        for client in stalled:
            client.reset()
