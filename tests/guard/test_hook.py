import io
import json
import signal
import socket
import subprocess
import sys
import threading

import pytest

from agentvm.guard import audit, collector, hook


def event(tool="Bash", **arguments):
    return json.dumps({"tool_name": tool, "tool_input": arguments, "session_id": "s", "cwd": "/"})


def log_entries(path):
    return [json.loads(line) for line in path.read_text().splitlines()]


@pytest.fixture
def guard(work, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path))

    def run(stdin, *arguments):
        monkeypatch.setattr(sys, "stdin", io.StringIO(stdin))
        return hook.main(list(arguments))

    return run


def test_the_command_answers_as_claude_code_expects_and_logs(guard, agentvm):
    allowed, denied = (agentvm("guard", input=event(command=command)) for command in ("ls", "sudo ls"))
    assert allowed.returncode == 0
    assert allowed.stdout == ""
    assert allowed.stderr == ""
    assert denied.returncode == 2
    assert denied.stdout == ""
    assert "Ask the user" in denied.stderr
    logged = [(entry["input"]["command"], entry["decision"], entry["rule"]) for entry in log_entries(audit.log_path())]
    assert logged == [("ls", "allow", None), ("sudo ls", "deny", "sudo")]
    assert audit.log_path().stat().st_mode & 0o777 == 0o600


@pytest.mark.parametrize("module", ["agentvm.cli guard", "agentvm.guard"])
def test_the_guard_runs_as_a_module(guard, module):
    command = [sys.executable, "-m", *module.split()]
    assert subprocess.run(command, input=event(command="sudo ls").encode(), capture_output=True).returncode == 2
    assert subprocess.run([*command, "--allow-sudo"], input=event(command="sudo ls").encode()).returncode == 0


def test_the_guard_does_not_import_the_cli(guard, agentvm, monkeypatch):
    monkeypatch.setenv("PYTHONPROFILEIMPORTTIME", "1")
    imported = {line.split()[-1] for line in agentvm("guard", input=event(command="ls")).stderr.splitlines()}
    assert "tree_sitter" in imported
    assert not imported & {"typer", "pydantic", "rich", "agentvm.cli"}


@pytest.mark.parametrize(
    "stdin",
    [
        "",
        "{",
        "[]",
        "null",
        "{}",
        '{"tool_name": "Bash"}',
        '{"tool_name": 1, "tool_input": {}}',
        "[" * 100_000,
        event(),
    ],
    ids=lambda stdin: stdin[:20],
)
def test_bad_input_is_denied_and_logged(guard, stdin, capsys):
    assert guard(stdin) == 2
    assert "Denied" in capsys.readouterr().err
    assert [entry["decision"] for entry in log_entries(audit.log_path())] == ["deny"]


def test_huge_input_and_deep_nesting_are_denied(guard):
    assert guard(event("Write", file_path="a", content="x" * (1 << 20))) == 0
    assert guard(event("Write", file_path="a", content="x" * (33 << 20))) == 2
    assert guard(event(command="( " * 3000 + "true" + " )" * 3000)) == 2


@pytest.mark.parametrize("arguments", [["--typo"], ["extra"], ["--timeout", "soon"]])
def test_a_wrong_option_denies(guard, arguments):
    assert guard(event(command="ls"), *arguments) == 2


@pytest.mark.parametrize("fault", [lambda: 1 / 0, sys.exit, threading.Event().wait], ids=["crash", "exit", "hang"])
def test_a_failure_in_the_guard_denies_the_call(guard, monkeypatch, fault):
    monkeypatch.setattr(signal, "alarm", lambda seconds: signal.setitimer(signal.ITIMER_REAL, seconds / 10))
    monkeypatch.setattr(hook, "check_tool_call", lambda *_, **__: fault())
    assert guard(event(command="ls"), "--timeout", "1") == 2


def test_a_call_that_cannot_be_logged_is_denied(guard, capsys):
    audit.SOCKET.touch()
    assert guard(event(command="ls")) == 2
    assert "audit log" in capsys.readouterr().err


def test_log_lines_are_truncated_and_omit_file_contents(guard):
    guard(event(command="echo " + "\U0001f600" * 60_000))
    guard(event("Write", file_path="a", content="secret"))
    long, write = audit.log_path().read_bytes().splitlines()
    assert len(long) < audit.MAX_LINE_BYTES
    assert json.loads(long)["input"]["command"].endswith("(60005 characters)")
    assert json.loads(write)["input"] == {"file_path": "a"}


def test_the_log_is_rotated(tmp_path, monkeypatch):
    monkeypatch.setattr(audit, "MAX_FILE_BYTES", 6)
    for number in range(21):
        audit.append(tmp_path / "log", b"%02d\n" % number)
    kept = [path.read_text().split() for path in sorted(tmp_path.iterdir())]
    assert len(kept) == 1 + audit.ROTATED_FILES_KEPT
    assert kept[0] == ["20"]
    assert kept[1] == ["18", "19"]
    assert kept[-1] == ["06", "07"]


def test_calls_are_logged_through_the_socket_if_it_exists(guard, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)  # A socket's path must be short, so use a relative one.
    monkeypatch.setattr(audit, "SOCKET", audit.SOCKET.relative_to(tmp_path))
    with socket.create_server(str(audit.SOCKET), family=socket.AF_UNIX) as listener:
        assert guard(event(command="ls")) == 0
        collector.handle_connection(listener.accept()[0], tmp_path / "log")
    assert [entry["input"] for entry in log_entries(tmp_path / "log")] == [{"command": "ls"}]
    assert not audit.log_path().exists()
