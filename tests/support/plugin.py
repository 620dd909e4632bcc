"""The `project` fixture, which runs the real Pulumi engine and Proxmox plugin against the fake node."""

import os
import shutil
from importlib.metadata import version
from pathlib import Path

import pytest

from agentvm.engine.binary import find_pulumi
from tests.support.plugin_driver import Driver

PLUGIN = "pulumi-resource-proxmoxve"
RELEASE = version("pulumi-proxmoxve")

# The plugin is looked up on import, before any test has changed PULUMI_HOME.
_HOME = Path(os.environ.get("PULUMI_HOME") or Path.home() / ".pulumi")
_PLUGIN = shutil.which(PLUGIN) or shutil.which(PLUGIN, path=_HOME / "plugins" / f"resource-proxmoxve-v{RELEASE}")
_PULUMI = find_pulumi()


@pytest.fixture
def project(pve, tmp_path, monkeypatch):
    if not _PULUMI:
        pytest.skip("the Pulumi CLI is not installed")
    if not _PLUGIN:
        pytest.skip(f"{PLUGIN} is not installed: `pulumi plugin install resource proxmoxve {RELEASE}`")
    monkeypatch.setenv("PATH", os.pathsep.join([str(_PULUMI.parent), str(Path(_PLUGIN).parent), os.environ["PATH"]]))
    yield Driver(tmp_path / "project", pve).enter(monkeypatch)
    assert pve.ran_unfiltered == []
    early = {event.vmid for event in pve.power_events if event.event == "start" and not event.settled}
    assert early <= {vm.vmid for vm in pve.planted}
