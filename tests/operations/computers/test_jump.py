"""`network.jump`, from a workstation that has no other route to the node's network."""

import json
import subprocess

import pytest

from agentvm import files
from agentvm.errors import InputError, UnreachableError
from agentvm.guest.ssh.connection import ADMIN
from agentvm.hosts.probe_targets import Caller, Place
from agentvm.hosts.proxmox import jump
from agentvm.operations import ssh

PRINT_SESSION = "echo $USER ${SSH_AUTH_SOCK:-no-agent} ${AGENTVM_ENV_LEAK:-no-settings}"


@pytest.fixture
def away(office, monkeypatch):
    monkeypatch.setattr(jump, "_PROBE_TIMEOUT", 3)
    office.bastion = office.open_jump_host()
    office.desk.ip("link set lan down")
    return office


def workstation_finding(lab):
    deployment = lab.deployment()
    return next(each for each in deployment.host.diagnose(deployment.stack) if each.name == "workstation")


def test_every_connection_uses_the_jump_host_and_takes_none_of_the_users_settings(away):
    assert "has no route to 192.0.2.200" in away.run("exec", "--", "true", status=3)
    away.lab.network |= {"jump": "bastion"}
    away.lab.save()
    assert "name it" in away.run("workstation", "add", status=2)
    away.run("workstation", "add", "192.0.2.21")
    away.up()
    assert away.run("exec", "--", "sh", "-c", PRINT_SESSION) == "dev no-agent no-settings\n"
    assert "Accepted publickey for visitor" in (away.bastion.root / "log").read_text()

    include = json.loads(away.run("ssh-config", "--json"))
    away.disconnect()
    plain = subprocess.run(
        ["ssh", "-F", include["file"], *include["hosts"], PRINT_SESSION], capture_output=True, text=True
    )
    assert plain.stdout == "dev no-agent no-settings\n", plain.stderr

    away.lab.network["workstations"].append("192.0.2.21")
    deployment = away.lab.deployment()
    assert workstation_finding(away.lab).result == "ok"
    with deployment.host.probe_targets(deployment.stack, deployment.machine("agent")) as targets:
        assert [targets.targets(place) for place in (Place.WORKSTATION, Place.LAN)] == [None, None]
        assert [targets.can_connect(Caller.WORKSTATION, *port) for port in (("tcp", 22), ("tcp", 8000))] == [
            True,
            False,
        ]
    with pytest.raises(InputError, match="cannot carry"):
        ssh.log_in_by_mosh(deployment, deployment.machine("agent"))


def test_trouble_with_the_jump_host_is_reported_at_once(away):
    away.lab.network |= {"jump": "visitor@bastion:22"}
    deployment = away.lab.deployment()
    files.write(away.bastion.disk / "ssh/sshd_config.d/10.conf", "AllowTcpForwarding no\n")
    assert "will not forward to 192.0.2.200" in away.run("exec", "--", "true", status=3)

    (away.root / "known_hosts").unlink()
    with pytest.raises(UnreachableError, match=r"(?s)Host key verification failed.*ssh -p 22 visitor@bastion"):
        deployment.ssh(deployment.gateway, ADMIN).wait()
    assert workstation_finding(away.lab).result == "problem"
