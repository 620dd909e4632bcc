"""Tests of the Box and the scripted API, which the other tests in this directory rely on."""

import json

import pytest

from tests.claude.box import KEY, WORK
from tests.support.standins.anthropic import Call, Refusal

pytestmark = pytest.mark.claude


def test_the_box_has_nothing_of_this_computer(box, monkeypatch):
    monkeypatch.setenv("LEAKED", "1")
    seen = box.run("sh", "-c", "id -un; ls -A /etc/claude-code; echo $LEAKED; tail -n +3 /proc/net/dev | cut -d: -f1")
    assert seen.stdout.split() == ["dev", "lo"], seen.stderr
    assert box.run("touch", "/etc/claude-code/x").returncode
    assert box.run("agentvm", "--help").returncode == 0


def test_a_script_calls_tools_and_refuses(box):
    inner = box.api.script("echo inner", prompt="delegated")
    agent = Call("Agent", description="help", prompt="delegated", run_in_background=False)
    busy = Refusal(529, headers={"retry-after": "0"}, times=1)
    _, read, failed, _ = box.claude("echo hi > a", busy, Call("Read", file_path=f"{WORK}/a"), "false", agent)
    assert "hi" in read.text
    assert failed.is_error
    assert busy.times == 0
    assert inner.results[0].text == "inner"
    assert box.api.requests[-1].headers["authorization"] == f"Bearer {KEY}"

    box.api.script(Refusal(403))
    ended = box.run("claude", "-p", "--output-format", "json", input="go")
    assert json.loads(ended.stdout)["api_error_status"] == 403


def test_claude_runs_on_a_terminal(box):
    box.api.script(answer="pineapple")
    box.spawn("claude", "hello").expect("pineapple")
