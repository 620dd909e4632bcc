"""Tests of what the watcher does in a round, and of what it says."""

import json
import time
from datetime import UTC, datetime, timedelta
from types import SimpleNamespace

import pytest

from agentvm.errors import UnreachableError
from agentvm.guest.deployment import Deployment
from agentvm.guest.gateway import LogEntry
from agentvm.operations import tend, watch
from agentvm.waiting import eventually
from agentvm.work.notices import outbox, stuck
from agentvm.work.runs.follow import CollectionResult
from agentvm.work.runs.queue import Queue


@pytest.fixture
def watching(office, cli, monkeypatch):
    """Return a function that runs `runs watch`, takes one of its steps in each pause, and then stops the watcher."""
    monkeypatch.chdir(office.lab.root)

    def run(*steps, options=()):
        left = list(steps)

        def sleep(_):
            if not left:
                raise KeyboardInterrupt
            left.pop(0)()

        monkeypatch.setattr(watch, "time", SimpleNamespace(sleep=sleep, monotonic=time.monotonic))
        return cli("runs", "watch", *options)

    return run


@pytest.fixture
def tended(monkeypatch):
    """Return the result that each round of the guests will have."""
    monkeypatch.setattr(tend, "tend", lambda _: result)
    return (result := CollectionResult())


@pytest.fixture
def gateway(office, monkeypatch):
    """Give the stack a gateway, whose log has the `lines` of the returned object."""

    def log(guest, *, denied, count, ago):
        fake.asked.append((guest, ago))
        return [LogEntry.parse(f"1700000000 {guest} dns {line}") for line in fake.lines]

    office.lab.isolate()
    monkeypatch.setattr(Deployment, "gateway_client", lambda _: fake)
    return (fake := SimpleNamespace(log=log, lines=[], asked=[]))


def nothing():
    pass


@pytest.mark.parametrize(("prompt", "status", "totals"), [("commit b", 0, "2 succeeded"), ("true", 1, "1 no-changes")])
@pytest.mark.system
def test_until_idle_collects_real_runs_and_sums_them_up(desk, office, monkeypatch, prompt, status, totals):
    monkeypatch.setattr(watch, "INTERVAL", 0.05)
    office.store(outcome="failed")
    runs = [desk.run(each, "-d")["id"] for each in ("commit a", prompt)]
    ended = desk.cli("runs", "watch", "--until-idle")
    assert ended.status == status
    assert totals in ended.out.splitlines()[0]
    assert [line.split()[0] for line in ended.out.splitlines()[1:]] == runs
    assert f"agentvm runs diff --stack lab {runs[0]}" in ended.err


def test_until_idle_fails_for_failed_tests(office, watching, tended):
    office.store()
    ended = watching(
        lambda: office.store(outcome="done", tests={"outcome": "failed"}), options=["--until-idle", "--json"]
    )
    assert ended.status == 1
    assert [run["state"] for run in json.loads(ended.out)["runs"]] == ["done"]


def test_until_idle_with_no_open_run_ends_at_once(watching):
    ended = watching(options=["--until-idle"])
    assert ended.status == 0
    assert ended.out == "No run is queued or running.\n"


@pytest.mark.system
def test_a_guest_that_does_not_answer_is_mentioned_once_and_collected_later(desk, watching):
    def come_back():
        desk.agent.answers = True
        assert eventually(lambda: not Queue(desk.agent).active(), timeout=60)

    run = desk.run("commit two", "-d")["id"]
    desk.agent.answers = False
    ended = watching(nothing, nothing, come_back, nothing)
    assert ended.err.count("agent does not answer") == 1
    assert "agent's runs are no longer held up" in ended.err
    assert ended.out.count(f"Run {run} (app) succeeded") == 1


def test_with_no_open_run_nothing_is_contacted_or_read_again(office, watching, monkeypatch):
    office.store(outcome="done", notified=True)
    rounds, opened = [], []
    monkeypatch.setattr(tend, "tend", lambda deployment: rounds.append(deployment) or CollectionResult())
    monkeypatch.setattr(watch, "Deployment", lambda *parts: opened.append(parts) or Deployment(*parts))
    assert watching(nothing, nothing).out == ""
    assert rounds == []
    assert len(opened) == 1
    watching(lambda: office.store("bbbbbb"), nothing)
    assert len(rounds) == 2


