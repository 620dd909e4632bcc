"""A web interface for each of the fake's nodes, on loopback addresses, which goes down with its node."""

import socket
import sys

import pytest

from tests.support.pve.server import also_listen, stop_listening

NODES = ("pve1", "pve2", "pve3")
ADDRESSES = {node: f"127.0.0.{number}" for number, node in enumerate(NODES, 11)}

three_nodes = pytest.mark.parametrize(
    "pve", [{"nodes": NODES, "names": ("127.0.0.1", *ADDRESSES.values())}], indirect=True, ids=["three"]
)


class Endpoints:
    def __init__(self, pve):
        if sys.platform != "linux":
            pytest.skip("only Linux has all of 127.0.0.0/8 on its loopback")
        self._pve, self._sites = pve, {}
        for node in NODES:
            pve.hosts[node].loopback = ADDRESSES[node]
            self.switch_on(node)

    def of(self, node):
        return f"https://{ADDRESSES[node]}:{self._pve.port}"

    def switch_on(self, node):
        self._sites[node] = also_listen(self._pve, socket.create_server((ADDRESSES[node], self._pve.port)))
        self._pve.nodes[node]["online"] = True

    def close(self, node):
        """Make the node's web interface unreachable, while the cluster still sees the node."""
        stop_listening(self._pve, self._sites.pop(node))

    def switch_off(self, node):
        self.close(node)
        self._pve.nodes[node]["online"] = False
