"""A `run` that fails or is interrupted leaves nothing unaccounted for, and is finished by repeating it."""

import pytest

from agentvm.errors import FailedError
from agentvm.work.runs import workspace
from agentvm.work.runs.queue import Queue
from tests.support.git_shell import commit, sh


class Killed(BaseException):
    """Imitates a kill signal: agentvm catches this nowhere."""


@pytest.fixture
def run_each(desk):
    """The arguments that queue one job in each of two guests."""
    desk.add_guest("second")
    (jobs := desk.root / "jobs.yaml").write_text("- commit a\n- commit b\n")
    return ["run", "--each", jobs, "--repo", desk.app]


def fail_second_call(patch, owner, name, error, *, done):
    real, calls = getattr(owner, name), []

    def failing(*arguments, **options):
        calls.append(name)
        result = real(*arguments, **options) if done or len(calls) != 2 else None
        if len(calls) == 2:
            raise error
        return result

    patch.setattr(owner, name, failing)


def checkouts(desk):
    return sorted(name for guest in desk.guests.values() for name in guest.homes)


def assert_each_ran_once(desk):
    runs = desk.cli_json("runs")["runs"]
    assert sorted((run["prompt"], run["outcome"]) for run in runs) == [("commit a", "done"), ("commit b", "done")]
    assert checkouts(desk) == sorted(run["checkout"]["name"] for run in runs)


@pytest.mark.parametrize("error", [FailedError("the push failed", ""), KeyboardInterrupt()], ids=["failed", "ctrl-c"])
def test_nothing_is_queued_or_left_unless_every_checkout_was_made(desk, run_each, monkeypatch, error):
    with monkeypatch.context() as patch:
        fail_second_call(patch, workspace, "push", error, done=True)
        ended = desk.cli(*run_each)
    assert desk.states() == []
    assert checkouts(desk) == []
    assert ended.status
    assert "Nothing was queued." in ended.err


def test_repeating_queues_only_the_jobs_that_reached_no_queue(desk, run_each, monkeypatch):
    run_each, refreshed = [*run_each, "--fresh", "--force"], []
    monkeypatch.setattr(
        "agentvm.operations.snapshots.reset_to_base",
        lambda _, machines, *__, **___: refreshed.extend(m.name for m in machines),
    )
    with monkeypatch.context() as patch:
        fail_second_call(patch, Queue, "submit", FailedError("the queue failed", ""), done=False)
        ended = desk.cli(*run_each)
    assert len(desk.cli_json(*run_each)["runs"]) == 2
    assert_each_ran_once(desk)
    assert refreshed.count("agent") == 1
    assert "1 of 2 jobs were queued" in ended.err


@pytest.mark.parametrize(("owner", "name"), [(workspace, "push"), (Queue, "submit")], ids=["push", "submit"])
def test_repeating_finishes_a_command_that_was_killed(desk, run_each, monkeypatch, owner, name):
    with monkeypatch.context() as patch:
        fail_second_call(patch, owner, name, Killed(), done=True)
        with pytest.raises(Killed):
            desk.cli(*run_each)
    desk.cli_json(*run_each)
    assert_each_ran_once(desk)


def test_a_branch_that_the_origin_has_renamed_is_fetched_and_a_failure_has_gits_reason(desk, monkeypatch):
    url = "git@forge.invalid:team/app"
    desk.git(f"config --global url.{desk.app}.insteadOf {url}")
    sh(desk.app, f"git checkout -qb fix; {commit('aside')}")
    for branch in ("fix", "fix/login", "fix"):
        desk.git(f"branch -M {branch}")
        (record,) = desk.cli_json("run", "--repo", url, "--branch", branch, "true", "--detach")["runs"]
        assert record["checkout"]["commit"] == desk.git("rev-parse HEAD")
    monkeypatch.setenv("GIT_SSH_COMMAND", "echo the reason >&2; false")
    assert "the reason" in desk.cli("run", "--repo", "git@forge.invalid:team/other", "true").err
