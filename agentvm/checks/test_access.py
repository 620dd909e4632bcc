"""Who can reach the guest."""

import pytest

from agentvm.checks.probe import Probe
from agentvm.guest.deployment import Deployment
from agentvm.hosts.probe_targets import Caller, Transport
from agentvm.spec import Machine

pytestmark = pytest.mark.promise(2)

SSH: tuple[Transport, int] = ("tcp", 22)


def test_workstation_reaches_ssh_and_mosh(deployment: Deployment, probe: Probe, machine: Machine) -> None:
    """A jump host carries no Mosh."""
    ports = [SSH] if deployment.stack.network.jump else [SSH, *probe.listen(("udp", *machine.mosh_ports))]
    assert probe.lets_in(Caller.WORKSTATION, ports) == [f"{transport}/{port}" for transport, port in ports]


def test_workstation_reaches_no_other_port(probe: Probe) -> None:
    ports = probe.listen(("tcp", 8000, 9000), ("udp", 8000, 9000))
    assert probe.lets_in(Caller.WORKSTATION, ports) == []


def test_stranger_reaches_nothing(probe: Probe, machine: Machine) -> None:
    ports = [SSH, *probe.listen(("udp", *machine.mosh_ports))]
    assert probe.lets_in(Caller.STRANGER, ports) == []
