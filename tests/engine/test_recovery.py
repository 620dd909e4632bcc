"""Recovering from a rename or a lost state. tests/faults covers the same with running machines."""

import shutil

import pytest

from tests.engine.checkpoints import urns_in

pytestmark = pytest.mark.system


@pytest.mark.parametrize("is_recorded", [True, False])
def test_a_renamed_project_is_refused_until_rebind(released, is_recorded):
    urns = urns_in(released.own_backend)
    if is_recorded:
        released.run("env")
    released.edit("Pulumi.yaml", "name: agentvm", "name: homelab")

    refusal = released.refusal("down", "--force")

    assert "made in the project 'agentvm', and Pulumi.yaml now names it 'homelab'" in refusal
    released.repair(refusal)
    renamed = [urn.replace("::agentvm::", "::homelab::").replace("::agentvm-lab", "::homelab-lab") for urn in urns]
    assert urns_in(released.own_backend, "homelab/lab") == renamed
    assert urns_in(released.own_backend) == []
    assert "nothing was changed" in released.repair(refusal)


@pytest.mark.parametrize(
    "rename", ['eval "$(agentvm env)"; pulumi stack rename work', "mv stacks/Pulumi.lab.yaml stacks/Pulumi.work.yaml"]
)
def test_a_renamed_stack_is_refused_until_rebind(released, rename):
    urns = urns_in(released.own_backend)
    assert released.shell(rename).returncode == 0

    for command in (["status"], ["down", "--force"], ["stop"], ["rebind"]):
        refusal = released.refusal(*command)
        assert "lab was made on this computer and has lost its file" in refusal

    released.repair(refusal)
    assert "stopped" in released.run("stop", "--force") + released.cli("status").out
    assert urns_in(released.own_backend) == urns
    assert urns_in(released.own_backend, "agentvm/work") == []


@pytest.mark.parametrize(
    "loss", [shutil.rmtree, lambda state: (state / ".pulumi/stacks/agentvm/lab.json").write_text("")]
)
def test_a_state_that_has_gone_is_put_back(released, loss):
    urns = urns_in(released.own_backend)
    released.run("env")
    loss(released.own_backend)

    assert "agentvm rebind" in released.shell('eval "$(agentvm env)"; pulumi destroy --yes').stderr.splitlines()[-1]
    assert "agentvm rebind" in released.cli("doctor", "--json").out
    released.repair(released.refusal("down", "--force"))

    assert urns_in(released.own_backend) == urns


def test_a_lost_state_with_no_backup_gets_manual_cleanup_instructions(released):
    shutil.rmtree(released.own_backend)
    refusal = released.refusal("down", "--force")
    assert "has no copy" in released.refusal("rebind")

    assert released.shell(refusal.split("`")[-2]).returncode == 0

    released.run("down")


def test_another_kind_of_host_does_not_make_the_guests_absent(released):
    proxmox = """config:
      agentvm:host: {kind: proxmox, endpoint: "https://127.0.0.1:1", node: pve}
      agentvm:network: {topology: lan, subnet: 192.0.2.0/24, router: 192.0.2.1, workstations: [192.0.2.2]}
      agentvm:template: {id: 9000, address: 192.0.2.3}
    """
    released.files.file.write_text(proxmox)
    assert "has machines on a local host" in released.refusal("status")
