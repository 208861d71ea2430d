"""What tests start: servers, executors and clients."""

import fcntl
import http.client
import json
import os
import resource
import signal
import subprocess
import sys
import termios
import time
from contextlib import closing, contextmanager, nullcontext
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory

import pytest

from nats_wire import NatsClient
from onramp_lab import BUILD, ONRAMP
from onramp_lab.system.network import direct_network, lossy_network, why_no_network
from onramp_lab.system.process import fixed_addresses, run, spawn
from onramp_lab.system.server import Server, transports
from onramp_lab.system.unpacked import unpacked, why_not_unpacked
from wire import PATIENCE_S, Client, http_exchange

IN_GUEST = "ONRAMP_GUEST" in os.environ
GAUGES = ("connections", "slots_in_use", "buffers_in_use", "map_entries")
OPTIONAL_GAUGES = (
    "frames_on_loan",
    "tcp_chunks",
    "tcp_closing",
    "http_blocks",
    "nats_blocks",
    "nats_subscriptions",
)
SIMULATOR = BUILD / "sim"
# How late a segment can be under loss. After a lost SYN-ACK the first retransmission waits 3 s,
# and three lost SYNs take 7 s.
RETRANSMISSIONS_MS = 8000


@dataclass(frozen=True)
class Target:
    transport: str
    build: str = ""
    sockmap: bool = True
    slow: bool = False
    executor: str = "cpu"  # the cuda ones run on the simulated GPU
    # Under AF_XDP:
    mode: str = "native"
    loss: int = 0  # percent, each way
    queues: int = 1
    in_place: bool = False

    def __str__(self):
        executor = "" if self.executor == "cpu" else self.executor
        parts = [self.transport, self.build, "" if self.sockmap else "nomap", executor]
        parts += ["" if self.mode == "native" else self.mode, "loss" * bool(self.loss)]
        parts += ["queues" * (self.queues > 1), "inplace" * self.in_place]
        return "+".join(filter(None, parts))

    @property
    def program(self):
        return BUILD / self.build / ("onramp" if self.executor == "cpu" else "sim/onramp")

    @property
    def uses_sockmap(self):
        return self.sockmap and self.transport.startswith("kernel")

    @property
    def uses_xdp(self):
        return self.transport.startswith("xdp")


TARGETS = [
    Target("epoll"),
    Target("epoll", "asan"),
    Target("uring"),
    Target("uring", "asan"),
    Target("kernel-stepped"),
    Target("kernel-stepped", "asan"),
    Target("kernel-stepped", sockmap=False),
    Target("kernel"),
    Target("kernel", "asan", slow=True),
    Target("kernel", sockmap=False, slow=True),
    Target("epoll", "asan", executor="cuda"),
    Target("epoll", executor="cuda-host"),
    Target("kernel-stepped", executor="cuda"),
    Target("kernel", executor="cuda", slow=True),
    Target("xdp", slow=True),
    Target("xdp", "asan"),
    Target("xdp", mode="generic", slow=True),
    Target("xdp", loss=2, slow=True),
    Target("xdp", "asan", mode="generic", loss=2, in_place=True, slow=True),
    Target("xdp", mode="generic", loss=2, queues=4),
    Target("xdp", "asan", queues=4, slow=True),
    Target("xdp", executor="cuda", slow=True),
    Target("xdp", executor="cuda", in_place=True),
    Target("xdp-lwip", "asan"),
]
# A lost SYN costs a second, so under loss such a test takes a minute. lwIP is not made for it.
many_connections = pytest.mark.targets(
    where=lambda target, full: (full or not target.loss) and target.transport != "xdp-lwip"
)


def each_transport(build, but=()):
    """One plain target for each transport that is meant for use."""
    names = {"epoll", "uring", "kernel-stepped", "kernel", "xdp"} - {*but}
    wanted = {Target(name, "" if name == "kernel" else build) for name in names}
    return pytest.mark.targets(where=lambda t, _: replace(t, slow=False) in wanted, slow=True)


NATS_TARGETS = pytest.mark.targets(
    where=lambda t, full: (
        t.executor == "cpu" and not t.transport.startswith("kernel") and (full or t.build == "asan")
    )
)
NO_NVCC = "nvcc 12 or later was not found"


def eventually(condition, describe=lambda: ""):
    deadline = time.monotonic() + PATIENCE_S
    while not condition():
        assert time.monotonic() < deadline, f"it never came true: {describe()}"
        time.sleep(0.01)


def await_counters(server, **wanted):
    eventually(lambda: wanted.items() <= server.counters().items(), server.counters)


def await_delivery(client):
    """Waits until the server's TCP has acknowledged all that the client has sent."""
    eventually(lambda: not any(fcntl.ioctl(client.socket, termios.TIOCOUTQ, bytes(4))))


def assert_at_rest(server):
    gauges = [*GAUGES, *(name for name in OPTIONAL_GAUGES if name in server.counters())]
    await_counters(server, **dict.fromkeys(gauges, 0))


@contextmanager
def frozen(process):
    """Stops every thread of a process for the length of the block."""

    def stopped():
        tasks = Path(f"/proc/{process.pid}/task").glob("*/stat")
        return all(task.read_text().rpartition(") ")[2][0] == "T" for task in tasks)

    process.send_signal(signal.SIGSTOP)
    try:
        eventually(stopped)
        yield
    finally:
        process.send_signal(signal.SIGCONT)


