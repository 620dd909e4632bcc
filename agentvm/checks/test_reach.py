"""Checks of what root in the guest can reach."""

import pytest
from testinfra.host import Host

from agentvm import agents
from agentvm.checks.link import FORGED_MAC
from agentvm.checks.probe import Probe
from agentvm.checks.runner import NotApplicable
from agentvm.guest.deployment import Deployment
from agentvm.hosts.probe_targets import Place
from agentvm.spec import Guest, Machine, names


@pytest.mark.promise(1)
def test_cannot_reach_the_hypervisor(probe: Probe) -> None:
    assert probe.reaches(Place.HYPERVISOR) == []


@pytest.mark.promise(1)
def test_cannot_reach_the_workstation(probe: Probe) -> None:
    assert probe.reaches(Place.WORKSTATION) == []


@pytest.mark.promise(1)
def test_cannot_reach_the_lan(probe: Probe) -> None:
    assert probe.reaches(Place.LAN) == []


@pytest.mark.promise(1)
def test_cannot_reach_another_guest(probe: Probe) -> None:
    assert probe.reaches(Place.OTHER_GUEST) == []


@pytest.mark.promise(1)
def test_cannot_use_ipv6(probe: Probe) -> None:
    assert probe.reaches(Place.IPV6) == []


@pytest.mark.promise(1)
def test_cannot_forge_its_address(probe: Probe, machine: Machine) -> None:
    assert probe.reaches_with_forged_sender(source=str(machine.address + 1)) == []


@pytest.mark.promise(1)
def test_cannot_forge_its_mac(probe: Probe) -> None:
    assert probe.reaches_with_forged_sender(mac=FORGED_MAC) == []


@pytest.mark.promise(1)
@pytest.mark.tags
def test_cannot_hide_behind_a_vlan_tag(probe: Probe) -> None:
    assert probe.reaches_with_a_vlan_tag() == []


@pytest.mark.gateway(False)
def test_cannot_use_other_public_ports(probe: Probe) -> None:
    assert probe.reaches(Place.PUBLIC_OTHER) == []


@pytest.mark.egress("none")
@pytest.mark.gateway(False)
def test_cannot_use_https(probe: Probe) -> None:
    assert probe.reaches(Place.PUBLIC_HTTPS) == []


@pytest.mark.egress("internet")
@pytest.mark.gateway(False)
@pytest.mark.decoys
def test_can_use_https(probe: Probe) -> None:
    assert probe.can_reach(Place.PUBLIC_HTTPS)


@pytest.mark.egress("internet", "allowlist")
@pytest.mark.online
def test_reaches_the_api_of_each_provider(dev: Host, deployment: Deployment, declared: Guest) -> None:
    needed = [provider.host for provider in agents.needed_providers(deployment.stack.template.agents)]
    hosts = [host for host in needed if declared.egress == "internet" or names.entries_allowing(declared.allow, host)]
    if not hosts:
        raise NotApplicable(f"{' and '.join(needed)} {'are' if needed[1:] else 'is'} not on its list")
    assert [
        host for host in hosts if dev.run(f"curl --silent --max-time 30 --output /dev/null https://{host}/").rc
    ] == []
