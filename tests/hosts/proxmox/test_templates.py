"""Which VMID a template gets, and when an old one is deleted."""

import pytest

from agentvm import readings, steps
from agentvm.errors import FailedError, InputError
from agentvm.hosts.proxmox import preflight, removal, storages, templates
from agentvm.hosts.proxmox.origin import TEMPLATE_NAME
from agentvm.steps import deleting
from tests.hosts.proxmox.helpers import recipe
from tests.support.pve.project import GUEST, TEMPLATE

on_zfs = pytest.mark.parametrize("pve", [{"zfs": True}], indirect=True)

THEIRS = 150


@pytest.fixture
def node(lab):
    return lab.deployment().host.node


def link(pve, vmid=GUEST):
    pve.client().nodes(pve.node).qemu(TEMPLATE).clone.post(newid=vmid, full=0)


def template_step(lab, vmid=TEMPLATE):
    return lab.step(steps.VmInstance, vm=str(vmid), key="template.id", disk="8GiB", purges=False, retained=True)


def plant_untagged(node, vmid):
    """Create a template as the plugin does, with its tags still in its description."""
    description = node.description_for_new_vm(vmid, [node.tag, "template", "unused", "recipe-0b"])
    settings = {"name": TEMPLATE_NAME, "description": description, "scsi0": f"{node.spec.disks}:8", "template": 1}
    node.api.post(f"{node.path}/qemu", vmid=vmid, **settings)


@pytest.mark.parametrize(
    ("kind", "links", "is_needed"),
    [
        *((kind, True, False) for kind in ("lvmthin", "btrfs")),
        *((kind, True, True) for kind in ("zfspool", "zfs", "rbd", "dir", "nfs", "cifs")),
        *((kind, False, False) for kind in ("lvm", "iscsi", "somebodys-plugin")),
    ],
)
def test_what_each_storage_can_do(kind, links, is_needed):
    assert storages.has_linked_clones({"type": kind}) == links
    assert storages.clones_need_template({"type": kind}) == is_needed


@pytest.mark.parametrize("kind", ["zfspool", "rbd", "dir"])
def test_an_old_template_goes_with_its_last_clone(lab, pve, node, kind):
    pve.storages["local-lvm"]["type"] = kind
    outputs = {"uuid": lab.plant_template().uuid()}
    link(pve)
    link(pve, GUEST + 1)
    template_step(lab).remove(outputs)
    for vmid in (GUEST, GUEST + 1):
        assert pve.vm(TEMPLATE)
        removal.destroy(node.vm(vmid))
        lab.deployment().host.plugin.finish_deletions()
    assert pve.inventory()["vms"] == {}
    assert pve.inventory()["volumes"][pve.node] == {}


@on_zfs
def test_the_template_in_service_stays_without_a_clone_and_an_old_one_does_not(lab, pve):
    outputs = {"uuid": lab.plant_template().uuid()}
    lab.deployment().host.plugin.finish_deletions()
    assert pve.vm(TEMPLATE)
    template_step(lab).remove(outputs)
    assert pve.vm(TEMPLATE) is None


def test_on_lvm_thin_a_new_template_takes_the_id_of_the_old_one(lab, pve, node):
    template = lab.plant_template()
    link(pve)
    assert templates.id_for_new(node, lab.deployment().stack) == TEMPLATE
    removal.destroy(template)
    assert list(pve.inventory()["volumes"][pve.node]) == [f"local-lvm:vm-{GUEST}-disk-0"]


@on_zfs
def test_a_new_template_takes_no_id_that_is_in_use_or_declared(lab, pve, node):
    assert templates.id_for_new(node, lab.deployment().stack) == TEMPLATE
    lab.plant_template()
    theirs, declared, ours, free = templates.spare_ids(node)[:4]
    pve.plant_vm(theirs)
    lab.guests["agent"]["id"] = declared
    plant_untagged(node, ours)
    assert templates.id_for_new(node, lab.deployment().stack) == free


@on_zfs
def test_without_a_free_id_the_error_says_what_to_do(lab, pve, node, monkeypatch):
    monkeypatch.setattr(templates, "_SPARE_IDS_PER_STACK", 1)
    lab.plant_template()
    pve.plant_vm(templates.spare_ids(node)[0])
    with pytest.raises(InputError, match="are all taken"):
        templates.id_for_new(node, lab.deployment().stack)


