"""`exec --rescue` on both hosts. The guest agent is a fake that runs the real script."""

import base64
import contextlib
import json
import os
import random
import socketserver
import subprocess
import sys
import threading
from types import SimpleNamespace

import pytest
from fakepve import agent as fake_agent

from agentvm.cli.exec import _run_through_guest_agent
from agentvm.errors import FailedError, InputError, UnreachableError
from agentvm.guest import rescue
from agentvm.hosts import Power
from agentvm.hosts.local import LocalHost, agent, monitor, qemu
from agentvm.hosts.local.vm import LocalVm
from agentvm.hosts.vm import LONGEST_AGENT_REPLY
from agentvm.spec import guest_machine
from tests.support import stacks
from tests.support.pve import tokens

OUTPUTS = ("out-data", "err-data")
SILENCE = b""


class Guest:
    """A fake guest agent. `lies` maps a command to a false reply. A reply in bytes is sent unchanged."""

    def __init__(self, root):
        self.root, self.lies, self.asked = root, {}, []
        root.mkdir()
        (root / "setpriv").write_text('#!/bin/sh\nshift 6\nexec "$@"\n')  # There is no `dev` here.
        (root / "setpriv").chmod(0o755)

    def answer(self, command, program=None, stdin=b""):
        self.asked.append(command)
        if command in self.lies:
            return self.lies[command]
        if command == "exec":
            script = stdin.replace(b"spool=/run/", b"spool=%b/" % bytes(self.root))
            variables = {"PATH": f"{self.root}:{os.environ['PATH']}"}
            self.ran = subprocess.run([program], input=script, capture_output=True, env=variables)
            return {"pid": 7}
        if command == "exec-status":
            outputs = dict(zip(OUTPUTS, (self.ran.stdout.decode(), self.ran.stderr.decode()), strict=True))
            return {"exited": True, "exitcode": self.ran.returncode, **outputs}
        return {}

    def serve(self, requests, replies):
        """Play QEMU's side of the socket, starting with stale replies that were meant for an earlier caller."""
        replies.write(b'{"return": 1}\n{"retu')
        for line in requests:
            request = json.loads(line.lstrip(b"\xff"))
            command, arguments = request["execute"].removeprefix("guest-"), request["arguments"]
            if command == "sync-delimited":
                replies.write(b'\xff{"return": %d}\n' % arguments["id"])
                continue
            reply = self.answer(command, arguments.get("path"), base64.b64decode(arguments.get("input-data", "")))
            if isinstance(reply, dict):
                reply = reply | {key: base64.b64encode(reply[key].encode()).decode() for key in OUTPUTS if key in reply}
            replies.write(reply if isinstance(reply, bytes) else json.dumps({"return": reply}).encode() + b"\n")


@pytest.fixture
def guest(tmp_path):
    return Guest(tmp_path / "guest")


@pytest.fixture
def local(guest, tmp_path, monkeypatch):
    class Handler(socketserver.StreamRequestHandler):
        def handle(self):
            with contextlib.suppress(ConnectionError):
                guest.serve(self.rfile, self.wfile)

    stack = stacks.local()
    host, machine = LocalHost(stacks.project(tmp_path, lab="").stack(), stack.host), guest_machine(stack, "agent")
    monkeypatch.setattr(LocalVm, "power", lambda _: Power.RUNNING)
    host.vm(machine).directory.mkdir(parents=True)
    with monitor.short_path(host.vm(machine).directory / qemu.AGENT) as path:
        server = socketserver.UnixStreamServer(path, Handler)
    with server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield host, machine
        server.shutdown()


@pytest.fixture
def proxmox(guest, lab, monkeypatch):
    def result(vm, command, values):
        return guest.answer(command, *values.get("command", [None]), values.get("input-data", "").encode("ascii"))

    monkeypatch.setattr(fake_agent, "result", result)
    vm = lab.plant_guest()
    vm.api.put(f"{vm.path}/config", agent=1)
    vm.start()
    return lab.deployment().host, lab.machine()


@pytest.fixture(params=["local", "proxmox"])
def execute(request):
    host, machine = request.getfixturevalue(request.param)
    return lambda *command, stdin=b"": rescue.execute(host.vm(machine), command, stdin)


def test_arguments_input_outputs_and_status_are_intact(execute, guest):
    words, data = ["a b", "$HOME", "", "'\";*", "é\n", "\udcff"], random.Random(1).randbytes(100_000)
    outcome = execute("sh", "-c", 'cat; printf "%s|" "$@" >/dev/stderr; exit 42', "sh", *words, stdin=data)
    assert outcome == rescue.CommandResult(42, data, os.fsencode("|".join([*words, ""])), whole=True)
    assert list((guest.root / "agentvm-rescue").iterdir()) == []


def test_a_command_that_is_missing_killed_or_too_slow_has_a_shells_status(local, monkeypatch):
    monkeypatch.setattr(rescue, "TIMEOUT", 1)
    commands = (["nonesuch"], ["sh", "-c", "kill -9 $$"], ["sleep", "30"])
    assert [rescue.execute(local[0].vm(local[1]), command, b"").status for command in commands] == [127, 137, 124]


