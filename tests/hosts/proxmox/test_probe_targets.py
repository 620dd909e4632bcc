"""The targets of `verify` on Proxmox. Every connection here goes to loopback."""

import socket
from contextlib import ExitStack
from ipaddress import IPv4Address

import pytest

from agentvm.hosts.probe_targets import Caller, Place, socket_type
from agentvm.hosts.proxmox import probe_targets


@pytest.fixture
def probes(lab):
    deployment = lab.deployment()
    machine = deployment.machine("agent").model_copy(update={"address": IPv4Address("127.0.0.1")})
    with deployment.host.probe_targets(deployment.stack, machine) as probes:
        yield probes


def test_the_listener_tells_the_guests_call_from_its_own_control(probes):
    targets = probes.targets(Place.WORKSTATION)
    assert [target.transport for target in targets] == ["tcp", "udp"]
    for target in targets:
        assert target.answers()
        assert not target.saw()
        with socket.socket(type=socket_type(target.transport)) as guest:
            guest.connect((target.address, target.port))
            guest.send(b"x")
        assert target.saw()


def test_only_declared_addresses_are_targets(lab, monkeypatch):
    monkeypatch.setattr(probe_targets, "_port_answers", lambda address, port, transport: port != 80)
    lab.guests["second"] = {"id": 211, "address": "192.0.2.211"}
    deployment = lab.deployment()
    probes = probe_targets.DeclaredTargets(
        "https://192.0.2.10:8006", deployment.stack, deployment.machine("agent"), ExitStack()
    )
    found = {place: probes.targets(place) for place in Place if place is not Place.WORKSTATION}
    assert {place: list(map(str, targets)) for place, targets in found.items() if targets} == {
        Place.HYPERVISOR: ["192.0.2.10 tcp/8006", "192.0.2.10 tcp/22"],
        Place.LAN: ["192.0.2.1 tcp/443", "192.0.2.1 tcp/22"],
        Place.OTHER_GUEST: ["192.0.2.211 tcp/22"],
    }


def test_where_nothing_can_be_tried_the_rules_stand_in(probes):
    assert probes.targets(Place.HYPERVISOR) is None
    assert probes.can_connect(Caller.OUTSIDER, "tcp", 22) is None


def test_behind_the_gateway_no_slot_address_is_called_and_no_hole_is_a_target(lab, monkeypatch):
    called = []
    monkeypatch.setattr(
        probe_targets, "_port_answers", lambda address, port, transport: not called.append((address, port))
    )
    lab.isolate().guests = {"agent": {"id": 210, "holes": ["192.0.2.1:443"]}, "second": {"id": 211}}
    probes = probe_targets.DeclaredTargets(lab.pve.endpoint, lab.deployment().stack, lab.machine(), ExitStack())

    assert probes.targets(Place.OTHER_GUEST) is None
    assert list(map(str, probes.targets(Place.LAN))) == ["192.0.2.1 tcp/80", "192.0.2.1 tcp/22"]
    assert probes.can_connect(Caller.WORKSTATION, "udp", 60000)
    assert called == [("192.0.2.1", 80), ("192.0.2.1", 22), ("192.0.2.200", 60000)]
