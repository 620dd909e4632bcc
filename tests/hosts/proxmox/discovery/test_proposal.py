from ipaddress import IPv4Address, IPv4Network

import pytest

from agentvm.errors import FailedError, InputError
from agentvm.hosts.proxmox import doctor, route
from agentvm.hosts.proxmox.access import privileges
from agentvm.hosts.proxmox.api import Api
from agentvm.hosts.proxmox.discovery.proposal import propose
from agentvm.hosts.proxmox.discovery.questions import Answers
from agentvm.spec import parse_stack, read_settings
from tests.support.pve import tokens


@pytest.fixture
def node(pve, monkeypatch):
    monkeypatch.setattr(route, "own_address", lambda _: IPv4Address("192.168.1.50"))
    pve.api = Api(pve.endpoint, pve.pveum(privileges.token_commands()), pve.ca_file)
    return pve


def proposed_stack(node, /, workstations=None, **options):
    text = propose(node.api, Answers({"--workstation": workstations}), **options).render(enable_firewall=True)
    assert node.writes == []
    return parse_stack(read_settings(text.encode()))


def ids_and_addresses(stack):
    gateway = stack.network.gateway_id, str(stack.network.gateway_address)
    return stack.template.id, str(stack.template.address), *gateway, stack.guests["agent"].id


@pytest.mark.parametrize("pve", [{}, {"zfs": True}], indirect=True)
def test_a_fresh_install_gives_a_stack_that_doctor_passes(node, monkeypatch):
    stack = proposed_stack(node)
    missing = privileges.gaps(node.api, stack.host, stack, firewall_off=True)
    tokens.follow(node, privileges.remedy(node.api, missing, stack.host.files), monkeypatch)

    assert stack.host.node == "pve1"
    assert stack.host.disks == node.disk_storage
    assert stack.host.files == "agentvm"
    assert stack.network.model_dump(
        mode="json", include={"topology", "bridge", "subnet", "router", "workstations"}
    ) == {
        "topology": "isolated",
        "bridge": "vmbr0",
        "subnet": "192.168.1.0/24",
        "router": "192.168.1.1",
        "workstations": ["192.168.1.50/32"],
    }
    assert ids_and_addresses(stack) == (9000, "192.168.1.250", 200, "192.168.1.249", 201)
    assert {finding.name for finding in doctor.diagnose(node.api, stack, "owner") if finding.result != "ok"} == {
        "limits"
    }


def test_ids_and_addresses_in_use_are_passed_over(node):
    node.plant_vm(200, ipconfig0="ip=192.168.1.250/24")
    node.plant_vm(9001)
    node.plant_vm(201)
    node.plant_bridge("vmbr202")
    node.pveum("pveum acl modify /vms/201 --users agentvm@pve --roles NoAccess")

    stack = proposed_stack(node, workstations=[IPv4Network("192.168.1.248/32")])

    assert ids_and_addresses(stack) == (9002, "192.168.1.249", 203, "192.168.1.247", 204)


@pytest.mark.parametrize(
    ("listed", "first"), [("192.168.1.128/25", "192.168.1.127"), ("192.168.1.0/24", "192.168.1.250")]
)
def test_a_range_of_workstations_is_left_to_dhcp_where_there_is_room(node, listed, first):
    assert str(proposed_stack(node, workstations=[IPv4Network(listed)]).template.address) == first


def test_a_second_stack_avoids_the_first_before_it_is_up(node):
    assert ids_and_addresses(proposed_stack(node, siblings=[proposed_stack(node)])) == (
        9002,
        "192.168.1.248",
        202,
        "192.168.1.247",
        203,
    )


@pytest.mark.parametrize("pve", [{"nodes": ("pve2", "pve1")}], indirect=True)
def test_the_node_is_the_one_at_the_endpoint_unless_another_is_named(node):
    assert proposed_stack(node).host.node == "pve2"
    assert proposed_stack(node, node="pve1").host.node == "pve1"
    with pytest.raises(InputError, match="name one of: pve1, pve2"):
        proposed_stack(node, node="pve9")


def test_storage_that_can_snapshot_beats_a_larger_one(node):
    node.storages["big"] = {"type": "lvm", "vgname": "big", "content": "images", "total": 2**42}
    del node.storages["agentvm"]
    node.storages["local-btrfs"] = node.storages.pop("local") | {"type": "btrfs"}

    host = proposed_stack(node).host

    assert host.disks == "local-lvm"
    assert host.files == "local-btrfs"


def test_a_node_on_a_vlan_puts_the_gateway_there(node):
    node.hosts["pve1"].interfaces |= {
        "vmbr0": {"type": "bridge", "bridge_vlan_aware": 1},
        "vmbr0.20": {"type": "vlan", "cidr": "10.20.0.2/29", "gateway": "10.20.0.1"},
        "vmbr2": {"type": "bridge", "cidr": "2001:db8::2/64"},
        "vmbr1": {"type": "bridge", "cidr": "10.99.0.1/24"},
    }

    stack = proposed_stack(node)

    assert stack.network.topology == "isolated"
    assert stack.network.bridge == "vmbr0"
    assert stack.network.vlan == 20
    assert ids_and_addresses(stack) == (9000, "10.20.0.3", 200, "10.20.0.4", 201)


def test_a_hidden_bridge_points_to_the_token(node):
    node.pveum("pveum acl delete /sdn/zones --users agentvm@pve --roles AgentvmAudit")
    node.pveum("pveum acl delete /sdn/zones/localnetwork/vmbr0 --users agentvm@pve --roles AgentvmBridges")

    with pytest.raises(FailedError, match="--print-token-commands"):
        proposed_stack(node)


def test_a_workstation_with_no_route_is_asked_for(node, monkeypatch):
    monkeypatch.setattr(route, "own_address", lambda _: None)

    with pytest.raises(InputError, match="--workstation"):
        proposed_stack(node)
