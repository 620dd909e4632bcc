"""The benchmark that compares downloads from a read-only registry with direct ones from the gateway's namespace.

One run is what an install does: many small files, a few at a time on kept connections, and then one large file. The
client is curl, and the server is Python's `ssl`. No link limits their speed or adds a delay, so this shows
the gateway's cost at its worst.
"""

import socket
import ssl
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from agentvm.hosts.local.netns import Netns
from agentvm.spec import slots
from benchmarks.gateway import start_origin
from benchmarks.measuring import Row, seconds
from tests.support.gateway import Bench

NAME = "registry.npmjs.org"
ORIGIN = "203.0.113.13"
SMALL, SMALL_FILES, AT_ONCE = bytes(32 << 10), 2000, 8
BLOCK, BLOCKS = bytes(1 << 20), 256


def rows(wanted: list[str]) -> Iterator[Row]:
    with Bench() as bench:
        bench.build()
        bench.apply({"agent": {"allow": ["npm"]}})
        yield row(bench)


def row(bench: Bench) -> Row:
    """Start the server, and return the row. The guest `agent` has to be allowed the preset `npm`."""
    start_origin(bench, NAME, ORIGIN, _serve)
    read = partial(seconds, _download, bench.guests["agent"], slots.WEB, bench.trusted)
    return Row("inspected_vs_direct", read, partial(seconds, _download, bench.gateway, ORIGIN, bench.trusted), runs=5)


def _download(client: Netns, address: object, trusted: Path) -> None:
    curl = ["curl", "--disable", "--no-progress-meter", "--fail", "--noproxy", "*", "--cacert", str(trusted)]
    curl += ["--resolve", f"{NAME}:443:{address}", "--output", "/dev/null", "--write-out", "%{size_download}\n"]
    small = client.run(*curl, "--parallel", "--parallel-max", str(AT_ONCE), f"https://{NAME}/small/[1-{SMALL_FILES}]")
    assert small.split() == [str(len(SMALL))] * SMALL_FILES
    assert int(client.run(*curl, f"https://{NAME}/large")) == len(BLOCK) * BLOCKS


def _serve(context: ssl.SSLContext, connection: socket.socket) -> None:
    connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    with context.wrap_socket(connection, server_side=True) as session:
        while request := session.recv(65536):
            blocks = [BLOCK] * BLOCKS if b"/large " in request else [SMALL]
            session.sendall(b"HTTP/1.1 200 OK\r\nContent-Length: %d\r\n\r\n" % sum(map(len, blocks)))
            for block in blocks:
                session.sendall(block)
