"""Lets the stacks of one command share what they read of the rest of their cluster.

Each stack's `up` searches every guest of the cluster for its addresses, and `verify` asks every node for its own. If
each node's stack read them all again, the calls would grow with the square of the number of nodes. No check of a
firewall or an owner uses this, and Pulumi's program, which refuses a hole to a node, is a process of its own.
"""

import copy
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

from agentvm.hosts.proxmox.api import Api

_KNOWN: ContextVar[dict[tuple[str, str], Any] | None] = ContextVar("neighbours", default=None)


@contextmanager
def read_once() -> Iterator[None]:
    """Within the block, `Neighbours` asks each question once."""
    token = _KNOWN.set({})
    try:
        yield
    finally:
        _KNOWN.reset(token)


class Neighbours:
    def __init__(self, api: Api) -> None:
        known = _KNOWN.get()
        self._api, self._known = api, {} if known is None else known
        # A node's certificate tells it from one of the same name in another cluster.
        nodes = [] if known is None else api.get("/nodes")
        self._certificates = {node["node"]: node.get("ssl_fingerprint") for node in nodes}

    def get(self, node: str, path: str, *, is_own: bool) -> Any:
        """Read a path under a node. What is the asking stack's own is read anew and forgotten, as it may change it."""
        certificate, path = self._certificates.get(node), f"/nodes/{node}/{path}"
        if not certificate or is_own:
            self._known.pop((certificate or "", path), None)
            return self._api.get(path)
        if (certificate, path) not in self._known:
            self._known[certificate, path] = self._api.get(path)
        return copy.deepcopy(self._known[certificate, path])
