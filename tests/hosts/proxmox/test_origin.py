"""The owner's clone of a stack's VM has the same tags. agentvm never changes it, and is not blocked by it."""

import pytest

from agentvm.errors import FailedError, InputError
from agentvm.hosts import Power
from agentvm.hosts.proxmox import preflight, removal
from tests.hosts.proxmox.helpers import STOCK, bake_image, recipe
from tests.support.pve.project import BUILDER, GUEST, LINKS, TEMPLATE

COPY = 150


@pytest.fixture(autouse=True)
def _stock(pve):
    pve.plant_file(STOCK)


def clone(pve, source, newid=COPY, **options):
    pve.client().nodes(pve.node).qemu(source).clone.post(newid=newid, **({"full": 1} | options))
    return pve.vm(newid)


def plant_template(lab):
    node = lab.deployment().host.node
    tags = f"{node.tag};template;unused;recipe-{recipe(lab).digest}"
    lab.pve.plant_vm(TEMPLATE, "agentvm-template", template=1, tags=tags, description=node.origin_note(TEMPLATE))


SOURCES = {
    "guest": (GUEST, lambda lab: lab.plant_guest()),
    "guest that never ran": (GUEST, lambda lab: lab.plant_guest("unused")),
    "template": (TEMPLATE, plant_template),
    "image": (BUILDER, bake_image),
}


@pytest.fixture(params=[(source, noted) for source in SOURCES for noted in ("noted", "first release")], ids=" ".join)
def original(request, lab, pve):
    vmid, make = SOURCES[request.param[0]]
    make(lab)
    if request.param[1] != "noted":
        pve.vm(vmid).config.pop("description", None)
    return pve.vm(vmid)


def test_a_copy_is_left_alone_and_in_nobodys_way(lab, pve, original):
    host, stack = lab.deployment().host, lab.deployment().stack
    clone(pve, original.vmid, name=original.config["name"])
    clone(pve, original.vmid, COPY + 1)
    pve.client().nodes(pve.node).qemu(COPY + 1).template.post()
    host.witness.remove()
    assert [vm.id for vm in host.node.own_vms()] == [original.vmid]

    removal.destroy(host.node.vm(original.vmid))
    before = pve.inventory()
    assert host.installation.machines_in_use() == []
    assert host.images.find(recipe(lab)) is None
    assert host.installation.remove_remaining(stack) == []
    assert pve.inventory()["vms"] == before["vms"]


def test_a_copy_at_an_id_that_the_stack_then_declares_is_refused(lab, pve, original):
    clone(pve, original.vmid)
    lab.guests["second"] = {"id": COPY, "address": "192.0.2.211"}
    deployment = lab.deployment()
    with pytest.raises(InputError, match=f"guests.second.id: the id {COPY} is taken by a copy"):
        preflight.check(deployment.host.node, deployment.stack)
    assert deployment.host.vm(lab.machine("second")).power() is Power.ABSENT


def test_a_backup_that_was_restored_under_another_id_is_a_copy_too(lab, pve):
    lab.plant_guest()
    clone(pve, GUEST, name="agent").config["net0"] = pve.vm(GUEST).config["net0"]
    assert lab.deployment().host.installation.machines_in_use() == [f"VM {GUEST}"]


def test_a_seed_that_a_copy_has_in_its_drive_is_no_leftover(lab, pve):
    host = lab.deployment().host
    pve.plant_file(seed := f"local:iso/{host.node.tag}-agent-0123456789ab.iso")
    (vm := lab.plant_guest("unused")).configure(scsi1=f"{seed},media=cdrom")
    clone(pve, vm.id)
    assert host.installation.clear_leftovers(lab.deployment().stack, []) == [f"VM {GUEST}"]


def test_a_copy_on_the_guests_link_is_a_fault_only_while_it_runs(lab, pve):
    lab.isolate().plant_guest(name="gateway")
    lab.plant_guest()
    pve.planted.append(clone(pve, GUEST))
    assert lab.faults() == []
    pve.client().nodes(pve.node).qemu(COPY).status.start.post()
    assert lab.faults() == [f"VM {COPY} is on {LINKS}, and is not this stack's"]


def test_a_linked_clone_that_needs_our_disk_is_named(lab, pve):
    pve.storages["local-lvm"] |= {"type": "dir"}
    bake_image(lab)
    clone(pve, BUILDER, full=0)
    with pytest.raises(FailedError, match=f"VM {BUILDER} was not deleted: VM {COPY} is a linked clone of it"):
        lab.deployment().host.images.prune(lab.deployment().stack)
