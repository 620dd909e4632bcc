"""The benchmark that compares an HTTPS download through the gateway with a direct one from the gateway's namespace.

The client is curl, which verifies the certificate and discards the data. The server is Python's `ssl`, which sends one
buffer repeatedly. No link limits their speed, so this shows the gateway's cost at its worst; a real uplink shows less.
"""

import ssl
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from socket import socket

from agentvm.hosts.local.netns import Netns
from agentvm.spec import slots
from benchmarks.measuring import Row, seconds
from tests.support.gateway import Bench

NAME = "listed.example"
ORIGIN = "203.0.113.12"
BLOCK, BLOCKS = bytes(1 << 20), 1024


def rows(wanted: list[str]) -> Iterator[Row]:
    with Bench() as bench:
        bench.build()
        yield row(bench)


def row(bench: Bench) -> Row:
    """Start the server, and return the row. The guest `agent` has to be allowed `NAME`."""
    start_origin(bench, NAME, ORIGIN, _serve)
    download = partial(seconds, _download, bench.directory / "ca.pem")
    relayed = partial(download, bench.guests["agent"], slots.WEB)
    return Row("gateway_vs_direct", relayed, partial(download, bench.gateway, ORIGIN), runs=5)


def start_origin(bench: Bench, name: str, address: str, serve: Callable[[ssl.SSLContext, socket], None]) -> None:
    """Serve a name at an address of its own on the stand-in internet."""
    bench.internet.netns.ip(f"address add {address}/32 dev eth0")
    bench.gateway.ip(f"route add {address}/32 dev internet")
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    bench.internet.ca.issue_cert(name).configure_cert(context)
    bench.internet.accept(address, 443, partial(serve, context))
    bench.internet.site(name, address)


def _download(trusted: Path, client: Netns, address: object) -> None:
    options = ["--disable", "--silent", "--show-error", "--fail", "--noproxy", "*", "--output", "/dev/null"]
    options += ["--cacert", str(trusted), "--resolve", f"{NAME}:443:{address}"]
    size = client.run("curl", *options, "--write-out", "%{size_download}", f"https://{NAME}/")
    assert int(size) == len(BLOCK) * BLOCKS


def _serve(context: ssl.SSLContext, connection: socket) -> None:
    with context.wrap_socket(connection, server_side=True) as session:
        session.recv(65536)
        session.sendall(b"HTTP/1.1 200 OK\r\nContent-Length: %d\r\n\r\n" % (len(BLOCK) * BLOCKS))
        for _ in range(BLOCKS):
            session.sendall(BLOCK)
        session.recv(1)  # Wait until the client has read everything and disconnects.
