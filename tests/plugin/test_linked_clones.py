"""Linked clones and their templates' generations, with the real engine and plugin."""

import pytest

from agentvm.hosts.proxmox import removal, templates
from agentvm.hosts.proxmox.hardware import volume_of
from tests.formats import samples
from tests.plugin.helpers import uuid
from tests.support.pve import tokens
from tests.support.pve.project import BUILDER, GUEST, TEMPLATE

pytestmark = pytest.mark.plugin

on_zfs = pytest.mark.parametrize("pve", [{"zfs": True}], indirect=True)

OTHER, THEIRS = GUEST + 1, 150


def template_ids(project):
    return [vm.id for vm in templates.find_all(project.deployment().host.node)]


def disk(pve, vmid=GUEST):
    return volume_of(pve.vm(vmid).config["scsi0"])


def change_template(project, *packages):
    project.template["packages"] = list(packages)
    project.save()


@on_zfs
def test_plain_pulumi_keeps_an_old_template_until_its_last_guest_goes(project, pve, monkeypatch):
    tokens.confine(project, monkeypatch)
    project.guests["other"] = {"id": OTHER, "address": "192.0.2.211"}
    project.save()
    project.up()
    assert disk(pve) == f"local-zfs:base-{TEMPLATE}-disk-0/vm-{GUEST}-disk-0"
    taken, second = templates.spare_ids(project.deployment().host.node)[:2]
    pve.plant_vm(taken)
    first, theirs = uuid(pve), pve.inventory()["vms"][taken]

    change_template(project, "jq")
    project.up()
    assert template_ids(project) == [TEMPLATE, second]
    assert uuid(pve) == first
    assert {(kind, name) for _, kind, name in project.planned() if kind == "VmLegacy" or name == "template"} == set()

    project.up("--replace", project.urn("VmLegacy", "agent"))
    assert disk(pve) == f"local-zfs:base-{second}-disk-0/vm-{GUEST}-disk-0"
    assert template_ids(project) == [TEMPLATE, second]

    del project.guests["other"]
    project.save()
    project.up()
    assert template_ids(project) == [second]

    change_template(project, "jq", "tree")
    project.up()
    assert template_ids(project) == [TEMPLATE, second]
    assert project.faults() == []

    project.destroy()
    left = pve.inventory()
    assert sorted(left["vms"]) == [BUILDER, taken]
    assert left["vms"][taken] == theirs
    assert sorted(left["volumes"][pve.node]) == [f"local-zfs:base-{BUILDER}-disk-0", f"local-zfs:vm-{taken}-disk-0"]
    assert [request for request in pve.log if request.status == 403] == []


@on_zfs
def test_an_interrupted_change_of_template_is_finished_by_rebuild(cli, project, pve):
    project.up()
    pve.client().nodes(pve.node).qemu(TEMPLATE).clone.post(newid=THEIRS, full=0)
    spare = templates.spare_ids(project.deployment().host.node)[0]
    change_template(project, "jq")
    # The first VM to be created is the builder. Pulumi is killed before it learns that the second one exists.
    pve.at_write(2, project.kill, after=True, method="POST", path="/qemu$")
    project.up(succeeds=False)
    assert template_ids(project) == [TEMPLATE, spare]

    result = cli("rebuild", "agent")
    assert result.status == 0, result.out + result.err
    assert disk(pve) == f"local-zfs:base-{spare}-disk-0/vm-{GUEST}-disk-0"
    assert template_ids(project) == [TEMPLATE, spare], "the owner's clone still needs the old one"

    assert f"VM {THEIRS} is a linked clone of it" in project.destroy(succeeds=False)
    pve.client().nodes(pve.node).qemu(THEIRS).delete()
    project.destroy()
    assert list(pve.inventory()["vms"]) == [BUILDER]


def test_rebuild_first_repairs_what_the_guest_rests_on(cli, project, pve):
    project.up()
    removal.destroy(project.deployment().host.node.vm(TEMPLATE))
    first = uuid(pve)

    result = cli("rebuild", "agent")
    assert result.status == 0, result.out + result.err
    assert template_ids(project) == [TEMPLATE]
    assert uuid(pve) != first
    assert project.faults() == []


def test_an_upgrade_keeps_a_full_clone_until_it_is_rebuilt(cli, project, pve, monkeypatch):
    samples.restore_proxmox("proxmox-lan", project, monkeypatch)
    pve.storages["local-lvm"]["type"] = "zfspool"
    project.engine.select()
    first = uuid(pve)
    project.up()
    assert uuid(pve) == first
    (template,) = template_ids(project)

    result = cli("rebuild", "agent", "--force")
    assert result.status == 0, result.out + result.err
    assert disk(pve) == f"local-lvm:base-{template}-disk-0/vm-{GUEST}-disk-0"
