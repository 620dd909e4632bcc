import pytest

from agentvm.engine.resources import Resource
from agentvm.errors import FailedError
from tests.support.pve.project import BUILDER, GUEST

VM = {"type": "proxmoxve:index/vmLegacy:VmLegacy", "id": str(GUEST)}
BRIDGE = {"type": "proxmoxve:network/linux/bridge:Bridge", "id": "pve1:vmbr200", "outputs": {"name": "vmbr200"}}
DNS = {"type": "proxmoxve:firewall/ipsetLegacy:IpsetLegacy", "id": "dns", "outputs": {"vmId": GUEST, "name": "dns"}}


def clear(lab, *state):
    resources = [Resource({"urn": f"urn:pulumi:lab::agentvm::{each['type']}::agent", **each}) for each in state]
    deployment = lab.deployment()
    return deployment.host.installation.clear_leftovers(deployment.stack, resources)


def test_what_is_ours_and_unused_goes_and_nothing_else(lab, pve):
    tag = lab.deployment().host.node.tag
    pve.plant_vm(100, tags="agentvm-0000000000;unused")
    pve.plant_vm(101, tags=f"{tag};image")
    pve.plant_file("local:iso/agentvm-0000000000-agent.iso")
    pve.plant_bridge("vmbr5", comments="theirs")
    lab.deployment().host.datacenter.turn_on()
    lab.plant_witness()
    before = pve.inventory()

    lab.plant_guest("unused")
    pve.plant_vm(BUILDER, "agentvm-image", running=True, tags=f"{tag};builder")
    pve.plant_file(f"local:iso/{tag}-agent.iso")
    assert len(clear(lab)) == 3
    assert pve.inventory() == before


def test_with_the_state_lost_nothing_is_removed(lab, pve):
    vm = lab.plant_guest("unused", running=True)
    vm.stop(graceful=True)
    pve.plant_file(f"local:iso/{lab.deployment().host.node.tag}-agent.iso")
    before = pve.inventory()
    with pytest.raises(FailedError, match="210, which has run and may hold work"):
        clear(lab)
    assert pve.inventory() == before


def test_a_half_made_vm_goes_even_though_the_state_has_it(lab):
    lab.plant_guest("unused")
    assert clear(lab, VM | {"initErrors": ["resize failed"]}) == ["VM 210"]


def test_rules_and_sets_that_the_state_lacks_go(lab, pve):
    vm = lab.plant_guest(running=True)
    clear(lab, VM, DNS)
    assert lab.stored_firewall()["rules"] == []
    assert vm.firewall.ipsets() == ["dns"]
    assert pve.ran_unfiltered == []


def test_a_clone_that_is_still_being_made_is_waited_for(lab, pve):
    node = lab.deployment().host.node
    pve.plant_vm(9000, "agentvm-template", template=1, tags=f"{node.tag};template;unused")
    pve.time_scale = 0.2
    pve.client().nodes("pve1").qemu(9000).clone.post(newid=GUEST, full=1, description=node.origin_note(GUEST))
    assert clear(lab, VM | {"id": "9000"}) == ["VM 210"]


def test_a_gateway_that_never_ran_goes_and_its_bridge_stays(lab, pve):
    lab.isolate().plant_guest("unused", name="gateway")
    assert clear(lab) == ["VM 200"]


@pytest.mark.parametrize("state", [[], [BRIDGE]])
def test_a_bridge_that_was_never_applied_goes_without_a_reload(lab, pve, state):
    before = pve.inventory()
    pve.plant_bridge("vmbr200", pending=True, comments=lab.deployment().host.node.tag)
    assert clear(lab, *state) == ["bridge vmbr200"]
    assert pve.inventory() == before
    assert [write.method for write in pve.writes] == ["DELETE"]
