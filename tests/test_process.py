import os
from pathlib import Path

import pytest

from agentvm import process
from agentvm.errors import FailedError, UnreachableError


def test_no_shell_reads_the_arguments():
    assert process.run(["printf", "%s", "$(id); *"]).stdout == b"$(id); *"


def test_input_variables_and_directory_are_passed(tmp_path):
    result = process.run(["sh", "-c", 'cat; echo "$A"; pwd -P'], stdin=b"in\n", env={"A": "a"}, cwd=tmp_path)
    assert result.stdout.decode().splitlines() == ["in", "a", str(tmp_path.resolve())]


def test_a_failure_quotes_what_the_program_said(tmp_path):
    failing = ["sh", "-c", "echo broken >&2; exit 7"]
    assert process.run(failing, check=False).returncode == 7
    with pytest.raises(FailedError, match="sh exited with status 7: broken"):
        process.run(failing)
    with pytest.raises(FailedError, match=r"broken\nfix: see .*log"):
        process.run(failing, log=tmp_path / "log")


def test_a_missing_program_is_named(tmp_path):
    with pytest.raises(UnreachableError, match="nothing is not installed"):
        process.run([tmp_path / "nothing"])


def test_a_program_that_hangs_is_ended():
    with pytest.raises(UnreachableError, match="sleep did not finish"):
        process.run(["sleep", "30"], timeout=0.05)


def test_a_bounded_program_is_held_to_its_size_and_time():
    with Path(os.devnull).open("r+b") as null:
        with pytest.raises(process.TooMuchOutputError):
            process.bounded(["yes"], null, null, limit=1000, timeout=30)
        with pytest.raises(UnreachableError, match="did not finish"):
            process.bounded(["sh", "-c", "exec yes >&2"], null, null, limit=1000, timeout=0.05)


def test_an_attached_program_gives_the_status_that_a_shell_would():
    assert process.attach(["sh", "-c", "exit 5"]) == 5
    assert process.attach(["sh", "-c", "kill -TERM $$"]) == 143


def test_a_detached_program_gets_no_secrets(tmp_path, monkeypatch):
    monkeypatch.setenv("PROXMOX_VE_API_TOKEN", "made-up")
    os.waitpid(process.detach(["env"], log=tmp_path / "log"), 0)
    assert (tmp_path / "log").read_text() == f"PATH={process.search_path()}\n"