def test_input_and_output_are_bounded(execute):
    outcome = execute("sh", "-c", "yes | head -c 3000000; exit 5")
    assert outcome.status == 5
    assert len(outcome.stdout) == rescue.LIMIT
    assert outcome.whole is False
    with pytest.raises(InputError, match="at most 1 MiB"):
        execute("cat", stdin=bytes(rescue.LIMIT + 1))


def test_an_agent_that_lies_gets_a_plain_error(execute, guest, monkeypatch):
    monkeypatch.setattr(rescue, "_GRACE_SECONDS", 0)
    for lie, said in [
        ({"exec": "UPID:pve1:0:0:0:qmstart:210:root@pam:"}, "cannot be read"),
        ({"exec": {"pid": "../../config"}}, "cannot be read"),
        ({"exec-status": []}, "cannot be read"),
        ({"exec-status": {"exited": True, "exitcode": 256}}, "cannot be read"),
        ({"exec-status": {"exited": True, "exitcode": 0, "out-data": "\x1b]52"}}, "cannot be read"),
        ({"exec-status": {"exited": True, "exitcode": 1, "err-data": "\x1b[2Jfull"}}, r"command: \[2Jfull"),
        ({"exec-status": {"exited": False}}, "has not finished"),
        ({"exec-status": {"exited": True, "out-data": "A" * LONGEST_AGENT_REPLY * 2}}, "reply is over"),
    ]:
        guest.lies = lie
        with pytest.raises(UnreachableError, match=said):
            execute("true")


def test_a_terminal_gets_no_control_characters_and_a_pipe_every_byte(proxmox, monkeypatch, capfdbinary):
    monkeypatch.setattr(sys, "stdin", SimpleNamespace(isatty=lambda: True))
    for terminal, shown in ((True, b"]52;c;eA==ok\n"), (False, b"\x1b]52;c;eA==\aok\n")):
        monkeypatch.setattr(sys.stdout, "isatty", lambda terminal=terminal: terminal)
        assert _run_through_guest_agent(None, None, ["printf", r"\033]52;c;eA==\aok\n"]) == 0
        assert capfdbinary.readouterr().out == shown


def test_the_usual_token_is_told_how_to_get_the_right_for_this_guest_alone(proxmox, lab, pve, monkeypatch):
    def privileges():
        deployment = lab.deployment()
        return next(each for each in deployment.host.diagnose(deployment.stack) if each.name == "privileges")

    tokens.confine(lab, monkeypatch)
    host, machine = lab.deployment().host, lab.machine()
    assert privileges().result == "ok"
    assert "--rescue" in privileges().detail
    with pytest.raises(UnreachableError, match=r"lacks VM\.GuestAgent\.Unrestricted on /vms/210") as refusal:
        rescue.execute(host.vm(machine), ["true"], b"")
    pve.pveum(refusal.value.fix.partition("\n")[2])
    assert rescue.execute(host.vm(machine), ["true"], b"").status == 0
    assert privileges().result == "ok"
    assert "--rescue" not in privileges().detail
    assert "VM.GuestAgent.Unrestricted" not in host.api.get("/access/permissions", path="/vms/100")["/vms/100"]


def test_ports_and_variables_are_refused(cli):
    for option in (["-L", "3000"], ["--env", "HOME"]):
        result = cli("exec", "--rescue", *option, "--", "true")
        assert result.status == 2
        assert "leave out -L and --env" in result.err


@pytest.mark.parametrize("freeze", [1, SILENCE, b'{"error": {"desc": "no"}}\n', b"[" * 100_000 + b"\n"], ids=range(4))
def test_the_local_agent_is_told_to_thaw_whatever_came_of_the_freeze(local, guest, monkeypatch, freeze):
    monkeypatch.setattr(agent, "FREEZE_TIMEOUT", 0.1 if freeze == SILENCE else 30)
    host, machine = local
    guest.lies = {"fsfreeze-freeze": freeze}
    with contextlib.suppress(KeyboardInterrupt), host.vm(machine).agent.freezing() as frozen:
        raise KeyboardInterrupt
    assert frozen == (freeze == 1)
    assert guest.asked[-2:] == ["fsfreeze-freeze", "fsfreeze-thaw"]


def test_a_thaw_that_is_not_confirmed_is_an_error_unless_the_freeze_was_refused(local, guest):
    host, machine = local
    guest.lies = {"fsfreeze-thaw": b"nonsense\n"}
    with pytest.raises(FailedError, match="may still be frozen"), host.vm(machine).agent.freezing():
        pass
    guest.lies = dict.fromkeys(["fsfreeze-freeze", "fsfreeze-thaw"], b'{"error": {"desc": "disabled"}}\n')
    with host.vm(machine).agent.freezing() as frozen:
        assert not frozen
