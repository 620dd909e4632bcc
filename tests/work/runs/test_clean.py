"""A `clean` guest, which is rolled back before each job. This computer holds the runs until their turn."""

import json
import tarfile
from concurrent.futures import ThreadPoolExecutor

import pytest

from agentvm.errors import UnreachableError
from agentvm.operations import discard, tend
from agentvm.operations.delivery import Delivery
from agentvm.waiting import eventually
from agentvm.work.runs.queue import Queue
from agentvm.work.runs.record import Records
from tests.support.git_shell import commit, sh


class Killed(BaseException):
    """Ends a command as SIGKILL would: no handler of the product's catches it."""


@pytest.fixture(autouse=True)
def clean(desk, rollbacks, monkeypatch):
    desk.lab.guests["agent"]["clean"] = True
    desk.lab.save()
    monkeypatch.setattr(tend, "INTERVAL", 0.1)
    monkeypatch.setattr(tend, "RETRY_SECONDS", 0)
    monkeypatch.setattr("agentvm.operations.watch.INTERVAL", 0.1)
    monkeypatch.setattr("agentvm.work.notices.desktop.show", lambda _: None)


def hold(desk, *prompts):
    """Queue a run that ends at once, and these behind it. Return their ids once the guest is idle."""
    (desk.root / "jobs.json").write_text(json.dumps(["true", *prompts]))
    _, *held = desk.cli("run", "--each", desk.root / "jobs.json", "--repo", desk.app, "--detach").out.split()
    assert eventually(lambda: not Queue(desk.agent).active(), timeout=60)
    return held


def reason(desk):
    return desk.cli_json("runs")["runs"][-1]["waits_for"]


def test_each_job_gets_a_rolled_back_guest_and_the_code_as_it_was_when_queued(desk, rollbacks, monkeypatch):
    monkeypatch.setenv("PASSWORD", "made-up")
    first = desk.run("wait_for_go; rm $DEV/go; commit two; echo note > ~/notes", "--detach")
    (desk.app / "draft").write_text("then ")
    second = desk.run(
        'echo $(cat draft) $(ls) "$PASSWORD" > $DEV/.cache/seen; commit x', "--dirty", "--env", "PASSWORD", "-d"
    )
    sh(desk.app, f"echo now > draft; {commit('later')}")
    assert reason(desk) == "its turn has not come"
    assert desk.cli_json("runs", "show")["state"] == "waiting"
    assert rollbacks == ["base"]
    assert Queue(desk.agent).active() == [first["id"]]

    (desk.agent.home / "go").touch()
    assert desk.cli("runs", "watch", "--until-idle").status == 0
    assert rollbacks == ["base", "base"]
    assert (desk.agent.home / ".cache/seen").read_text() == "then draft one made-up\n"
    assert list(desk.agent.homes) == [second["checkout"]["name"]]
    with tarfile.open(desk.cli_json("runs", "show", first["id"])["notes"][-1].split()[-1]) as leftovers:
        assert "notes" in leftovers.getnames()


def test_a_run_waits_with_a_reason_and_never_starts_on_a_dirty_guest(desk, rollbacks):
    hold(desk, "commit two")
    sh(desk.agent.home, "mkdir work/own; echo mine > work/own/draft")
    assert "work would be lost" in reason(desk)
    assert "Nothing was queued" in desk.cli("run", "--repo", desk.app, "commit three").err
    desk.agent.answers = False
    assert "agent does not answer" in reason(desk)
    desk.agent.answers = True
    assert desk.cli("stop").status == 0
    assert reason(desk) == "agent is off; run `agentvm start`"
    assert rollbacks == ["base"]
    assert (desk.agent.home / "work/own/draft").exists()
    assert "1 waiting on this computer" in desk.cli("status").out
    assert desk.cli_json("runs", "stop")["runs"][0]["outcome"] == "stopped"


def test_a_held_run_outlasts_a_rollback_and_a_rebuild_but_not_its_guest(desk):
    (held,) = hold(desk, "commit two")
    assert desk.cli_json("runs", "show")["state"] == "waiting"
    assert desk.cli("rollback").status == 0
    discard.close_records(desk.lab.deployment(), ["agent"], is_rebuilt=True)
    assert Records(desk.lab.files).load(held).is_held
    discard.close_records(desk.lab.deployment(), ["agent"])
    assert desk.states() == ["no-changes", "lost"]
    assert desk.resume(held)["work"][0]["commits"][0]["subject"] == "Add two"


def test_a_run_whose_checkout_cannot_be_made_holds_up_no_other(desk):
    desk.declare_app(files=[".env"])
    (desk.app / ".env").touch()
    hold(desk, "commit two", "commit three")
    (desk.app / ".env").unlink()
    assert desk.states() == ["no-changes", "failed", "waiting"]
    (desk.app / ".env").touch()
    assert desk.cli("runs", "attach").status == 0


def test_a_job_runs_once_though_its_tender_is_killed_at_each_step(desk, monkeypatch):
    (held,) = hold(desk, "echo ran >> $DEV/.cache/seen; commit two")
    for owner, name in ((Queue, "forget"), (Queue, "renew"), (Queue, "homes"), (Delivery, "add"), (Queue, "submit")):

        def do_it_and_die(*arguments, step=getattr(owner, name)):  # noqa: B008
            step(*arguments)
            raise Killed

        with monkeypatch.context() as patch:
            patch.setattr(owner, name, do_it_and_die)
            with pytest.raises(Killed):
                tend.tend(desk.lab.deployment())
    assert desk.cli("runs", "attach", held).status == 0
    assert (desk.agent.home / ".cache/seen").read_text() == "ran\n"


def test_a_job_that_arrived_keeps_its_record_though_the_answer_was_lost(desk, monkeypatch):
    def lose_the_answer(*arguments, submit=Queue.submit):
        submit(*arguments)
        raise UnreachableError("agent does not answer", "wait")

    monkeypatch.setattr(Queue, "submit", lose_the_answer)
    assert "1 of 1 jobs were queued" in desk.cli("run", "--repo", desk.app, "commit two").err
    assert desk.reaches("done")


def test_two_tenders_send_each_job_once(desk, rollbacks):
    def tend_until_idle(deployment):
        assert eventually(lambda: not tend.tend(deployment).states, timeout=120)

    hold(desk, "commit two", "commit three")
    with ThreadPoolExecutor() as pool:
        list(pool.map(tend_until_idle, [desk.lab.deployment() for _ in range(2)]))
    assert desk.states() == ["no-changes", "done", "done"]
    assert len(rollbacks) == 3
