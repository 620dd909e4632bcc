"""What the program declares for a token that is confined to the pool."""

import pytest

from agentvm.errors import InputError
from agentvm.hosts.proxmox.access import setup_token
from tests.components.recorder import declare
from tests.support.pve import tokens
from tests.support.pve.project import GUEST, TEMPLATE


def test_vms_are_made_in_the_pool_and_the_template_without_tags(lab, monkeypatch):
    declared = declare(tokens.confine(lab, monkeypatch))
    template, guest = declared["VmLegacy template"], declared["VmLegacy agent"]

    assert template.inputs["poolId"] == guest.inputs["poolId"] == "agentvm"
    assert "tags" not in template.inputs
    assert list(template.request.replaceOnChanges) == ["description"]
    assert "PoolMembers pool" in template.after
    assert not declared["FileLegacy agent"].request.retainOnDelete


def test_only_another_recipe_replaces_the_template(lab, pve):
    promised = declare(lab)["VmLegacy template"].inputs["description"].rpartition(" ")[2]
    template = lab.plant_template()
    assert "description" not in declare(lab)["VmLegacy template"].request.ignoreChanges

    pve.vm(TEMPLATE).config["tags"] = promised

    assert template.tags() == set(promised.split(";"))
    assert "description" in declare(lab)["VmLegacy template"].request.ignoreChanges


def test_a_seed_on_the_old_storage_is_left_when_its_guest_goes(lab, pve, monkeypatch):
    lab.plant_guest()
    pve.vm(GUEST).config["scsi1"] = "local:iso/seed.iso,media=cdrom"
    assert not declare(lab)["FileLegacy agent"].request.retainOnDelete

    assert declare(tokens.confine(lab, monkeypatch))["FileLegacy agent"].request.retainOnDelete


def test_up_is_refused_without_a_setup_token(lab, monkeypatch):
    tokens.confine(lab, monkeypatch)
    monkeypatch.delenv(setup_token.VARIABLE)

    with pytest.raises(InputError, match=r"turning the datacenter firewall on takes Sys\.Modify"):
        declare(lab)


def test_up_is_refused_where_the_token_may_not_use_the_stacks_bridge(lab, monkeypatch):
    tokens.confine(lab.isolate(), monkeypatch).network["gateway_bridge"] = "vmbr7"

    with pytest.raises(InputError, match="acl modify /sdn/zones/localnetwork/vmbr7 "):
        declare(lab)
