"""More guests than Pulumi has threads for, all waiting out one firewall cycle."""

import os

import pytest

from agentvm.guest import evidence
from agentvm.operations import power
from tests.hosts.proxmox import together
from tests.support.pve.project import GUEST

IDS = list(range(GUEST, GUEST + 6))


@pytest.fixture
def deployment(lab, pve):
    lab.guests = {f"guest{n}": {"id": n, "address": f"192.0.2.{n}", "egress": "none"} for n in IDS}
    for name in lab.guests:
        lab.plant_guest(name=name)
    yield lab.deployment()
    assert sorted(event.vmid for event in pve.power_events if event.event == "start" and event.settled) == IDS


@pytest.fixture
def one_processor(monkeypatch):
    """On which the engine would run four steps at once. The provider would on any."""
    monkeypatch.setattr(os, "cpu_count", lambda: 1)
    allowed = os.sched_getaffinity(0)
    os.sched_setaffinity(0, [min(allowed)])
    yield
    os.sched_setaffinity(0, allowed)


@pytest.mark.skipif(not hasattr(os, "sched_setaffinity"), reason="only Linux keeps a program to one processor")
def test_up(lab, deployment, one_processor):
    (lab.root / "__main__.py").write_text(f"from {together.__name__} import program\n\nprogram()\n")
    engine = deployment.engine()
    engine.select()
    engine.show("up", "--yes", "--skip-preview")


def test_start(deployment, monkeypatch):
    monkeypatch.setattr(evidence, "require", together.shared_cycle(len(IDS)))
    power.start(deployment, deployment.machines())
