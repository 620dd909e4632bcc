import io
import json
import sys

import pytest

from agentvm.guard import audit, ending, hook

SECRET = "the-made-up-secret"
CALL = {"tool_name": "Bash", "tool_input": {"command": f"echo {SECRET}"}, "tool_use_id": "toolu_1", "cwd": "/"}


@pytest.fixture
def guard(work, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path))

    def run(event, *arguments):
        monkeypatch.setattr(sys, "stdin", io.StringIO(json.dumps(CALL | event)))
        return hook.main(list(arguments))

    return run


def succeeded(response):
    return {"hook_event_name": "PostToolUse", "tool_response": response, "duration_ms": 7}


def failed(error, **more):
    return {"hook_event_name": "PostToolUseFailure", "error": error, "duration_ms": 7, **more}


@pytest.mark.parametrize(
    ("event", "outcome", "exit_code"),
    [
        (succeeded({"stdout": SECRET, "interrupted": False}), "ok", None),
        (succeeded(SECRET), "ok", None),
        (succeeded(f"Error: {SECRET}") | {"turn_id": "1"}, "ended", None),
        (succeeded({"backgroundTaskId": SECRET}), "background", None),
        (succeeded({"stdout": SECRET, "interrupted": True}), "interrupted", None),
        (failed(f"Exit code 3\n{SECRET}"), "error", 3),
        (failed(f"Exit code 3\n{SECRET}", tool_name="Read"), "error", None),
        (failed(SECRET, is_interrupt=True), "interrupted", None),
    ],
)
def test_an_ending_is_logged_without_the_calls_text(guard, event, outcome, exit_code):
    assert guard(event, ending.FLAG) == 0
    entry = json.loads(line := audit.log_path().read_text())
    assert entry["outcome"] == outcome
    assert entry["exit_code"] == exit_code
    assert entry["duration_ms"] == 7
    assert entry["tool_use_id"] == "toolu_1"
    assert SECRET not in line


def test_a_calls_line_keeps_its_keys_and_an_ending_has_them_too(guard):
    guard({})
    guard(succeeded({}), ending.FLAG)
    call, ended = map(json.loads, audit.log_path().read_text().splitlines())
    assert " ".join(call) == "version time decision rule reason tool input cwd session_id tool_use_id agent_id"
    assert list(ended) == [*call, "outcome", "exit_code", "duration_ms"]
    assert ended["decision"] is None


def test_the_second_event_of_a_failed_call_is_not_logged(guard):
    assert guard(succeeded("Error: Exit code 3"), ending.FLAG) == 0
    assert not audit.log_path().exists()


def test_an_ending_that_cannot_be_logged_is_reported(guard, capsys):
    audit.SOCKET.touch()
    assert guard(succeeded({}), ending.FLAG) == 1
    assert "could not log" in capsys.readouterr().err


def test_an_events_name_does_not_turn_off_the_check(guard):
    assert guard(succeeded({}) | {"tool_input": {"command": "sudo id"}}) == 2
