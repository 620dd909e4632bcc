from ipaddress import IPv4Address

import pytest

from agentvm.hosts.proxmox import api, route
from agentvm.hosts.proxmox.trust import ca
from tests.support.pve import tokens


@pytest.fixture
def node(pve, monkeypatch):
    """The fake Proxmox node, with the token that `init` will use already in the environment."""
    monkeypatch.setattr(route, "own_address", lambda _: IPv4Address("192.168.1.50"))
    pve.token = tokens.lasting(pve, "vmbr200")
    tokens.grant_setup(pve, monkeypatch)
    pve.secret = pve.token.partition("=")[2]
    pve.fingerprint = ca.fingerprint(ca.server_certificate(pve.endpoint))
    monkeypatch.setenv(api.TOKEN_VARIABLE, pve.token)
    return pve


@pytest.fixture
def init(cli, node):
    """Run `init` against the node, and assert that it prints no secret and changes nothing there."""

    def call(*arguments, trust=("--fingerprint", node.fingerprint), **options):
        result = cli("init", "--host", "proxmox", "--endpoint", node.endpoint, *trust, *arguments, **options)
        assert node.secret not in result.out + result.err
        assert node.writes == []
        return result

    return call
