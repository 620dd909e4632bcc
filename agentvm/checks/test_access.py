"""Checks of who can reach the guest."""

import pytest

from agentvm.checks.probe import Probe
from agentvm.guest.deployment import Deployment
from agentvm.hosts.probe_targets import Caller, Port
from agentvm.spec import Machine

pytestmark = pytest.mark.promise(2)

SSH: Port = ("tcp", 22)


def test_workstation_reaches_ssh_and_mosh(deployment: Deployment, probe: Probe, machine: Machine) -> None:
    # Mosh uses UDP, which a jump host does not forward.
    ports = [SSH] if deployment.stack.network.jump else [SSH, *probe.listen(("udp", *machine.mosh_ports))]
    assert probe.ports_open_to(Caller.WORKSTATION, ports) == [f"{transport}/{port}" for transport, port in ports]


def test_workstation_reaches_no_other_port(probe: Probe) -> None:
    ports = probe.listen(("tcp", 8000, 9000), ("udp", 8000, 9000))
    assert probe.ports_open_to(Caller.WORKSTATION, ports) == []


def test_stranger_reaches_nothing(probe: Probe, machine: Machine) -> None:
    ports = [SSH, *probe.listen(("udp", *machine.mosh_ports))]
    assert probe.ports_open_to(Caller.OUTSIDER, ports) == []
