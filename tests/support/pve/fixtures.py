"""The fake Proxmox node, and a project on it.

Options for `serve` go in by `@pytest.mark.parametrize("pve", [{"zfs": True}], indirect=True)`.
"""

import pytest

from agentvm.hosts.proxmox import api
from agentvm.hosts.proxmox.trust import keychain
from tests.support.pve.project import ProxmoxProject
from tests.support.pve.server import serve

FIREWALL_PERIOD = 0.2


@pytest.fixture
def pve(request, monkeypatch):
    monkeypatch.setattr(keychain, "_is_macos", lambda: False)  # This keeps a test's CA out of a real keychain.
    with serve(**{"firewall_period": FIREWALL_PERIOD, **getattr(request, "param", {})}) as cluster:
        yield cluster


@pytest.fixture
def lab(pve, tmp_path, monkeypatch):
    """Return a project on the fake cluster, and make it the working directory. API retries do not pause."""
    monkeypatch.setattr(api, "PAUSES", (0, 0))
    return ProxmoxProject(tmp_path / "lab", pve).enter(monkeypatch)
