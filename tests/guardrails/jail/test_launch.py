"""Tests of a running jail: its standard streams, its terminal, and files that change while it runs."""

import json
import subprocess
import sys

from tests.claude.box import HOME, KEY, WORK

WAITING = "echo ready; read _; "


def start_paused_jail(box, script):
    command = box.command("agentvm", "jail", "--", "sh", "-c", WAITING + script)
    child = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)
    box.enter_context(child)
    box.callback(child.kill)
    assert child.stdout.readline() == "ready\n", child.stderr.read()
    return child


def test_arguments_input_and_status_are_intact(box):
    arguments = ["a b", "", "--", "--check", "$HOME", "--help"]
    script = 'printf "[%s]" "$@"; cat; exit 42'
    ended = box.run("agentvm", "jail", "--", "sh", "-c", script, "sh", *arguments, input="in\0put")
    assert ended.returncode == 42
    assert ended.stdout == "".join(f"[{word}]" for word in arguments) + "in\0put"


def test_only_allowed_variables_are_passed_and_never_as_arguments(box):
    env = {"WANTED": "wanted-secret", "OTHER": "other-secret"}
    ended = box.jail("cat /proc/*/environ; echo; cat /proc/1/cmdline", "--env", "WANTED", env=env)
    variables, arguments = ended.stdout.split("\n", 1)
    assert {"WANTED=wanted-secret", f"ANTHROPIC_AUTH_TOKEN={KEY}"} <= {*variables.split("\0")}
    assert "other-secret" not in variables
    assert "--new-session" in arguments
    assert "secret" not in arguments
    assert KEY not in arguments


def test_the_terminal_resizes_and_interrupts_and_is_restored(box):
    box.write("ui", "trap 'stty size' WINCH; trap 'stty raw; exit 7' INT; trap 'echo resumed' CONT; stty size\n")
    box.sh("echo 'while :; do sleep 0.05; done' >> ui")
    # `set -m` puts agentvm in its own foreground process group, as an interactive shell would.
    child = box.spawn("bash", "-c", "set -m; agentvm jail -- sh ui; echo status $?; stty -a", timeout=20)
    child.expect("40 120")
    child.setwinsize(30, 100)
    child.expect("30 100")
    child.sendcontrol("z")
    child.expect("resumed")
    child.sendintr()
    child.expect("status 7")
    child.expect(" icanon")


def test_a_config_that_git_replaces_from_outside_is_protected_again(box):
    box.sh("git init -q")
    before = box.files()
    wait = "for _ in $(seq 200); do [ -w .git/config -o ! -d .git/worktrees -o -w .git/worktrees ] && sleep 0.05; done"
    child = start_paused_jail(
        box, f"{wait}; git config a.b; echo >> .git/config || mkdir .git/worktrees/a || echo held"
    )
    box.sh("git config a.b first; git config a.b outside; git worktree prune")
    assert child.communicate("\n")[0] == "outside\nheld\n"
    assert box.files() == before


def test_the_jail_stops_if_a_replaced_file_cannot_be_protected_again(box):
    box.write(".mcp.json", "{}")
    child = start_paused_jail(box, "")
    box.sh("git init -q sub; touch other; ln -s other link; mv -T link .mcp.json")
    assert child.wait(30) == 1
    warning, error = child.stderr.read().splitlines()[-3:-1]
    assert warning.endswith(": sub/.git")
    assert ".mcp.json" in error


def test_placeholders_last_until_the_last_jail_ends_even_if_it_is_killed(box):
    first, second = start_paused_jail(box, ""), start_paused_jail(box, "")
    first.communicate("\n")
    assert [path.name for path in box.files()] == [".claude", ".git", ".mcp.json"]
    second.kill()
    second.communicate()
    box.write(".claude/mine", "")
    assert box.jail("true").returncode == 0
    assert [path.name for path in box.files()] == [".claude", "mine"]


def test_the_audit_log_takes_one_bounded_object_a_call(box):
    lines = [b"junk\n", b"[1]\n", b'{"a": NaN}\n', b'{"jail": "forged", "a": "\\u001b"}\n{"second": 1}\n']
    sender = f"""
import socket
for line in [*{lines}, b'{{"a": "' + b'x' * 70000 + b'"}}\\n']:
    with socket.socket(socket.AF_UNIX) as caller:
        caller.connect("/run/agentvm-audit.sock")
        caller.send(line)
"""
    assert box.run("agentvm", "jail", "--", sys.executable, "-c", sender).returncode == 0
    (line,) = box.path(f"{HOME}/.local/state/agentvm/audit/tools.jsonl").read_text().splitlines()
    assert line.isprintable()
    assert json.loads(line)["jail"] == WORK
