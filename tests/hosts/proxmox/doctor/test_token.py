"""`doctor` leads the owner from a wide token to a narrow one, which can tag a VM only after creating it."""

import pytest

from agentvm import steps
from agentvm.hosts.proxmox.access import pool, privileges
from agentvm.hosts.proxmox.doctor.token import excess_privileges
from agentvm.hosts.proxmox.witness import witness_id
from agentvm.steps.step import Drift
from tests.support.pve import tokens
from tests.support.pve.project import BUILDER, GATEWAY, GUEST, TEMPLATE


@pytest.fixture
def old_stack(lab, pve, monkeypatch):
    """Return a stack that is up with the token of release 9e26ed3, on a node that has another VM."""
    tokens.widen(lab.isolate(), monkeypatch)
    pve.plant_vm(100)
    lab.plant_guest(name="gateway")
    lab.plant_guest()
    return lab


def findings(lab):
    deployment = lab.deployment()
    return deployment.host.diagnose(deployment.stack)


def finding_named(lab, name="token"):
    return next(finding for finding in findings(lab) if finding.name == name)


def follow_first_advice(lab, monkeypatch):
    tokens.follow(lab.pve, finding_named(lab).fix, monkeypatch)
    lab.host["files"] = privileges.STORAGE


def test_a_wide_token_goes_on_working_with_no_pool(old_stack):
    assert [finding for finding in findings(old_stack) if finding.result == "problem"] == []
    assert pool.usable_name(old_stack.deployment().host.api) is None
    assert (
        "Sys.Modify on /, VM.Allocate on /vms, Datastore.Allocate on /storage/local" in finding_named(old_stack).detail
    )


def test_the_steps_end_at_the_main_token(old_stack, pve, monkeypatch):
    earlier_events = len(pve.power_events)
    tokens.follow(pve, finding_named(old_stack).fix, monkeypatch)
    assert finding_named(old_stack).fix.startswith("set host.files to agentvm")

    old_stack.host["files"] = privileges.STORAGE
    assert finding_named(old_stack).fix.startswith("run `agentvm up`")
    step = old_stack.step(steps.PoolMembers)
    assert isinstance(step.inspect({}), Drift)
    step.apply(None)
    assert step.inspect({}) is None
    assert pve.pools["agentvm"] == {GATEWAY, GUEST, witness_id(old_stack.deployment().host.node)}

    for line in finding_named(old_stack).fix.splitlines()[1:]:
        pve.pveum(line)
        assert pool.usable_name(old_stack.deployment().host.api) == "agentvm", line
    assert finding_named(old_stack).result == "ok"
    assert [finding for finding in findings(old_stack) if finding.result == "problem"] == []
    assert set(pve.privileges(privileges.USER, "/vms/100")) == {"VM.Audit", "SDN.Audit"}
    assert len(pve.power_events) == earlier_events


def test_the_token_is_not_narrowed_while_the_cloud_image_is_on_the_old_storage(old_stack, pve, monkeypatch):
    follow_first_advice(old_stack, monkeypatch)
    old_stack.step(steps.PoolMembers).apply(None)
    pve.plant_file(f"local:import/{old_stack.deployment().host.node.tag}-stock-0123.qcow2")

    assert "the cloud image is not on agentvm yet" in finding_named(old_stack).fix


def test_a_vm_in_the_owners_own_pool_is_left_there(old_stack, pve, monkeypatch):
    pve.pveum(["pveum pool add mine", f"pveum pool modify mine --vms {GUEST}"])
    follow_first_advice(old_stack, monkeypatch)

    old_stack.step(steps.PoolMembers).apply(None)

    assert pve.pools["mine"] == {GUEST}
    assert GATEWAY in pve.pools["agentvm"]
    assert f"pveum pool modify agentvm --vms {GUEST} --allow-move 1" in finding_named(old_stack).fix


def test_another_stack_that_would_be_shut_out_is_named(old_stack, pve, monkeypatch):
    pve.plant_vm(300, tags="agentvm-0000000000;guest")
    follow_first_advice(old_stack, monkeypatch)
    old_stack.step(steps.PoolMembers).apply(None)

    assert "first bring the stacks of VM 300 this far" in finding_named(old_stack).fix.splitlines()[0]