def test_a_guest_cannot_have_the_id_of_an_old_template(lab, node):
    templates.retire(lab.plant_template())
    preflight.check(node, lab.deployment().stack)
    lab.template["id"], lab.guests["agent"]["id"] = TEMPLATE + 100, TEMPLATE
    with pytest.raises(InputError, match=f"guests.agent.id: VM {TEMPLATE} is an old template"):
        preflight.check(node, lab.deployment().stack)


def test_an_old_template_that_is_being_backed_up_is_left_for_later(lab, pve, node):
    templates.retire(lab.plant_template())
    pve.begin_backup(TEMPLATE)
    assert templates.remove_unneeded(node) == []
    pve.end_backup(TEMPLATE)
    assert templates.remove_unneeded(node) == [TEMPLATE]


@on_zfs
def test_an_old_template_is_not_used_again_for_its_recipe(lab, node):
    deployment, digest = lab.deployment(), recipe(lab).digest
    (template := lab.plant_template()).retag([node.tag, "template", "unused", f"recipe-{digest}"])
    assert templates.find_current(node, deployment.stack, digest).id == TEMPLATE
    assert deployment.host.images.find(recipe(lab))
    templates.retire(template)
    assert templates.find_current(node, deployment.stack, digest) is None
    assert deployment.host.images.find(recipe(lab)) is None


@on_zfs
def test_a_new_template_retires_one_that_an_interrupted_run_left_in_service(lab, pve, node):
    lab.plant_template()
    link(pve)
    plant_untagged(node, spare := templates.spare_ids(node)[0])
    template_step(lab, spare).apply(None)
    assert [vm.id for vm in templates.in_service(node)] == [spare]
    assert pve.vm(TEMPLATE)


@on_zfs
def test_a_template_that_the_state_lacks_is_kept_only_for_its_clones(lab, pve, node):
    deployment = lab.deployment()
    lab.plant_template()
    link(pve, THEIRS)
    plant_untagged(node, spare := templates.spare_ids(node)[0])
    assert deployment.host.installation.clear_leftovers(deployment.stack, []) == [f"VM {spare}"]
    with pytest.raises(FailedError, match=f"VM {THEIRS} is a linked clone of it"):
        deployment.host.installation.remove_remaining(deployment.stack)
    pve.client().nodes(pve.node).qemu(THEIRS).delete()
    assert deployment.host.installation.remove_remaining(deployment.stack) == [f"VM {TEMPLATE}"]


@on_zfs
def test_the_owners_copy_of_an_old_template_is_never_deleted(lab, pve, node):
    templates.retire(lab.plant_template())
    pve.client().nodes(pve.node).qemu(TEMPLATE).clone.post(newid=THEIRS, full=1, name=TEMPLATE_NAME)
    pve.client().nodes(pve.node).qemu(THEIRS).template.post()
    assert templates.remove_unneeded(node) == [TEMPLATE]
    assert templates.remove_all(node) == []


def test_a_template_without_our_note_may_be_a_copy_and_is_left_alone(lab, pve, node):
    pve.plant_vm(THEIRS, TEMPLATE_NAME, template=1, tags=f"{node.tag};template;unused")
    templates.put_in_service(node, lab.plant_template())
    assert templates.remove_all(node) == [TEMPLATE]


@on_zfs
def test_an_old_template_that_cannot_be_deleted_is_only_a_warning(lab, pve, node, capsys):
    templates.retire(template := lab.plant_template())
    template.configure(protection=1)
    assert templates.remove_unneeded(node) == []
    assert f"qm set {TEMPLATE} --protection 0" in capsys.readouterr().err


@on_zfs
@pytest.mark.parametrize(("is_destroy", "left"), [(True, []), (False, [TEMPLATE])])
def test_a_destroy_ends_by_deleting_a_template_that_never_got_its_step(lab, pve, monkeypatch, is_destroy, left):
    monkeypatch.setattr(deleting.PROGRAM_RAN, "is_set", lambda: not is_destroy)
    lab.plant_template()
    lab.step(steps.DatacenterFirewall).remove({})
    assert list(pve.inventory()["vms"]) == left


@on_zfs
def test_doctor_says_what_keeps_an_old_template(lab, pve):
    templates.retire(lab.plant_template())
    link(pve, THEIRS)
    deployment = lab.deployment()
    (found,) = [each for each in deployment.host.diagnose(deployment.stack) if "old template" in each.detail]
    assert found.result == "ok"
    assert f"up to 8GiB until its linked clones, such as VM {THEIRS}," in found.detail


def test_a_shared_reading_does_not_outlast_a_change(lab):
    vm = lab.plant_template()
    with readings.shared():
        assert not templates.is_retired(vm)
        templates.retire(vm)
        assert templates.is_retired(vm)
