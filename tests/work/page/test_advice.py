"""The group and the commands that the page gives to each run."""

import shlex

import pytest
import typer

from agentvm.cli import build_app
from agentvm.work.page.advice import Group, commands, group
from agentvm.work.runs import record

WORK = {"after": {"a.py": "a\n"}}
CASES = [
    (WORK, Group.READY, "runs merge --stack home abc123"),
    ({"after": {"Makefile": "a\n"}}, Group.READY, "runs diff --stack home abc123"),
    (WORK | {"tests": record.Tests(outcome="failed")}, Group.TROUBLE, 'run --stack home --resume abc123 "Make the'),
    (WORK | {"tests": record.Tests(outcome="not-run")}, Group.TROUBLE, "runs diff --stack home abc123"),
    (WORK | {"outcome": "time-limit"}, Group.TROUBLE, "run --stack home --resume abc123"),
    ({"outcome": "not-fetched"}, Group.TROUBLE, "salvage --stack home agent"),
    ({"outcome": "lost"}, Group.TROUBLE, "runs rm --stack home abc123"),
    ({"outcome": "no-changes"}, Group.QUIET, 'run --stack home --resume abc123 "PROMPT"'),
    ({"outcome": None}, Group.GOING, "runs attach --stack home abc123"),
]


@pytest.mark.parametrize(("fields", "expected", "first"), CASES)
def test_the_first_command_fits_the_outcome(store, fields, expected, first):
    run = store.add("abc123", **fields)
    assert group(run, is_resumed=False) is expected
    assert commands(run, "home")[0].line.startswith(f"agentvm {first}")


def test_a_run_that_was_resumed_needs_nothing_more(store):
    assert group(store.add("abc123", outcome="time-limit"), is_resumed=True) is Group.QUIET


def test_a_second_pull_request_is_not_offered(store):
    run = store.add("abc123", pull_request="https://example.org/1", **WORK)
    assert [command for command in commands(run, "home") if " pr " in command.line] == []


def test_agentvm_accepts_every_command(store):
    runs = [store.add(f"run{number}", **fields) for number, (fields, _, _) in enumerate(CASES)]
    for line in {command.line for run in runs for command in commands(run, "home")}:
        command, words = typer.main.get_command(build_app()), shlex.split(line)[1:]
        while hasattr(command, "list_commands"):
            command = command.get_command(None, words.pop(0))
        assert command, line
        with command.make_context("agentvm", words) as context:
            assert context.args == [], line