@pytest.mark.parametrize("options", [{"user-tag-access": {"user-allow": "none"}}, {"registered-tags": ["guest"]}])
def test_the_token_is_not_narrowed_where_it_could_then_not_tag(old_stack, pve, monkeypatch, options):
    pve.datacenter_options |= options
    follow_first_advice(old_stack, monkeypatch)
    old_stack.step(steps.PoolMembers).apply(None)

    assert finding_named(old_stack).fix.startswith("a narrower token could not tag its VMs")


def test_reserved_tags_are_a_problem_for_the_main_token(lab, pve, monkeypatch):
    tokens.confine(lab, monkeypatch)
    pve.datacenter_options["user-tag-access"] = {"user-allow": "list"}

    assert finding_named(lab, "tags").result == "problem"


def test_a_right_that_was_granted_by_hand_is_named(lab, pve, monkeypatch):
    tokens.confine(lab, monkeypatch)
    assert excess_privileges(tokens.client(pve)) == {}

    pve.pveum("pveum acl modify /vms/100 --users agentvm@pve --roles PVETemplateUser")

    assert "VM.Clone on /vms/100" in finding_named(lab).detail


def test_a_new_token_for_an_old_stack_is_told_which_vms_to_pool(lab, pve, monkeypatch):
    lab.plant_guest()
    pve.plant_vm(TEMPLATE)
    tokens.confine(lab, monkeypatch)
    pve.pveum(f"pveum pool modify agentvm --vms {GUEST} --delete 1")

    finding = finding_named(lab)

    assert finding.result == "problem"
    assert f"--vms {GUEST} --allow-move 1`" in finding.fix


def test_down_all_lists_the_seeds_that_the_narrowed_token_cannot_delete(lab, pve, monkeypatch):
    deployment = tokens.confine(lab, monkeypatch).deployment()
    pve.plant_file(seed := f"local:iso/{deployment.host.node.tag}-agent-0123.iso")
    pve.plant_file("local:iso/theirs.iso")

    assert deployment.host.installation.remove_remaining(deployment.stack) == []
    assert deployment.host.installation.manual_steps()[0].commands == (f"pvesm free {seed}",)


def test_the_manual_steps_remove_the_tokens(lab, pve, monkeypatch):
    roles, accounts, storages, pools = set(pve.roles), set(pve.accounts), set(pve.storages), dict(pve.pools)
    host = tokens.confine(lab, monkeypatch).deployment().host

    pve.pveum(next(each.commands for each in host.installation.manual_steps() if each.what.startswith("The token")))

    assert set(pve.roles) == roles
    assert set(pve.accounts) == accounts
    assert set(pve.storages) == storages
    assert pve.pools == pools


class TestUntaggedVm:
    @pytest.fixture
    def host(self, lab, monkeypatch):
        return tokens.confine(lab, monkeypatch).deployment().host

    def make(self, host, vmid, role, name, *, promised_to=None):
        promise = host.node.description_for_new_vm(promised_to or vmid, [host.node.tag, role, "unused"])
        settings = {"name": name, "description": promise, "template": role == "template"}
        host.api.post(
            f"{host.node.path}/qemu", vmid=vmid, pool=pool.usable_name(host.api), scsi0="local-lvm:8", **settings
        )

    @pytest.mark.parametrize(
        ("vmid", "role", "name"), [(TEMPLATE, "template", "agentvm-template"), (BUILDER, "builder", "agentvm-image")]
    )
    def test_one_that_a_killed_run_left_is_cleared(self, lab, pve, host, vmid, role, name):
        self.make(host, vmid, role, name)

        assert finding_named(lab, "ids").result == "ok"
        assert host.installation.clear_leftovers(lab.deployment().stack, []) == [f"VM {vmid}"]

    def test_the_templates_step_tags_it(self, lab, pve, host):
        self.make(host, TEMPLATE, "template", "agentvm-template")

        lab.step(steps.VmInstance, vm=str(TEMPLATE), key="template.id", disk="8GiB").apply(None)

        assert pve.vm(TEMPLATE).config["tags"] == f"{host.node.tag};template;unused"
        assert "will tag" not in pve.vm(TEMPLATE).config.get("description", "")

    def test_a_copy_of_one_is_not_ours(self, lab, pve, host):
        self.make(host, BUILDER, "builder", "agentvm-image", promised_to=TEMPLATE)

        assert host.installation.clear_leftovers(lab.deployment().stack, []) == []
        assert finding_named(lab, "ids").result == "problem"