def test_an_idle_watcher_retries_a_post(office, watching, webhook, monkeypatch):
    monkeypatch.setattr(outbox, "FIRST_RETRY", 0)
    office.store(outcome="done")
    webhook.statuses = [503, 503]
    ended = watching(*[nothing] * 5)
    assert len(webhook.requests) == 3
    assert ended.err.count("runs.webhook failed") == 1


def test_a_broken_stack_file_is_mentioned_once_and_the_corrected_one_is_used(office, watching, tended, tmp_path):
    def break_file():
        office.declare(nonsense=1)
        office.store(outcome="done")

    ended = watching(break_file, nothing, nothing, lambda: office.declare(notify=f"touch {tmp_path}/called"))
    assert ended.err.count("runs are not being collected") == 1
    assert (tmp_path / "called").exists()


@pytest.mark.parametrize("error", [UnreachableError("odd", "wait"), OSError("odd"), KeyError("odd")])
def test_an_error_is_mentioned_once_and_other_runs_are_still_announced(office, watching, monkeypatch, error):
    def fail(_):
        raise error

    monkeypatch.setattr(tend, "tend", fail)
    office.store()
    ended = watching(nothing, lambda: office.store("bbbbbb", outcome="done"), nothing)
    assert ended.err.count("odd") == 1
    assert "Run bbbbbb (app) succeeded" in ended.out


def test_a_damaged_record_is_mentioned_once(office, watching, tended):
    office.store()
    (office.records.directory(office.store("bbbbbb").id) / "record.json").write_text("{")
    assert watching(nothing, nothing).err.count("is damaged") == 1


def test_a_refused_host_is_announced_once_and_not_to_the_command(office, watching, tended, gateway, webhook, tmp_path):
    office.declare(webhook="hook", notify=f"touch {tmp_path}/called")
    office.store(granted=["granted.example"])
    tended.started["aaaaaa"] = datetime.now(UTC) - timedelta(hours=1)
    gateway.lines = [f"{name} not-listed" for name in ("pypi.org", "pypi.org", "granted.example", "github", "--all.x")]
    gateway.lines.append("inside.example private")
    printed = watching(nothing, options=["--json"]).out
    watching()
    assert [each["command"] for each in webhook.posted] == ["agentvm allow --stack lab --run aaaaaa pypi.org"]
    assert [json.loads(line) for line in printed.splitlines()] == webhook.posted
    assert gateway.asked[0][1][0] >= 3600
    assert not (tmp_path / "called").exists()


def test_a_flood_of_refused_hosts_is_cut_short(office, watching, tended, gateway, webhook):
    office.store()
    tended.started["aaaaaa"] = datetime.now(UTC)
    gateway.lines = ["first.example not-listed"]
    watching(lambda: gateway.lines.extend(f"h{number}.example not-listed" for number in range(99)), nothing)
    assert len(webhook.posted) == stuck.MAX_OF_A_KIND
    assert len(gateway.asked) == 2


def test_a_wait_is_announced_unless_it_is_for_a_turn(office, watching, tended, webhook, desktop):
    office.store("aaaaaa")
    office.store("bbbbbb")
    tended.reasons = {"aaaaaa": "its turn on a clean guest", "bbbbbb": "unfetched <b>work</b>\x1b[2J"}
    ended = watching(nothing)
    assert webhook.kinds == [("waiting", "bbbbbb")]
    assert "Reason: unfetched <b>work</b>\\x1b[2J" in ended.out
    assert desktop.read_text().count("Run bbbbbb (app) is waiting") == 1


@pytest.mark.parametrize(
    ("platform", "shown"), [("linux", "&lt;b&gt;\\\\074"), ("darwin", "end run\n--\nRun aaaaaa (app) is waiting")]
)
def test_the_desktop_gets_text_as_text(office, watching, tended, desktop, monkeypatch, platform, shown):
    monkeypatch.setattr("agentvm.work.notices.desktop.sys", SimpleNamespace(platform=platform))
    office.store()
    tended.reasons = {"aaaaaa": "<b>\\074"}
    watching()
    assert shown in desktop.read_text()
