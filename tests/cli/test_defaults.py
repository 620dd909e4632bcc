"""The guest and the repository that a command uses when the user names none."""

import pytest

from agentvm.errors import InputError
from agentvm.guest.deployment import Deployment
from agentvm.project import edit
from agentvm.spec.jobs import read_options
from agentvm.work.runs import request
from tests.support import stacks
from tests.support.git_shell import sh

STACK = "config:\n  agentvm:host: {uplink: no}\n  agentvm:guests:\n    day: {}\n    night:\n      default: yes\n"


@pytest.fixture
def stack(tmp_path, monkeypatch):
    files = stacks.project(tmp_path / "project", local=STACK).stack()
    sh(tmp_path, "git init -q project; git init -q app; mkdir app/src plain")
    monkeypatch.setenv("AGENTVM_PROJECT", str(files.project.root))
    return files


def plan(directory, monkeypatch, **keys):
    monkeypatch.chdir(directory)
    (job,) = request.plan_one(Deployment.open(), read_options({"prompt": "work", **keys}), ())
    return job


@pytest.mark.parametrize("line", ["exec -- true", "cp :a .", "push app", "pull app"])
def test_daily_commands_use_the_default_guest(cli, stack, monkeypatch, line):
    def refuse(_, machine, user):
        raise InputError(f"it was {machine.name}", "")

    monkeypatch.setattr(Deployment, "connect", refuse)
    assert "it was night" in cli(*line.split()).err


@pytest.mark.parametrize(
    "line", ["rebuild", "rollback", "snapshot --delete mine", "allow example.org", "run --repo app --fresh work"]
)
def test_commands_that_lose_or_grant_something_need_a_name(cli, stack, line):
    assert "several guests" in cli(*line.split()).err


def test_status_still_shows_every_guest(cli, stack):
    assert "day" in cli("status").out


def test_only_one_guest_is_the_default(cli, stack):
    stack.file.write_text(STACK.replace("day: {}", "day: {default: true}"))
    assert "guests.night.default: day is the default too" in cli("check").err


def test_a_run_takes_the_repository_that_you_are_in(stack, tmp_path, monkeypatch):
    job = plan(tmp_path / "app/src", monkeypatch)
    assert job.source.path == tmp_path / "app"
    assert job.guest == "night"


@pytest.mark.parametrize(("directory", "cause"), [("project/stacks", "holds the stack"), ("plain", "no repository")])
def test_a_run_never_guesses_another_repository(stack, tmp_path, monkeypatch, directory, cause):
    with pytest.raises(InputError, match=cause):
        plan(tmp_path / directory, monkeypatch)


def test_a_home_directory_in_git_is_not_sent_unasked(stack, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path / "app"))
    with pytest.raises(InputError, match="your home directory"):
        plan(tmp_path / "app/src", monkeypatch)


def test_a_default_guest_that_has_a_repository_gets_no_other(stack, tmp_path, monkeypatch):
    edit.set_key(stack, ("repos", "own"), {"source": ".", "guest": "night"})
    assert plan(tmp_path / "project", monkeypatch).source.name == "own"
    with pytest.raises(InputError, match="to another repository"):
        plan(tmp_path / "app", monkeypatch)
