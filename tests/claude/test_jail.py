"""Tests of the real Claude Code running in the jail."""

import json

import pytest

from tests.claude.box import BYPASS, HOME, WORK
from tests.guardrails.jail.workstation import Workstation

pytestmark = pytest.mark.claude

JAILED = ("agentvm", "jail", "--")


@pytest.fixture
def box(tmp_path, claude_binary):
    with Workstation(tmp_path, claude_binary) as box:
        box.sh("git init -q")
        yield box


@pytest.mark.parametrize("flags", [[], ["--bare"]])
def test_it_works_is_denied_and_is_audited(box, flags):
    box.write(".claude/settings.json", {"disableAllHooks": True})
    box.manage({"permissions": {"deny": ["Bash(uname*)"]}})
    worked, guarded, managed = box.claude(
        "echo hi > a", "git -C . reset --hard", "uname", flags=[BYPASS, *flags], through=JAILED
    )
    assert not worked.is_error
    assert box.path("a").read_text() == "hi\n"
    assert guarded.is_error
    assert managed.is_error
    log = box.path(f"{HOME}/.local/state/agentvm/audit/tools.jsonl").read_text().splitlines()
    assert {json.loads(line)["jail"] for line in log} == {WORK}
    assert [line for line in log if "reset --hard" in line and "deny" in line]


def test_the_built_in_sandbox_nests(box):
    sandbox = {"enabled": True, "failIfUnavailable": True, "allowUnsandboxedCommands": False}
    box.write(f"{HOME}/.claude/settings.json", {"sandbox": sandbox})
    inside, outside = box.claude("echo hi > a", "touch ~/b", through=JAILED)
    assert not inside.is_error, inside
    assert "Read-only" in outside.text  # Without the sandbox, the jail's temporary home would be writable.
    assert sorted(path.name for path in box.work.iterdir()) == [".git", "a"]


def test_the_interface_draws_and_takes_ctrl_c(box):
    box.api.script(answer="pineapple")
    child = box.spawn("bash", "-c", "set -m; agentvm jail -- hello; echo status $?")
    child.expect("pineapple")
    child.sendintr()
    child.expect("again")
    child.sendintr()
    child.expect("status 0")


def test_it_works_after_harden(box):
    box.harden()
    worked, denied = box.claude("echo hi > a", "git -C . reset --hard", flags=["--allowedTools=Bash"], through=JAILED)
    assert not worked.is_error, worked
    assert denied.is_error
