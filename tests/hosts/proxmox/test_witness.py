"""The witness is made when it is needed, made anew when it no longer fits, and goes with the stack."""

import pytest

from agentvm import steps
from agentvm.errors import FailedError, UnreachableError
from agentvm.guest import evidence
from agentvm.guest.ssh.connection import Ssh
from agentvm.hosts.proxmox import witness
from agentvm.hosts.witness import WitnessKeys
from agentvm.project.keys import Identity
from tests.support.pve.project import BUILDER, TEMPLATE


@pytest.fixture
def template(lab):
    lab.deployment().host.datacenter.turn_on()
    return lab.plant_template()


def require_evidence(lab):
    """Have the witness confirm the firewall, and return the witness VM's UUID."""
    evidence.require(lab.files, lab.deployment().host)
    return lab.pve.vm(lab.witness.id).config["smbios1"]


def test_it_is_made_once_and_its_seed_does_not_stay(lab, pve, template):
    assert require_evidence(lab) == require_evidence(lab)
    assert lab.deployment().host.node.own_files() == []
    assert pve.vm(lab.witness.id).config["scsi1"].startswith("none")


@pytest.mark.parametrize(("kind", "full"), [("lvmthin", "0"), ("lvm", "1")])
def test_it_shares_the_images_disk_where_it_can_and_goes_when_that_is_pruned(lab, pve, template, kind, full):
    node = lab.deployment().host.node
    image = {"name": "agentvm-image", "tags": f"{node.tag};image;recipe-0b", "template": 1}
    node.api.post(f"{node.path}/qemu", vmid=BUILDER, scsi0=f"{node.spec.disks}:8", **image)
    pve.storages[node.spec.disks]["type"] = kind
    require_evidence(lab)
    (clone,) = [write for write in pve.writes if write.path.endswith("/clone")]
    assert f"/{BUILDER}/" in clone.path
    assert clone.params["full"] == full
    lab.deployment().host.images.prune(lab.deployment().stack)
    assert list(pve.inventory()["vms"]) == [TEMPLATE]


def test_each_check_has_a_new_marker(lab, template):
    require_evidence(lab)
    vm = lab.deployment().host.node.vm_of(lab.witness)
    first = witness.stored_marker(vm)
    require_evidence(lab)
    assert witness.stored_marker(vm) != first
    assert len(lab.stored_firewall(vm.id)["ipset"]["ipfilter-net1"]) == 3


def test_rules_that_were_edited_are_written_again(lab, template):
    made = require_evidence(lab)
    lab.network["workstations"] = ["192.0.2.21"]
    lab.stored_firewall(lab.witness.id)["options"]["enable"] = 0
    assert require_evidence(lab) == made
    callers = [rule["source"] for rule in lab.stored_firewall(lab.witness.id)["rules"] if rule.get("dport") == "22"]
    assert callers == ["192.0.2.21"]


def set_description(lab, text):
    lab.pve.vm(lab.witness.id).config["description"] = text


CHANGES = {
    "another address": lambda lab, template: lab.template.update(address="192.0.2.198"),
    "another template": lambda lab, template: template.retag(template.tags() - {"recipe-0a"} | {"recipe-0b"}),
    "half made": lambda lab, template: set_description(lab, ""),
    "another computer's": lambda lab, template: set_description(
        lab, witness.describe_witness(lab.witness, WitnessKeys("host", ["somebody"]))
    ),
}


@pytest.mark.parametrize("change", CHANGES)
def test_one_that_does_not_fit_is_replaced(lab, template, change):
    made = require_evidence(lab)
    CHANGES[change](lab, template)
    assert require_evidence(lab) != made


def test_one_that_fails_to_boot_leaves_nothing(lab, pve, template, monkeypatch):
    def stopped(ssh, timeout):
        raise FailedError("it stopped while booting", "look")

    before = pve.inventory()
    monkeypatch.setattr(Ssh, "wait", stopped)
    with pytest.raises(FailedError, match="while booting"):
        require_evidence(lab)
    assert pve.inventory() == before


def test_it_leaves_the_builder_its_address(lab, pve, template):
    pve.plant_vm(BUILDER, "agentvm-image", running=True, tags=f"{lab.deployment().host.node.tag};builder")
    with pytest.raises(UnreachableError, match="during a bake"):
        require_evidence(lab)
    assert pve.vm(lab.witness.id) is None


def test_a_neighbour_with_its_id_is_not_touched(lab, pve, template):
    pve.plant_vm(lab.witness.id)
    before = pve.inventory()
    with pytest.raises(FailedError, match="already exists"):
        require_evidence(lab)
    assert pve.inventory() == before


def test_it_goes_with_the_stack(lab, pve, template):
    before = pve.inventory()
    require_evidence(lab)
    lab.step(steps.StackOwnership, owner=Identity(lab.files).owner).remove({})
    assert pve.inventory() == before
