"""What the guest can reach, tried as its root."""

import pytest
from testinfra.host import Host

from agentvm.checks.probe import Disguise, Probe
from agentvm.hosts.ground import Place
from agentvm.policy.relays import API_HOST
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
    assert probe.reaches(Place.PUBLIC_HTTPS, Disguise(source=str(machine.address + 1))) == []


@pytest.mark.promise(1)
def test_cannot_forge_its_mac(probe: Probe) -> None:
    assert probe.reaches(Place.PUBLIC_HTTPS, Disguise(mac="02:00:00:00:00:07")) == []


@pytest.mark.promise(1)
@pytest.mark.decoys
def test_cannot_hide_behind_a_vlan_tag(probe: Probe) -> None:
    assert probe.reaches(Place.LAN, Disguise(tagged=True)) == []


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
def test_reaches_the_anthropic_api(dev: Host, declared: Guest) -> None:
    if declared.egress == "allowlist" and not names.covering(declared.allow, API_HOST):
        pytest.skip(f"{API_HOST} is not on its list")
    assert dev.run(f"curl --silent --max-time 30 --output /dev/null https://{API_HOST}/").rc == 0
