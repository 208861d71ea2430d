"""A client of the call protocol, written from docs/protocol.md. It shares no code with src/."""

import cmath
import random
import select
import socket
import struct
import threading
from typing import NamedTuple

CALL, RESULT, CHUNK, ERROR, PING, PONG = range(1, 7)
DESCRIBE, ECHO, GEMM, FFT, GENERATE = range(5)
HEADER = struct.Struct("<4sBBHIIQ")
MAGIC = b"ONR\x01"
MIB = 1 << 20
# How long anything that should happen may take. Only a failing test waits this long.
PATIENCE_S = 60


class Reply(NamedTuple):
    type: int
    function: int
    status: int
    id: int
    payload: bytes


def frame(
    function, payload=b"", id=1, *, type=CALL, magic=MAGIC, reserved=0, status=0, length=None
):
    length = len(payload) if length is None else length
    return HEADER.pack(magic, type, reserved, function, length, status, id) + payload


def ping(id=1):
    return frame(0, id=id, type=PING)


def pong(id=1):
    return Reply(PONG, 0, 0, id, b"")


def echoed(payload, id=1):
    return Reply(RESULT, ECHO, 0, id, payload)


def echo_exchange(sizes, seed=0):
    """A stream of echo calls, and the replies that it must get."""
    rng = random.Random(seed)
    calls = [(rng.getrandbits(64), rng.randbytes(size)) for size in sizes]
    stream = b"".join(frame(ECHO, payload, id) for id, payload in calls)
    return stream, [echoed(payload, id) for id, payload in calls]


def floats(values):
    return struct.pack(f"<{len(values)}f", *values)


def unfloats(data):
    return list(struct.unpack(f"<{len(data) // 4}f", data))


def reference_gemm(a, n):
    return [
        sum(a[i * n + k] * ((n * k + j) % 7 - 3) for k in range(n))
        for i in range(n)
        for j in range(n)
    ]


def reference_fft(values, n):
    x = [complex(*values[2 * i : 2 * i + 2]) for i in range(n)]
    bins = [sum(x[j] * cmath.exp(-2j * cmath.pi * j * k / n) for j in range(n)) for k in range(n)]
    return [part for value in bins for part in (value.real, value.imag)]


def read_reply(read):
    header = read(HEADER.size)
    assert len(header) == HEADER.size, f"the stream ended in place of a reply: {header!r}"
    magic, type, reserved, function, length, status, id = HEADER.unpack(header)
    assert (magic, reserved) == (MAGIC, 0)
    payload = read(length)
    assert len(payload) == length
    return Reply(type, function, status, id, payload)


def http_exchange(connection, path, body=None, **headers):
    connection.request("GET" if body is None else "POST", path, body, headers)
    response = connection.getresponse()
    return response.status, response.read()


class Client:
    def __init__(self, host, port, buffers=None):
        self.socket = socket.socket(socket.AF_INET6 if ":" in host else socket.AF_INET)
        self.socket.settimeout(PATIENCE_S)
        self.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        for option in (socket.SO_RCVBUF, socket.SO_SNDBUF) if buffers else ():
            self.socket.setsockopt(socket.SOL_SOCKET, option, buffers)
        try:
            self.socket.connect((host, port))
        except OSError:
            self.socket.close()
            raise
        self.input = self.socket.makefile("rb")

    def send(self, data):
        self.socket.sendall(data)

    def reply(self):
        return read_reply(self.input.read)

    def replies(self, count):
        return [self.reply() for _ in range(count)]

    def call(self, function, payload=b"", id=1):
        self.send(frame(function, payload, id))
        return self.reply()

    def exchange(self, pieces, count):
        """Reads while it sends, so that the stream may be longer than any buffer."""
        sender = threading.Thread(target=lambda: [self.send(piece) for piece in pieces])
        sender.start()
        try:
            return self.replies(count)
        finally:
            sender.join()

    def send_until_blocked(self, data, limit):
        """Repeats `data` without reading, and returns how many bytes the server let in."""
        sent = 0
        while sent < limit and select.select([], [self.socket], [], 0.5)[1]:
            sent += self.socket.send(data[sent % len(data) :])
        return sent

    def half_close(self):
        self.socket.shutdown(socket.SHUT_WR)

    def at_end(self):
        """Whether the server has closed in good order. A reset raises."""
        return self.input.read(1) == b""

    def reset(self):
        self.socket.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
        self.close()

    def close(self):
        self.input.close()
        self.socket.close()
