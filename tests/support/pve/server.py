"""Runs the cluster in a thread, for tests that are not asynchronous."""

import asyncio
import contextlib
import dataclasses
import ssl
import tempfile
import threading
from pathlib import Path

from aiohttp import web

from tests.support.pve import certificates
from tests.support.pve.cluster import FakeProxmox


@dataclasses.dataclass(frozen=True)
class Settings:
    directory: Path
    nodes: tuple[str, ...] = ("pve1",)
    zfs: bool = False
    firewall_period: float = 10.0
    names: tuple[str, ...] | None = None
    old_ca: bool = False
    watches_reads: bool = True  # Whether a read, too, notices what a test has changed by hand.


@contextlib.contextmanager
def serve(**options):
    """Run a fake cluster. The options are the fields of `Settings`."""
    with tempfile.TemporaryDirectory(prefix="pve-") as name:
        directory = Path(name)
        settings = Settings(directory, **options)
        pve = FakeProxmox(settings)
        usual = (
            "127.0.0.1",
            "::1",
            "localhost",
            pve.hosts[pve.node].address,
            pve.node,
            f"{pve.node}.home.arpa",
        )
        certificates.issue(directory, pve.node, settings.names or usual, settings.old_ca)
        pve.loop = asyncio.new_event_loop()
        pve.thread = threading.Thread(target=pve.loop.run_forever, name="pve", daemon=True)
        pve.thread.start()
        try:
            _wait(pve, pve.start(directory / "pve-ssl.pem", directory / "pve-ssl.key"))
            yield pve
        finally:
            _wait(pve, _shut_down(pve))
            pve.loop.call_soon_threadsafe(pve.loop.stop)
            pve.thread.join()
            pve.loop.close()
            if pve.crashes:
                raise ExceptionGroup("the fake Proxmox or one of its callbacks failed", pve.crashes)


def also_listen(pve, listener):
    """Also serve on a socket that is already bound, such as one at the node's address in a sealed namespace."""
    trust = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    trust.load_cert_chain(*(pve.ca_file.with_name(f"pve-ssl.{kind}") for kind in ("pem", "key")))
    _wait(pve, (site := web.SockSite(pve.runner, listener, ssl_context=trust)).start())
    return site


def stop_listening(pve, site):
    """Close a socket of `also_listen`, and the connections that were made to it."""

    async def stop():
        address = site.name.split("//")[1].partition(":")[0]
        await site.stop()
        for connection in pve.runner.server.connections:
            if connection.transport and connection.transport.get_extra_info("sockname")[0] == address:
                connection.transport.abort()

    _wait(pve, stop())


def _wait(pve, coroutine):
    asyncio.run_coroutine_threadsafe(coroutine, pve.loop).result()


async def _shut_down(pve):
    # A graceful close would wait for idle clients and for requests that were told to hang.
    for connection in pve.runner.server.connections if pve.runner else ():
        if connection.transport:
            connection.transport.abort()
    others = asyncio.all_tasks() - {asyncio.current_task()}
    for task in others:
        task.cancel()
    await asyncio.gather(*others, return_exceptions=True)
    await pve.stop()
