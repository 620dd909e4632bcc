"""Every address here is on loopback."""

import socket
from contextlib import ExitStack
from ipaddress import IPv4Address

import pytest

from agentvm.hosts.probe_targets import Caller, Place, socket_type
from agentvm.hosts.proxmox import probe_targets as module


@pytest.fixture
def ground(lab):
    deployment = lab.deployment()
    machine = deployment.machine("agent").model_copy(update={"address": IPv4Address("127.0.0.1")})
    with deployment.host.probe_targets(deployment.stack, machine) as ground:
        yield ground


def test_the_listener_tells_the_guests_call_from_its_own_control(ground):
    targets = ground.targets(Place.WORKSTATION)
    assert [target.transport for target in targets] == ["tcp", "udp"]
    for target in targets:
        assert target.answers()
        assert not target.saw()
        with socket.socket(type=socket_type(target.transport)) as guest:
            guest.connect((target.address, target.port))
            guest.send(b"x")
        assert target.saw()


def test_only_declared_addresses_are_targets(lab, monkeypatch):
    monkeypatch.setattr(module, "_answers", lambda address, port, transport: port != 80)
    lab.guests["second"] = {"id": 211, "address": "192.0.2.211"}
    deployment = lab.deployment()
    ground = module.DeclaredTargets(
        "https://192.0.2.10:8006", deployment.stack, deployment.machine("agent"), ExitStack()
    )
    found = {place: ground.targets(place) for place in Place if place is not Place.WORKSTATION}
    assert {place: list(map(str, targets)) for place, targets in found.items() if targets} == {
        Place.HYPERVISOR: ["192.0.2.10 tcp/8006", "192.0.2.10 tcp/22"],
        Place.LAN: ["192.0.2.1 tcp/443", "192.0.2.1 tcp/22"],
        Place.OTHER_GUEST: ["192.0.2.211 tcp/22"],
    }


def test_where_nothing_can_be_tried_the_rules_stand_in(ground):
    assert ground.targets(Place.HYPERVISOR) is None
    assert ground.knock(Caller.STRANGER, "tcp", 22) is None


def test_behind_the_gateway_no_slot_address_is_called_and_no_hole_is_a_target(lab, monkeypatch):
    called = []
    monkeypatch.setattr(module, "_answers", lambda address, port, transport: not called.append((address, port)))
    lab.isolate().guests = {"agent": {"id": 210, "holes": ["192.0.2.1:443"]}, "second": {"id": 211}}
    ground = module.DeclaredTargets(lab.pve.endpoint, lab.deployment().stack, lab.machine(), ExitStack())

    assert ground.targets(Place.OTHER_GUEST) is None
    assert list(map(str, ground.targets(Place.LAN))) == ["192.0.2.1 tcp/80", "192.0.2.1 tcp/22"]
    assert ground.knock(Caller.WORKSTATION, "udp", 60000)
    assert called == [("192.0.2.1", 80), ("192.0.2.1", 22), ("192.0.2.200", 60000)]
