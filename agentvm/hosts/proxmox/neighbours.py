"""Lets the stacks of one command share what they read of other stacks' and other people's guests.

Before a stack is converged, every guest of its cluster is searched for its addresses. If each node's stack read them
all again, the calls would grow with the square of the number of nodes. No check of a firewall or an owner uses this.
"""

from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar

from agentvm.hosts.proxmox.api import Api, ApiError, Entry

_KNOWN: ContextVar[dict[tuple[str, int], Entry] | None] = ContextVar("neighbours", default=None)


@contextmanager
def read_once() -> Iterator[None]:
    """Within the block, read a guest's configuration only when the guest is first listed."""
    token = _KNOWN.set({})
    try:
        yield
    finally:
        _KNOWN.reset(token)


def configs(api: Api, guests: Iterable[Entry], own: Collection[int]) -> dict[int, Entry]:
    """Return the configuration of each listed guest that still exists, by VMID.

    The VMIDs in `own` are those of the stack that asks. It may go on to change them, so they are not remembered.
    """
    # A node's certificate tells it from one of the same name in another cluster.
    if (known := _KNOWN.get()) is None:
        known, certificates = {}, {}
    else:
        certificates = {node["node"]: node.get("ssl_fingerprint") for node in api.get("/nodes")}
    found = {}
    for guest in guests:
        vmid, certificate = int(guest["vmid"]), certificates.get(guest["node"]) or ""
        remembered = known.pop((certificate, vmid), None)
        with suppress(ApiError):
            path = f"/nodes/{guest['node']}/{guest['id']}/config"
            found[vmid] = remembered if remembered and vmid not in own else api.get(path)
            if certificate and vmid not in own:
                known[certificate, vmid] = found[vmid]
    return found
