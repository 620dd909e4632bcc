"""Several guests that start at once all wait for the same firewall cycle."""

import pytest

from agentvm.guest import evidence
from agentvm.operations import power
from tests.hosts.proxmox import together
from tests.support.pve.project import GUEST

IDS = list(range(GUEST, GUEST + 4))


@pytest.fixture
def deployment(lab, pve):
    lab.guests = {f"guest{n}": {"id": n, "address": f"192.0.2.{n}", "egress": "none"} for n in IDS}
    for name in lab.guests:
        lab.plant_guest(name=name)
    yield lab.deployment()
    assert sorted(event.vmid for event in pve.power_events if event.event == "start" and event.settled) == IDS


def test_up(lab, deployment):
    (lab.root / "__main__.py").write_text(f"from {together.__name__} import program\n\nprogram()\n")
    engine = deployment.engine()
    engine.select()
    engine.show("up", "--yes", "--skip-preview")


def test_start(deployment, monkeypatch):
    monkeypatch.setattr(evidence, "require", together.shared_cycle(len(IDS)))
    power.start(deployment, deployment.machines())
