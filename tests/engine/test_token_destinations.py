"""A token is sent only to the endpoint and CA that it was given for. `other_node` logs every request that it gets."""

import shutil

import pytest

from agentvm.hosts.proxmox.access import setup_token
from agentvm.hosts.proxmox.trust import ca, tls
from agentvm.project import computers
from tests.formats import samples
from tests.support.pve import tokens
from tests.support.pve.project import ProxmoxProject
from tests.support.pve.server import serve


@pytest.fixture
def other_node(pve, tmp_path):
    with serve() as cluster:
        yield cluster


def pull_commit_naming(project, node):
    """Change the project as pulling a commit would, so that it names another node and that node's CA."""
    project.host["endpoint"] = node.endpoint
    project.save()
    shutil.copy(node.ca_file, tls.pinned_ca(project.files))


@pytest.mark.parametrize("kept", [False, True], ids=["variable", "kept"])
def test_a_pull_that_names_another_node_gets_no_token(cli, lab, pve, other_node, monkeypatch, kept):
    lab.plant_guest()
    computers.admit(lab.files, lab.files.load())
    if kept:
        lab.files.token_file.write_text(f"{pve.token}\n")
        monkeypatch.delenv("PROXMOX_VE_API_TOKEN")
    pull_commit_naming(lab, other_node)

    for command in (["status"], ["doctor"], ["down", "--force"], ["env", "--json"], ["join"], ["trust"]):
        ended = cli(*command)
        assert ended.status > 0
        assert pve.endpoint in ended.out + ended.err, command
    assert other_node.log == []


@pytest.mark.system
@pytest.mark.parametrize("sample", ["proxmox-isolated", "proxmox-lan"], ids=["in the stack's file", "variable"])
def test_an_older_stack_is_bound_to_the_node_in_its_state(cli, lab, pve, other_node, monkeypatch, sample):
    samples.restore_proxmox(sample, lab, monkeypatch)
    pull_commit_naming(lab, other_node)
    assert f"bound to {pve.endpoint}" in cli("status").err
    assert other_node.log == []


def test_an_older_stack_is_bound_to_the_ca_that_pulumi_last_had(cli, lab, pve, other_node, monkeypatch):
    samples.restore_proxmox("proxmox-lan", lab, monkeypatch)
    lab.files.private("ca-bundle.pem").write_bytes(tls.bundle(other_node.ca_file))
    assert ca.fingerprint(ca.read(other_node.ca_file)) in cli("status").err
    assert pve.log == []


def test_a_second_ca_in_the_pin_is_a_change_and_trust_drops_it(cli, lab, pve, other_node):
    lab.plant_guest()
    pin = tls.pinned_ca(lab.files)
    pin.write_bytes(pin.read_bytes() + other_node.ca_file.read_bytes())
    assert cli("status").status == 2
    assert cli("trust").status == 2

    assert cli("trust", ca.fingerprint(ca.server_certificate(pve.endpoint))).status == 0

    assert pin.read_bytes() == pve.ca_file.read_bytes()
    assert cli("status").status == 0


@pytest.mark.parametrize("pve", [{"names": ("127.0.0.1", "localhost")}], indirect=True)
def test_a_node_whose_address_has_changed_takes_one_command(cli, lab, pve):
    lab.plant_guest()
    lab.host["endpoint"] = pve.endpoint.replace("127.0.0.1", "localhost")
    lab.save()
    assert "`agentvm trust --stack lab`" in cli("status").err

    assert lab.host["endpoint"] in cli("trust", "--stack", "lab").out

    assert cli("status").status == 0


def test_trust_does_not_leave_the_machines_on_a_cluster_that_still_answers(cli, lab, pve, other_node, monkeypatch):
    samples.restore_proxmox("proxmox-lan", lab, monkeypatch)
    lab.files.private("ca-bundle.pem").write_bytes(tls.bundle(pve.ca_file))
    pull_commit_naming(lab, other_node)
    monkeypatch.setenv("PROXMOX_VE_API_TOKEN", other_node.token)

    assert "shows none of its VMs" in cli("trust", ca.fingerprint(ca.server_certificate(other_node.endpoint))).err

    assert f"bound to {pve.endpoint}" in cli("status").err


def test_an_exported_token_stays_out_of_another_project(cli, lab, pve, other_node, tmp_path, monkeypatch):
    assert cli("status").status == 0
    monkeypatch.setenv("AGENTVM_PROJECT", str(ProxmoxProject(tmp_path / "second", other_node).root))
    assert f"it is for {pve.endpoint}" in cli("status").err
    monkeypatch.delenv("AGENTVM_PROJECT")

    named = ["--endpoint", other_node.endpoint, "--ca-file", other_node.ca_file]
    assert f"it is for {pve.endpoint}" in cli("init", tmp_path / "third", *named).err
    assert f"it is for {pve.endpoint}" in cli("firewall", "audit", *named).err
    assert other_node.log == []


def test_the_setup_token_stays_with_the_node_that_took_it(lab, pve, other_node, monkeypatch):
    tokens.grant_setup(pve, monkeypatch)
    assert setup_token.find(tokens.client(pve, tokens.lasting(pve)), "/")

    assert not setup_token.find(tokens.client(other_node, tokens.lasting(other_node)), "/")

    assert [request for request in other_node.log if request.status == 401] == []