def obstacle_of(target):
    if target and target.executor != "cpu" and not target.program.exists():
        return NO_NVCC
    return target and transports()[target.transport]


@cache
def pytorch_python():
    """A Python with the real PyTorch and transformers, which are some GB."""
    venv = BUILD / "venv-torch"
    run([sys.executable, "-m", "venv", venv])
    run([venv / "bin/pip", "install", "--quiet", "torch", "transformers"])
    return venv / "bin/python"


def client_side(server):
    return server.network.client.namespace.entered() if server.network else nullcontext()


def need_simulator():
    if not (SIMULATOR / "onramp").exists():
        pytest.skip(NO_NVCC)


def need_program(name):
    if reason := why_not_unpacked(name):
        pytest.skip(reason)
    return unpacked(name)


def bench_result(process):
    output, errors = process.communicate(timeout=10 * PATIENCE_S)
    assert output, errors
    return json.loads(output)


def need_network():
    if reason := _network_obstacle():
        pytest.skip(reason)


_network_obstacle = cache(why_no_network)


class Rig:
    def __init__(self, target, cleanup):
        self.target = target
        self.cleanup = cleanup

    def _default_network(self, queues):
        target = self.target
        if not target.uses_xdp:
            return None
        made = lossy_network(target.loss, queues) if target.loss else direct_network(queues)
        return self.cleanup.enter_context(made)

    def serve(self, descriptors=None, network=None, wrapper=(), **options):
        """At the end the server must drain and exit cleanly, so a sanitizer's finding fails."""
        network = network or self._default_network(options.get("threads", self.target.queues))
        defaults = {
            "listen": f"{network.server.ip if network else '127.0.0.1'}:0",
            "executor": self.target.executor,
            "sockmap": "on" if self.target.sockmap else "off",
        }
        # With a key, the call protocol may listen only on loopback.
        if network and ("api_key" in options or "ONRAMP_API_KEY" in os.environ):
            defaults["listen"] = "off"
        if self.target.uses_xdp:
            defaults |= {"interface": network.server.interface, "xdp_mode": self.target.mode}
            defaults["in_place"] = "on" if self.target.in_place else "off"
        # The default path is named after the port, which another namespace may also be using.
        if network and options.get("executor") == "external":
            folder = self.cleanup.enter_context(TemporaryDirectory())
            defaults["executor_socket"] = f"{folder}/executor"
        options = defaults | options
        command = [*wrapper, self.target.program, "serve", "--transport", self.target.transport]
        command += [f"--{name.replace('_', '-')}={value}" for name, value in options.items()]

        environment = os.environ | {"ONRAMP_SIM_LEAKS": "1"}

        def prepare():
            fixed_addresses()
            if descriptors:
                resource.setrlimit(resource.RLIMIT_NOFILE, (descriptors, descriptors))

        with network.server.namespace.entered() if network else nullcontext():
            server = self.cleanup.enter_context(Server(command, prepare=prepare, env=environment))
        server.network, server.executor_socket = network, options.get("executor_socket")
        self.cleanup.callback(lambda: server.process.returncode is not None or server.stop())
        return server

    def allowing_for_loss(self, timeout_ms):
        """For a timeout that a well-behaved peer has to beat."""
        return timeout_ms + RETRANSMISSIONS_MS * bool(self.target.loss)

    @property
    def side_address(self):
        return "0.0.0.0:0" if self.target.uses_xdp else "127.0.0.1:0"

    def serve_nats(self, **options):
        return self.serve(nats=self.side_address, **options)

    def serve_http(self, **options):
        return self.serve(http=self.side_address, **options)

    def serve_with_one_loop(self, **options):
        """For tests that count a loop's slots, buffers or connections."""
        return self.serve(threads=1, **options)

    def before_accept(self, server):
        """Holds the server while clients connect, unless it is the server that answers SYNs."""
        return nullcontext() if self.target.uses_xdp else frozen(server.process)

    def executor(self, server, service_us=0):
        path = server.executor_socket
        where = ["--executor-socket", path] if path else ["--connect", server.address]
        command = [BUILD / "onramp", "executor", *where]
        process = spawn([*command, "--service-us", service_us], stderr=subprocess.PIPE)
        self.cleanup.enter_context(process)
        self.cleanup.callback(process.kill)
        assert "attached" in (line := process.stderr.readline()), line
        return process

    def connect(self, server, **options):
        with client_side(server):
            client = Client(server.host, server.port, **options)
        self.cleanup.callback(client.close)
        return client

    def bench(self, server, **options):
        """Starts the load generator. bench_result() waits for it."""
        flags = [f"--{name}={value}" for name, value in ({"warmup": 0} | options).items()]
        command = [ONRAMP, "bench", "--json", "--connect", server.address, *flags]
        with client_side(server):
            process = spawn(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE)
        self.cleanup.enter_context(process)
        self.cleanup.callback(process.kill)
        return process

    def connect_http(self, server):
        connection = http.client.HTTPConnection(server.addresses["HTTP"], timeout=PATIENCE_S)
        with client_side(server):
            connection.connect()
        self.cleanup.callback(connection.close)
        return connection

    def ask(self, server, path, body=None, **headers):
        """The status and the body, from a connection of its own."""
        with closing(self.connect_http(server)) as connection:
            return http_exchange(connection, path, body, **headers)

    def connect_nats(self, server, **options):
        with client_side(server):
            client = NatsClient(server.host, int(server.addresses["NATS"].split(":")[1]), **options)
        self.cleanup.callback(client.close)
        return client
