"""The test network: namespaces of our own, joined by veth pairs.

The namespaces have no names. They last while this process holds them, so nothing is left to clean
up, however it ends.
"""

import ctypes
import itertools
import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from onramp_lab import LabError
from onramp_lab.system.process import LIBC, run

CLONE_NEWNET = 0x40000000
OWN_NAMESPACE = "/proc/thread-self/ns/net"
# From the ranges that RFC 5737 sets aside. They exist only inside our namespaces.
SERVER_IP = "192.0.2.1"
CLIENT_IP = "192.0.2.2"
ROUTED_CLIENT_IP = "198.51.100.2"
ROUTER_IP = "198.51.100.1"
# The offload settings of every measured link: for both ends, and then for the client's end.
OFFLOADS = ("gro", "on", "tso", "off")
CLIENT_OFFLOADS = ("tx", "off")

_link_numbers = itertools.count()


def _check(result: int, operation: str) -> None:
    if result:
        cause = os.strerror(ctypes.get_errno())
        raise LabError(f"cannot {operation}: {cause}. The test network needs root")


@contextmanager
def _coming_back() -> Iterator[None]:
    home = os.open(OWN_NAMESPACE, os.O_RDONLY)
    try:
        yield
    finally:
        if os.fstat(home).st_ino != Path(OWN_NAMESPACE).stat().st_ino:
            _check(LIBC.setns(home, CLONE_NEWNET), "leave a network namespace")
        os.close(home)


def napi_threads(interface: str) -> list[int]:
    threads = []
    for comm in Path("/proc").glob("[0-9]*/comm"):
        with suppress(OSError):
            if comm.read_text().startswith(f"napi/{interface}-"):
                threads.append(int(comm.parent.name))
    return threads


class Namespace:
    def __init__(self, cleanup: ExitStack) -> None:
        with _coming_back():
            _check(LIBC.unshare(CLONE_NEWNET), "create a network namespace")
            self._fd = os.open(OWN_NAMESPACE, os.O_RDONLY)
        cleanup.callback(os.close, self._fd)
        self.path = f"/proc/{os.getpid()}/fd/{self._fd}"
        self.run("ip", "link", "set", "lo", "up")

    @contextmanager
    def entered(self) -> Iterator[None]:
        """Sockets and processes that this thread makes meanwhile belong to the namespace."""
        with _coming_back():
            _check(LIBC.setns(self._fd, CLONE_NEWNET), "enter a network namespace")
            yield

    def run(self, *command: str, feed: str = "") -> str:
        with self.entered():
            return run(command, feed)


@dataclass(frozen=True)
class End:
    """One end of a veth pair."""

    namespace: Namespace
    interface: str
    ip: str

    def set_offloads(self, *settings: str) -> None:
        self.namespace.run("ethtool", "-K", self.interface, *settings)

    def set_link(self, *settings: str) -> None:
        self.namespace.run("ip", "link", "set", self.interface, *settings)

    def start_napi_thread(self) -> int:
        """Moves this end's receive work to a kernel thread, and returns that thread's id."""
        # sysfs shows the namespace of whoever mounted it.
        script = 'mount -t sysfs sysfs /sys && echo 1 >"/sys/class/net/$0/threaded"'
        # An interface in another of our namespaces may have the same name.
        namesakes = set(napi_threads(self.interface))
        self.namespace.run("unshare", "-m", "sh", "-c", script, self.interface)
        if threads := set(napi_threads(self.interface)) - namesakes:
            return min(threads)
        raise LabError(
            f"the NAPI thread of {self.interface} is not in /proc. A container's own process "
            "namespace hides it"
        )


def join(
    near: Namespace, near_ip: str, far: Namespace, far_ip: str, queues: int = 1
) -> tuple[End, End]:
    # The names differ across processes, since a NAPI thread is found by its name.
    stem = f"o{os.getpid():x}{next(_link_numbers) % 16:x}"
    ends = End(near, f"{stem}a", near_ip), End(far, f"{stem}b", far_ip)
    sizes = ("numtxqueues", str(queues), "numrxqueues", str(queues))
    peer = ("peer", "name", ends[1].interface, *sizes, "netns", far.path)
    near.run("ip", "link", "add", ends[0].interface, *sizes, "type", "veth", *peer)
    for end in ends:
        end.namespace.run("ip", "address", "add", f"{end.ip}/24", "dev", end.interface)
        end.namespace.run("ip", "link", "set", end.interface, "up")
        end.set_offloads(*OFFLOADS)
    return ends


@dataclass(frozen=True)
class Network:
    server: End
    client: End
    router: Namespace | None = None
    # The router's ends of the server's link and of the client's.
    server_gateway: End | None = None
    client_gateway: End | None = None


@contextmanager
def direct_network(queues: int = 1) -> Iterator[Network]:
    with ExitStack() as cleanup:
        server, client = join(Namespace(cleanup), SERVER_IP, Namespace(cleanup), CLIENT_IP, queues)
        client.set_offloads(*CLIENT_OFFLOADS)
        yield Network(server, client)


@contextmanager
def lossy_network(loss_percent: int, queues: int = 1) -> Iterator[Network]:
    """A network whose router drops packets both ways. A sender would notice a drop on its own host.

    Resets are never dropped, and nor is the challenge ACK that answers a reset which follows lost
    data (RFC 5961). TCP retransmits neither, so after losing one no TCP could tell that its peer
    has gone.
    """
    with ExitStack() as cleanup:
        router = Namespace(cleanup)
        server, inner = join(Namespace(cleanup), SERVER_IP, router, CLIENT_IP, queues)
        client, outer = join(Namespace(cleanup), ROUTED_CLIENT_IP, router, ROUTER_IP)
        for end, gateway in ((server, inner), (client, outer)):
            gateway.set_offloads("gro", "off")
            end.namespace.run("ip", "route", "add", "default", "via", gateway.ip)
        inner.set_offloads(*CLIENT_OFFLOADS)
        with router.entered():
            Path("/proc/sys/net/ipv4/ip_forward").write_text("1")
        rules = f"""table ip loss {{
            set was_reset {{
                type inet_service . inet_service
                flags dynamic, timeout
                timeout 1s
            }}
            chain pass {{
                type filter hook forward priority 0
                tcp flags rst update @was_reset {{ tcp sport . tcp dport }} accept
                tcp dport . tcp sport @was_reset accept
                numgen random mod 100 < {loss_percent} counter drop
            }}
        }}"""
        router.run("nft", "-f", "-", feed=rules)
        yield Network(server, client, router, inner, outer)


def why_no_network() -> str | None:
    """None if this process can build the test network."""
    try:
        with direct_network() as network:
            network.server.start_napi_thread()
    except LabError as error:
        return str(error)
    return None
