"""Tests that each notice is raised once, and that the webhook and `runs.notify` fail and recover separately."""

import pytest

from agentvm import files
from agentvm.engine import secret_store
from agentvm.work.notices import outbox, posting, stuck
from agentvm.work.runs import notify
from tests.support.notices import TOKEN


@pytest.fixture
def retry_at_once(monkeypatch):
    monkeypatch.setattr(outbox, "FIRST_RETRY", 0)


@pytest.fixture
def calls(tmp_path):
    (path := tmp_path / "calls").touch()
    return path


@pytest.mark.system
def test_a_real_run_is_posted_to_the_url_in_a_real_secret(desk, hook):
    assert desk.cli("secret", "set", "hook", stdin=hook.url).status == 0
    desk.declare(runs={"webhook": "hook"})
    run = desk.run("commit two")["id"]
    desk.cli("runs")
    (posted,) = hook.posted
    assert posted["title"] == f"Run {run} (app) succeeded"
    assert posted["message"] == f"Outcome: done, 1 commit.\nagentvm runs diff --stack lab {run}"


def test_a_secret_that_is_not_set_is_a_warning_with_a_fix(office, cli, monkeypatch):
    monkeypatch.chdir(office.lab.root)
    office.declare(webhook="hook")
    office.store(outcome="done")
    listed = cli("runs")
    assert listed.status == 0
    assert "agentvm secret set hook" in listed.err


@pytest.mark.parametrize(
    ("fields", "command"),
    [
        ({"outcome": "done", "tests": {"outcome": "failed", "detail": "private"}}, "runs show --stack lab aaaaaa"),
        ({"outcome": "time-limit", "detail": "private", "answer": "private"}, "run --stack lab --resume aaaaaa"),
    ],
)
def test_a_notice_has_the_next_command_and_nothing_private(office, webhook, fields, command):
    office.store(**fields)
    office.notify()
    assert webhook.posted[0]["command"] == f"agentvm {command}"
    assert b"private" not in webhook.requests[0].body


@pytest.mark.parametrize("command", ["true", "false"])
def test_setting_a_webhook_replays_nothing(office, webhook, command):
    office.declare(notify=command)
    office.store("aaaaaa", outcome="done", notified=True)
    office.store("bbbbbb", outcome="done")
    office.notify()
    office.declare(notify=command, webhook="hook")
    office.store("cccccc", outcome="done")
    office.notify()
    assert webhook.kinds == [("ended", "cccccc")]


def test_a_failed_post_is_retried_later_without_calling_the_command_again(office, webhook, calls, capfd, monkeypatch):
    office.declare(webhook="hook", notify=f"echo called >> {calls}")
    office.store(outcome="done")
    webhook.statuses = [503, 503]
    office.notify()
    office.notify()
    assert len(webhook.requests) == 1
    monkeypatch.setattr(outbox, "FIRST_RETRY", 0)
    for _ in range(3):
        office.notify()
    assert len(webhook.requests) == 3
    assert calls.read_text() == "called\n"
    printed = capfd.readouterr().err
    assert printed.count("runs.webhook failed") == 1
    assert TOKEN not in printed + (office.records.directory("aaaaaa") / "notices.json").read_text()


def test_a_failed_command_is_retried_without_posting_again(office, webhook, calls):
    office.declare(webhook="hook", notify=f"echo called >> {calls}; false")
    office.store(outcome="done")
    office.notify()
    office.notify()
    assert calls.read_text() == "called\n" * 2
    assert len(webhook.requests) == 1


def test_a_watcher_backs_off_from_a_failed_command_until_it_is_edited(office, calls):
    office.store(outcome="done")
    with notify.backing_off():
        for word in ("first", "first", "second"):
            office.declare(notify=f"echo {word} >> {calls}; false")
            office.notify()
    assert calls.read_text().split() == ["first", "second"]


@pytest.mark.parametrize(
    ("failures", "since", "is_due"),
    [(1, 29, False), (1, 31, True), (3, 119, False), (3, 121, True), (500, 3601, True), (3, -86400, True)],
)
def test_the_wait_doubles_up_to_an_hour(monkeypatch, failures, since, is_due):
    monkeypatch.setattr("time.time", lambda: 10**6 + since)
    assert outbox.Attempts(failures=failures, last=10**6, target="a").is_due("a") is is_due


def test_a_corrected_secret_is_tried_at_once(office, webhook, monkeypatch):
    office.store(outcome="done")
    webhook.statuses = [404]
    office.notify()
    monkeypatch.setattr(secret_store, "versions", lambda *_: {"hook": "new"})
    office.notify()
    assert len(webhook.requests) == 2


@pytest.mark.parametrize(("status", "tried"), [(400, 2), (503, 1)])
def test_only_a_server_that_is_down_holds_up_the_next_notice(office, webhook, status, tried):
    office.store("aaaaaa", outcome="done")
    office.store("bbbbbb", outcome="done")
    webhook.statuses = [status]
    office.notify()
    assert len(webhook.requests) == tried


def test_an_old_notice_is_given_up(office, webhook, retry_at_once, monkeypatch):
    office.store(outcome="done")
    webhook.statuses = [503]
    office.notify()
    monkeypatch.setattr(posting, "GIVE_UP_AFTER", -1)
    office.notify()
    assert len(webhook.requests) == 1


def test_a_request_for_help_is_not_posted_after_its_run_has_ended(office, webhook):
    office.store()
    stuck.note_waiting(office.deployment, {"aaaaaa": "its guest is stopped"})
    office.store(outcome="stopped")
    office.notify()
    assert webhook.kinds == [("ended", "aaaaaa")]


def test_a_queue_ends_with_one_summary_that_the_command_does_not_get(office, webhook, calls):
    office.declare(webhook="hook", notify=f"echo $AGENTVM_RUN_ID >> {calls}")
    office.store("000000", outcome="done", batch="alone")
    office.store("aaaaaa", outcome="done", batch="night")
    office.store("bbbbbb", batch="night")
    office.notify()
    office.store("bbbbbb", outcome="failed", batch="night")
    office.store("cccccc", outcome="done", batch="night")
    office.notify()
    office.notify()
    assert [kind for kind, _ in webhook.kinds] == ["ended"] * 4 + ["queue-ended"]
    assert webhook.posted[-1]["title"] == "The queue has ended: 2 of 3 runs succeeded"
    assert calls.read_text().split() == ["000000", "aaaaaa", "bbbbbb", "cccccc"]


def test_an_edit_to_the_record_during_the_command_is_kept(office):
    path = office.records.directory(office.store(outcome="done").id) / "record.json"
    files.write(edited := path.with_name("edited"), path.read_text().replace('"notes": []', '"notes": ["new"]'))
    office.declare(notify=f"mv {edited} {path}")
    office.notify()
    assert office.records.load("aaaaaa").notes == ["new"]
    assert office.records.load("aaaaaa").notified


@pytest.mark.parametrize("status", [0, 1])
def test_a_run_that_is_removed_during_the_command_stays_removed(office, status):
    directories = [office.records.directory(office.store(run, outcome="done").id) for run in ("aaaaaa", "bbbbbb")]
    office.declare(notify=f"rm -r {directories[0]} {directories[1]}; exit {status}")
    office.notify()
    assert not any(directory.exists() for directory in directories)


def test_a_damaged_file_of_notices_stops_nothing(office, webhook):
    files.write(office.records.directory(office.store(outcome="done").id) / "notices.json", "{")
    office.notify()
    assert webhook.kinds == [("ended", "aaaaaa")]
