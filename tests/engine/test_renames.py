"""A stack whose names have changed, or whose state has gone. tests/faults/test_as_found.py has machines that run."""

import shutil

import pytest

from tests.engine.conftest import urns_in

pytestmark = pytest.mark.system


@pytest.mark.parametrize("is_recorded", [True, False])
def test_a_renamed_project(old, is_recorded):
    urns = urns_in(old.own_backend)
    if is_recorded:
        old.run("env")
    old.edit("Pulumi.yaml", "name: agentvm", "name: homelab")

    refusal = old.refusal("down", "--force")

    assert "made in the project 'agentvm', and Pulumi.yaml now names it 'homelab'" in refusal
    old.repair(refusal)
    renamed = [urn.replace("::agentvm::", "::homelab::").replace("::agentvm-lab", "::homelab-lab") for urn in urns]
    assert urns_in(old.own_backend, "homelab/lab") == renamed
    assert urns_in(old.own_backend) == []
    assert "nothing was changed" in old.repair(refusal)


@pytest.mark.parametrize(
    "rename", ['eval "$(agentvm env)"; pulumi stack rename work', "mv stacks/Pulumi.lab.yaml stacks/Pulumi.work.yaml"]
)
def test_a_renamed_stack(old, rename):
    urns = urns_in(old.own_backend)
    assert old.shell(rename).returncode == 0

    for command in (["status"], ["down", "--force"], ["stop"], ["rebind"]):
        refusal = old.refusal(*command)
        assert "lab was made on this computer and has lost its file" in refusal

    old.repair(refusal)
    assert "stopped" in old.run("stop", "--force") + old.cli("status").out
    assert urns_in(old.own_backend) == urns
    assert urns_in(old.own_backend, "agentvm/work") == []


@pytest.mark.parametrize(
    "loss", [shutil.rmtree, lambda state: (state / ".pulumi/stacks/agentvm/lab.json").write_text("")]
)
def test_a_state_that_has_gone_is_put_back(old, loss):
    urns = urns_in(old.own_backend)
    old.run("env")
    loss(old.own_backend)

    assert "agentvm rebind" in old.shell('eval "$(agentvm env)"; pulumi destroy --yes').stderr.splitlines()[-1]
    assert "agentvm rebind" in old.cli("doctor", "--json").out
    old.repair(old.refusal("down", "--force"))

    assert urns_in(old.own_backend) == urns


def test_with_no_copy_of_the_state_the_way_out_is_by_hand(old):
    shutil.rmtree(old.own_backend)
    refusal = old.refusal("down", "--force")
    assert "has no copy" in old.refusal("rebind")

    assert old.shell(refusal.split("`")[-2]).returncode == 0

    old.run("down")


def test_another_kind_of_host_does_not_make_the_guests_absent(old):
    proxmox = """config:
      agentvm:host: {kind: proxmox, endpoint: "https://127.0.0.1:1", node: pve}
      agentvm:network: {topology: lan, subnet: 192.0.2.0/24, router: 192.0.2.1, workstations: [192.0.2.2]}
      agentvm:template: {id: 9000, address: 192.0.2.3}
    """
    old.files.file.write_text(proxmox)
    assert "has machines on a local host" in old.refusal("status")
