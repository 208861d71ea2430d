"""Debian's nats-server, the baseline. It is unpacked and not installed, which would start it."""

import tempfile
from collections.abc import Collection
from pathlib import Path

from onramp_lab import BUILD, LabError
from onramp_lab.process import run
from onramp_lab.server import Server

PROGRAM = BUILD / "nats-server"


def find_nats_server() -> Path:
    if not PROGRAM.exists():
        with tempfile.TemporaryDirectory(dir=BUILD) as scratch:
            run(["apt-get", "download", "nats-server"], cwd=scratch)
            run(["dpkg-deb", "--extract", next(Path(scratch).glob("*.deb")), scratch])
            Path(scratch, "usr/sbin/nats-server").rename(PROGRAM)
    return PROGRAM


def why_no_nats_server() -> str | None:
    try:
        find_nats_server()
    except LabError as error:
        return f"{error}. Or put a nats-server at build/nats-server"
    return None


def nats_server_version() -> str:
    return run([find_nats_server(), "--version"]).strip()


def start_nats_server(ip: str, cpus: Collection[int] = ()) -> Server:
    """With its default settings. Go sizes its threads to the CPUs that it is given."""
    # It logs a line for each bad client, and nobody reads them.
    command = f'exec "$0" --addr {ip} --port -1 2> >(grep --line-buffered "Listening for" >&2)'
    server = Server(["bash", "-c", command, find_nats_server()], cpus)
    server.addresses["NATS"] = server.address
    return server
