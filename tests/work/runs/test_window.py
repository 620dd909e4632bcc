"""`setup_allow`, which the workstation opens for a set-up. tests/guest/ has the gateway's side."""

from datetime import timedelta

import pytest

from agentvm.errors import UnreachableError
from agentvm.guest import grants
from agentvm.waiting import eventually
from agentvm.work.runs.queue import Queue
from agentvm.work.runs.record import Records

LOOK = "if test -e $DEV/open; then echo {0} open; else echo {0} closed; fi >> $DEV/seen"


class Gateway:
    """Keeps the file `open` in dev's home for as long as the guest has a grant."""

    def __init__(self, home):
        self.sign, self.seen, self.opened, self.can_revoke = home / "open", home / "seen", set(), True

    def grant(self, deployment, guest, label, entries, seconds):
        self.opened.add(label)
        self.sign.touch()

    def revoke(self, deployment, guest, label):
        if not self.can_revoke:
            raise UnreachableError("the gateway does not answer", "wait")
        self.sign.unlink(missing_ok=True)


@pytest.fixture(autouse=True)
def gateway(desk, monkeypatch):
    gateway = Gateway(desk.agent.home)
    monkeypatch.setattr(grants, "needs_grant", lambda *_: True)
    monkeypatch.setattr(grants, "grant", gateway.grant)
    monkeypatch.setattr(grants, "revoke", gateway.revoke)
    monkeypatch.setattr("agentvm.operations.tend.INTERVAL", 0.1)
    declare(desk, LOOK.format("set-up"))
    return gateway


def declare(desk, setup, **keys):
    desk.declare_app(setup=setup, setup_allow=["packages.example"], **keys)


def waits_at(desk, record, gate):
    return eventually(lambda: Queue(desk.agent).report([record["id"]]).jobs[record["id"]].gate == gate, timeout=60)


def test_it_is_open_for_the_owners_code_alone(desk, gateway):
    declare(desk, LOOK.format("set-up"), test=LOOK.format("test"))
    first = desk.run(f"{LOOK.format('agent')}; commit two")
    assert gateway.seen.read_text().splitlines() == ["set-up open", "agent closed", "set-up closed", "test closed"]

    desk.resume("last", "commit three")
    Queue(desk.agent).homes("remove", first["checkout"]["name"])
    resumed = desk.resume("last", "commit four")
    desk.resume("last", "--from", resumed["work"][0]["ref"], "commit five")
    assert gateway.opened == {f"setup-{first['id']}"}


def test_a_job_waits_for_the_workstation_behind_those_that_do_not(desk, gateway):
    desk.git("clone -q . ../plain")
    (desk.root / "jobs.yaml").write_text("- {prompt: commit two, repo: app}\n- {prompt: commit three, repo: plain/}\n")
    queued = desk.cli("run", "--each", desk.root / "jobs.yaml", "--detach")
    waiting, _ = queued.out.split()
    assert f"must stay awake to open and close `setup_allow` for {waiting}." in queued.err
    assert waits_at(desk, {"id": waiting}, "open")
    assert Queue(desk.agent).active() == [waiting]
    assert not gateway.seen.exists()
    assert desk.cli("runs", "attach").status == 0


def test_it_closes_after_a_failed_or_stopped_set_up_and_opens_for_the_next_try(desk, gateway):
    declare(desk, "exit 7")
    assert desk.run("commit two", status=1)["outcome"] == "setup-failed"
    assert not gateway.sign.exists()

    declare(desk, "sleep 600")
    second = desk.resume("last", "--detach")
    assert waits_at(desk, second, "open")
    assert desk.states() == ["setup-failed", "running"]
    assert gateway.sign.exists()
    assert desk.cli_json("runs", "stop")["runs"][0]["outcome"] == "stopped"
    assert not gateway.sign.exists()


def test_it_does_not_open_for_a_checkout_in_which_a_deleted_run_worked(desk, gateway):
    declare(desk, "exit 7")
    first = desk.run("commit two", status=1)
    declare(desk, "ls >> $DEV/seen")
    desk.resume("last")
    assert desk.cli("runs", "rm", "--force", "last").status == 0
    desk.resume(first["id"])
    assert gateway.seen.read_text().split() == ["one", "one"]


def test_a_guest_that_lies_does_not_get_it_opened_again(desk, gateway):
    record = desk.run("wait_for_go", "--detach")
    for gate, is_open in (("open", True), ("close", False), ("open", False)):
        job = f'"{record["id"]}": {{"state": "running", "gate": "{gate}"}}'
        desk.agent.lies["report"] = f"""echo '{{"now": 1, "jobs": {{{job}}}}}'"""
        desk.states()
        assert gateway.sign.exists() == is_open


def test_no_agent_starts_until_it_is_known_to_be_closed_and_other_runs_are_collected(desk, gateway):
    desk.git("clone -q . ../plain")
    gateway.can_revoke = False
    desk.cli_json("run", "--repo", desk.root / "plain", "commit two", "--detach")
    record = desk.run("commit three", "--detach")
    assert waits_at(desk, record, "open")
    Queue(desk.agent).proceed(record["id"], "open")
    with Records(desk.lab.files).editing(record["id"]) as edited:
        edited.window.ends = edited.submitted + timedelta(hours=1)
    assert waits_at(desk, record, "close")
    assert [run["state"] for run in desk.cli_json("runs", status=3)["runs"]] == ["done", "running"]
    assert waits_at(desk, record, "close")

    with Records(desk.lab.files).editing(record["id"]) as edited:
        edited.window.ends -= timedelta(hours=2)
    desk.cli_json("runs", status=3)
    assert waits_at(desk, record, "close")  # The gateway's own clock may have stood still.
    gateway.can_revoke = True
    assert desk.reaches("done", "done")
