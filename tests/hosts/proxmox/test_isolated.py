"""The gateway and its links to the guests: which changes count as faults, and which need a restart."""

import pytest

from agentvm.errors import InputError
from agentvm.guest import firewall_changes
from agentvm.hosts.proxmox.bridges import has_pending_edits
from tests.hosts.proxmox.helpers import edit_nic, start_step
from tests.support.pve.project import GATEWAY, GUEST, LINKS


@pytest.fixture
def lab(lab):
    lab.isolate().guests["agent"]["holes"] = ["192.0.2.30:11434"]
    lab.plant_guest(name="gateway")
    lab.plant_guest()
    return lab


def interfaces(lab):
    return lab.pve.hosts["pve1"].interfaces


def moved_off_at_next_start(lab):
    lab.pve.plant_vm(100, running=True, net0=f"virtio,bridge={LINKS}").pending["net0"] = "virtio,bridge=vmbr0"


BREAKS = {
    "gateway: net0 has its firewall switched off": lambda lab: edit_nic(
        lab, "firewall=1", "firewall=0", GATEWAY, "net0"
    ),
    "gateway: net1 is not `": lambda lab: edit_nic(lab, ",tag=101", "", GATEWAY, "net1"),
    "gateway: net2 is not `virtio=02:A6:C6:13:02:01": lambda lab: edit_nic(lab, "tag=102", "tag=101", GATEWAY, "net2"),
    "bridge=vmbr200,firewall=0,tag=102`": lambda lab: edit_nic(lab, LINKS, "vmbr0", GATEWAY, "net2"),
    "gateway: net2 is missing": lambda lab: lab.pve.vm(GATEWAY).config.pop("net2"),
    "gateway: net3 is not in the stack": lambda lab: lab.pve.vm(GATEWAY).config.update(net3="virtio,bridge=vmbr0"),
    "bridge=vmbr200,firewall=1,tag=101`": lambda lab: edit_nic(lab, ",tag=101", "", GUEST, "net0"),
    "VM 100 is on vmbr200": moved_off_at_next_start,
    "container 101 is on vmbr200": lambda lab: lab.pve.add_ct(101, config={"net0": f"name=eth0,bridge={LINKS}"}),
    "vmbr200 has the port eno2": lambda lab: interfaces(lab)[LINKS].update(bridge_ports="eno2"),
    "vmbr200 is not VLAN-aware": lambda lab: interfaces(lab)[LINKS].pop("bridge_vlan_aware"),
    "an address on vmbr200": lambda lab: interfaces(lab)[LINKS].update(cidr6="2001:db8::1/64"),
    "the interface vmbr200.101": lambda lab: interfaces(lab).update({f"{LINKS}.101": {"type": "vlan"}}),
    "bridge vmbr200 is gone": lambda lab: interfaces(lab).pop(LINKS),
}


@pytest.mark.parametrize("fault", BREAKS)
def test_whatever_could_give_a_guest_another_neighbour_is_a_fault(lab, fault):
    BREAKS[fault](lab)
    (found,) = lab.faults()
    assert fault in found


def test_others_on_other_bridges_are_no_fault(lab, pve):
    pve.plant_vm(100, net0=f"virtio,bridge={LINKS}0")
    pve.plant_bridge(f"{LINKS}0", bridge_ports="eno2")
    assert lab.faults() == []


@pytest.mark.parametrize(
    ("change", "restarted"),
    [
        (lambda lab: lab.guests["agent"].update(holes=[]), []),
        (lambda lab: lab.guests["agent"].update(egress="none", holes=[]), []),
        (lambda lab: lab.guests["agent"].update(egress="internet"), []),
        (lambda lab: lab.network.update(workstations=["192.0.2.21"]), ["gateway"]),
        (lambda lab: lab.network.update(local=["203.0.113.128/25"]), ["gateway"]),
    ],
)
def test_only_a_flow_that_the_proxy_cannot_end_takes_a_restart(lab, change, restarted):
    before = {name: start_step(lab, name).firewall for name in ("gateway", "agent")}
    change(lab)
    host = lab.deployment().host
    assert [
        name
        for name, old in before.items()
        if firewall_changes.need_restart(host, old, None, start_step(lab, name).firewall)
    ] == restarted


@pytest.mark.parametrize(
    ("vmid", "nic", "old", "new", "reason"),
    [
        (GATEWAY, "net0", "firewall=1", "firewall=0", "net0 lacks firewall=1"),
        (GATEWAY, "net1", ",tag=101", "", "net1 is a trunk"),
        (GATEWAY, "net1", LINKS, "vmbr0", "net1 lacks firewall=1"),
        (GUEST, "net0", "firewall=1", "firewall=0", "net0 lacks firewall=1"),
        (GUEST, "net0", ",tag=101", "", "net0 is a trunk"),
    ],
)
def test_the_fake_allows_no_unfiltered_nic_but_a_gateways_tagged_link(lab, pve, vmid, nic, old, new, reason):
    pve.firewall_cycle()
    lab.deployment().host.node.vm(vmid).start()
    assert pve.ran_unfiltered == []
    edit_nic(lab, old, new, vmid, nic)
    (exposure,) = pve.ran_unfiltered
    assert reason in exposure.reason


@pytest.mark.parametrize("pve", [{"nodes": ("pve1", "pve2")}], indirect=True)
@pytest.mark.parametrize("node", ["pve1", "pve2"])
def test_a_hole_to_any_address_of_any_node_is_refused(lab, pve, node):
    pve.plant_bridge("vmbr1", node=node, cidr="192.0.2.30/24")
    with pytest.raises(InputError, match=r"192\.0\.2\.30:11434 is on the hypervisor"):
        lab.faults()


@pytest.mark.parametrize(("line", "is_edit"), [("+# Please do NOT modify this file", False), ("-\tmtu 9000", True)])
def test_comments_are_no_pending_edit(line, is_edit):
    diff = f"--- /etc/network/interfaces\n+++ /etc/network/interfaces.new\n@@ -1 +1 @@\n{line}\n+\n auto lo\n"
    assert has_pending_edits({"changes": diff}) is is_edit
