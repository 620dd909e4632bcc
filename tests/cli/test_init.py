import json
import os
import pty
import select
import subprocess
import termios
from ipaddress import IPv4Network
from pathlib import Path

import pytest

from agentvm import process
from agentvm.engine.binary import find_pulumi
from agentvm.engine.cli import Engine
from agentvm.errors import FailedError
from agentvm.hosts.proxmox import api
from agentvm.hosts.proxmox.access import privileges
from agentvm.hosts.proxmox.trust import ca
from agentvm.operations import setup
from agentvm.project import Project
from agentvm.project.layout import load_stack
from agentvm.waiting import eventually
from tests.cli.init_files import PIN, STACK, written_files
from tests.support.paths import AGENTVM, ROOT
from tests.support.pve import serve

needs_pulumi = pytest.mark.skipif(not find_pulumi(), reason="the Pulumi CLI is not installed")


def test_a_local_project_is_valid_and_never_overwritten(cli):
    assert cli("init", "lab").status == 0
    assert cli("check", "lab/stacks/Pulumi.local.yaml").status == 0
    assert (again := cli("init", "lab")).status == 2
    assert "exists already" in again.err


def test_a_stack_that_is_named_before_the_command_is_the_one_created(cli):
    assert cli("--stack", "work", "init").status == 0
    assert Path("stacks/Pulumi.work.yaml").exists()


def test_the_token_commands_print_by_themselves(cli):
    assert cli("init", "--print-token-commands").out.splitlines() == privileges.token_commands()
    assert written_files() == []


def test_flags_and_the_environment_give_a_stack_that_check_and_doctor_accept(cli, init, node):
    result = init("--enable-firewall")

    assert result.status == 0
    assert PIN.read_bytes() == node.ca_file.read_bytes()
    assert ca.fingerprint(ca.read(PIN)) in result.out
    assert json.loads(cli("check", "--json").out)["host"]["enable_firewall"] is True
    findings = json.loads(cli("doctor", "--json").out)["findings"]
    assert {finding["name"] for finding in findings if finding["result"] != "ok"} <= {"limits", "pulumi", "programs"}
    assert "secure:" not in STACK.read_text()
    assert [path for path in written_files() if node.secret.encode() in path.read_bytes()] == []


def test_no_request_is_made_until_the_certificate_is_accepted(init, node):
    unconfirmed = init(trust=())
    wrong = init(trust=("--fingerprint", ca.fingerprint(ca.read(node.ca_file))))

    assert unconfirmed.status == 2
    assert wrong.status == 1
    assert node.fingerprint in unconfirmed.out
    assert "not its CA's" in wrong.err
    assert node.log == []
    assert written_files() == []


@pytest.mark.parametrize("pve", [{"names": ("pve1.home.arpa",)}], indirect=True)
def test_an_endpoint_that_the_certificate_does_not_name_is_refused(init, node):
    assert "does not name 127.0.0.1, only pve1.home.arpa" in init().err
    assert node.log == []
    assert written_files() == []


def test_a_ca_file_is_pinned_only_if_it_signed_the_certificate(init, node):
    with serve() as other:
        assert init(trust=("--ca-file", other.ca_file)).status == 2
    assert node.log == []

    assert init(trust=("--ca-file", node.ca_file)).status == 0
    assert PIN.read_bytes() == node.ca_file.read_bytes()


def test_a_certificate_that_the_system_trusts_needs_no_pin(init, node, monkeypatch):
    monkeypatch.setenv("SSL_CERT_FILE", str(node.ca_file))

    assert init(trust=()).status == 0
    assert STACK.exists()
    assert not PIN.exists()


def test_a_wrong_token_writes_nothing(init, node, monkeypatch):
    monkeypatch.setenv(api.TOKEN_VARIABLE, f"{node.token}0")

    assert "does not accept the token agentvm@pve!agentvm" in init().err
    assert written_files() == []


@pytest.mark.parametrize(
    "arguments",
    [
        ("--host", "proxmox"),
        ("--host", "local", "--node", "pve"),
        ("--endpoint", "http://127.0.0.1:1"),
        ("--endpoint", "127.0.0.1:1", "--workstation", "0.0.0.0/0"),
    ],
)
def test_bad_input_exits_2(cli, arguments):
    result = cli("init", *arguments)

    assert result.status == 2
    assert "\nfix: " in result.err
    assert written_files() == []


def test_consent_is_never_assumed_and_dormant_firewalls_are_named(cli, init, node, monkeypatch):
    monkeypatch.setattr(setup, "prepare", lambda _: None)
    node.plant_vm(100, "nas", firewall=True)

    assert "100 (nas)" in init().out
    assert not load_stack(STACK).host.enable_firewall
    up = cli("up")
    assert up.status == 1
    assert "100 (nas)" in up.err
    assert "enable_firewall: true" in up.err
    assert node.writes == []


