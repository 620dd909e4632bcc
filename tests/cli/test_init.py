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
from agentvm.cli import first_contact
from agentvm.engine.binary import find_pulumi
from agentvm.errors import FailedError
from agentvm.hosts.proxmox import api, ca, privileges
from agentvm.project import Project
from agentvm.project.layout import load_stack
from agentvm.waiting import eventually
from tests.support.paths import AGENTVM, ROOT
from tests.support.pve import serve

STACK, PIN = Path("stacks/Pulumi.proxmox.yaml"), Path("stacks/proxmox.ca.pem")

needs_pulumi = pytest.mark.skipif(not find_pulumi(), reason="the Pulumi CLI is not installed")


def written():
    return [path for path in Path().rglob("*") if path.is_file()]


def test_a_local_project_is_valid_and_never_overwritten(cli):
    assert cli("init", "lab").status == 0
    assert cli("check", "lab/stacks/Pulumi.local.yaml").status == 0
    assert (again := cli("init", "lab")).status == 2
    assert "exists already" in again.err


def test_the_token_commands_print_by_themselves(cli):
    assert cli("init", "--print-token-commands").out.splitlines() == privileges.token_commands()
    assert written() == []


def test_flags_and_the_environment_give_a_stack_that_check_and_doctor_accept(cli, init, node):
    result = init("--enable-firewall")

    assert result.status == 0
    assert PIN.read_bytes() == node.ca_file.read_bytes()
    assert ca.fingerprint(ca.read(PIN)) in result.out
    assert json.loads(cli("check", "--json").out)["host"]["enable_firewall"] is True
    findings = json.loads(cli("doctor", "--json").out)["findings"]
    assert {finding["name"] for finding in findings if finding["result"] != "ok"} <= {"limits", "pulumi", "programs"}
    assert "secure:" not in STACK.read_text()
    assert [path for path in written() if node.secret.encode() in path.read_bytes()] == []


def test_no_request_is_made_until_the_certificate_is_accepted(init, node):
    unasked = init(trust=())
    wrong = init(trust=("--fingerprint", ca.fingerprint(ca.read(node.ca_file))))

    assert (unasked.status, wrong.status) == (2, 1)
    assert node.fingerprint in unasked.out
    assert "not its CA's" in wrong.err
    assert (node.log, written()) == ([], [])


@pytest.mark.parametrize("pve", [{"names": ("pve1.home.arpa",)}], indirect=True)
def test_an_endpoint_that_the_certificate_does_not_name_is_refused(init, node):
    assert "does not name 127.0.0.1, only pve1.home.arpa" in init().err
    assert (node.log, written()) == ([], [])


def test_a_ca_file_is_pinned_only_if_it_signed_the_certificate(init, node):
    with serve() as other:
        assert init(trust=("--ca-file", other.ca_file)).status == 2
    assert node.log == []

    assert init(trust=("--ca-file", node.ca_file)).status == 0
    assert PIN.read_bytes() == node.ca_file.read_bytes()


def test_a_certificate_that_the_system_trusts_needs_no_pin(init, node, monkeypatch):
    monkeypatch.setenv("SSL_CERT_FILE", str(node.ca_file))

    assert (init(trust=()).status, STACK.exists(), PIN.exists()) == (0, True, False)


def test_a_wrong_token_writes_nothing(init, node, monkeypatch):
    monkeypatch.setenv(api.TOKEN_VARIABLE, f"{node.token}0")

    assert "does not accept the token agentvm@pve!agentvm" in init().err
    assert written() == []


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

    assert (result.status, "\nfix: " in result.err, written()) == (2, True, [])


def test_consent_is_never_assumed_and_dormant_firewalls_are_named(cli, init, node, monkeypatch):
    monkeypatch.setattr(first_contact.setup, "prepare", lambda _: None)
    node.plant_vm(100, "nas", firewall=True)

    assert "100 (nas)" in init().out
    assert not load_stack(STACK).host.enable_firewall
    up = cli("up")
    assert (up.status, "100 (nas)" in up.err, "enable_firewall: true" in up.err, node.writes) == (1, True, True, [])


def test_no_consent_is_recorded_where_the_firewall_is_on(init, node):
    node.firewall_config("cluster")["options"]["enable"] = 1

    assert "firewall" not in init("--enable-firewall").out.replace(str(Path.cwd()), "")
    assert "enable_firewall" not in STACK.read_text()


def test_a_storage_that_the_printed_lines_miss_gets_its_own(init, node):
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
    monkeypatch.setattr(first_contact, "find_pulumi", lambda: None)
    monkeypatch.setattr(first_contact.setup, "install_pulumi", offline)

    assert "written, but without the token" in init(stdin=node.token).err
    assert STACK.exists()


@needs_pulumi
def test_a_token_on_standard_input_is_in_no_argument_list_or_file(init, node, monkeypatch):
    commands, run = [], process.run
    monkeypatch.setattr(process, "run", lambda command, **options: commands.append(command) or run(command, **options))
    monkeypatch.delenv(api.TOKEN_VARIABLE)

    assert init(stdin=f"{node.token}\n").status == 0

    assert first_contact.Engine(Project.find().stack()).stored_token() == node.token
    assert commands
    assert node.secret not in repr(commands)
    assert [path for path in written() if node.secret.encode() in path.read_bytes()] == []
    assert "# Only these reach a guest" in STACK.read_text()


@needs_pulumi
def test_the_dialogue_on_a_terminal(node, tmp_path, monkeypatch):
    monkeypatch.delenv(api.TOKEN_VARIABLE)
    node.plant_vm(100, "nas", firewall=True)
    terminal, theirs = pty.openpty()
    command = [AGENTVM, "init", tmp_path, "--host", "proxmox", "--workstation", "192.168.1.50"]
    screen = ""

    def echo_is_off():
        return not termios.tcgetattr(theirs)[3] & termios.ECHO

    def wait_for(text):
        nonlocal screen
        while text not in screen:
            assert select.select([terminal], [], [], 60)[0], screen
            screen += os.read(terminal, 4096).decode()

    with subprocess.Popen(command, stdin=theirs, stdout=theirs, stderr=theirs, start_new_session=True) as child:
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
                    # The prompt comes first, and what is typed before the echo goes off is thrown away.
                    assert eventually(echo_is_off, timeout=60, interval=0.01)
                os.write(terminal, f"{answer}\n".encode())
            wait_for("agentvm up")
            assert child.wait(60) == 0
        finally:
            child.kill()
            os.close(terminal)
            os.close(theirs)

    assert node.secret not in screen
    assert load_stack(tmp_path / STACK).host.enable_firewall
    assert "secure:" in (tmp_path / STACK).read_text()


def test_the_example_is_valid_and_leads_nowhere():
    stack = load_stack(ROOT / "stacks" / "Pulumi.proxmox-example.yaml")

    assert stack.network.subnet == IPv4Network("192.0.2.0/24")
    assert stack.host.address in stack.network.subnet