def test_no_consent_is_recorded_where_the_firewall_is_on(init, node):
    node.firewall_config("cluster")["options"]["enable"] = 1

    assert "firewall" not in init("--enable-firewall").out.replace(str(Path.cwd()), "")
    assert "enable_firewall" not in STACK.read_text()


def test_a_storage_that_the_token_commands_miss_gets_an_extra_grant(init, node):
    del node.storages["agentvm"]
    node.storages["local-btrfs"] = node.storages.pop("local")

    assert "pveum acl modify /storage/local-btrfs --users agentvm@pve --roles AgentvmFiles" in init().out


def test_doctor_makes_no_keys_and_its_lines_can_be_pasted_from_a_narrow_terminal(cli, init, node, monkeypatch):
    init("--enable-firewall")
    node.pveum("pveum role modify AgentvmPool --privs VM.Audit")
    monkeypatch.setenv("TTY_COMPATIBLE", "1")
    monkeypatch.setenv("COLUMNS", "80")

    node.pveum(cli("doctor").out.partition("as root on the node:\n")[2])

    findings = json.loads(cli("doctor", "--json").out)["findings"]
    assert [finding["result"] for finding in findings if finding["name"] == "privileges"] == ["ok"]
    assert not Project.find().stack().used


def test_doctor_exits_3_when_the_node_is_gone(cli, node, monkeypatch):
    monkeypatch.setattr(api, "PAUSES", ())
    with serve() as gone:
        monkeypatch.setenv(api.TOKEN_VARIABLE, gone.token)
        assert cli("init", "--endpoint", gone.endpoint, "--ca-file", gone.ca_file).status == 0

    assert cli("doctor").status == 3


def test_a_token_that_cannot_be_kept_leaves_the_stack_and_says_so(init, node, monkeypatch):
    def offline():
        raise FailedError("no Pulumi", "install it")

    monkeypatch.delenv(api.TOKEN_VARIABLE)
    monkeypatch.setattr("agentvm.operations.init.find_pulumi", lambda: None)
    monkeypatch.setattr(setup, "install_pulumi", offline)

    assert "written, but without the token" in init(stdin=node.token).err
    assert STACK.exists()


@needs_pulumi
def test_a_token_on_standard_input_is_in_no_argument_list_or_file(init, node, monkeypatch):
    commands, run = [], process.run
    monkeypatch.setattr(process, "run", lambda command, **options: commands.append(command) or run(command, **options))
    monkeypatch.delenv(api.TOKEN_VARIABLE)

    assert init(stdin=f"{node.token}\n").status == 0

    assert Engine(Project.find().stack()).stored_token() == node.token
    assert commands
    assert node.secret not in repr(commands)
    assert [path for path in written_files() if node.secret.encode() in path.read_bytes()] == []
    assert "# Only these reach a guest" in STACK.read_text()


@needs_pulumi
def test_the_dialogue_on_a_terminal(node, tmp_path, monkeypatch):
    monkeypatch.delenv(api.TOKEN_VARIABLE)
    node.plant_vm(100, "nas", firewall=True)
    terminal, child_terminal = pty.openpty()
    command = [AGENTVM, "init", tmp_path, "--host", "proxmox", "--workstation", "192.168.1.50"]
    screen = ""

    def echo_is_off():
        return not termios.tcgetattr(child_terminal)[3] & termios.ECHO

    def wait_for(text):
        nonlocal screen
        while text not in screen:
            assert select.select([terminal], [], [], 60)[0], screen
            screen += os.read(terminal, 4096).decode()

    with subprocess.Popen(
        command, stdin=child_terminal, stdout=child_terminal, stderr=child_terminal, start_new_session=True
    ) as child:
        try:
            for shown, question, answer in (
                ("pveum user token add", "web interface:", node.endpoint.removeprefix("https://")),
                (node.fingerprint, "same fingerprint?", "y"),
                ("", "(not shown):", node.secret),
                ("100 (nas)", "turn it on?", "y"),
            ):
                wait_for(question)
                assert shown in screen
                assert bool(node.log) == (question == "turn it on?")
                if answer == node.secret:
                    # The prompt appears before echo is turned off, and input that is typed in between is discarded.
                    assert eventually(echo_is_off, timeout=60, interval=0.01)
                os.write(terminal, f"{answer}\n".encode())
            wait_for("agentvm up")
            assert child.wait(60) == 0
        finally:
            child.kill()
            os.close(terminal)
            os.close(child_terminal)

    assert node.secret not in screen
    assert load_stack(tmp_path / STACK).host.enable_firewall
    assert "secure:" in (tmp_path / STACK).read_text()


def test_the_example_is_valid_and_uses_documentation_addresses():
    stack = load_stack(ROOT / "stacks" / "Pulumi.proxmox-example.yaml")

    assert stack.network.subnet == IPv4Network("192.0.2.0/24")
    assert stack.host.address in stack.network.subnet
