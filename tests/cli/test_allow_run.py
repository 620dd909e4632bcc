"""`allow --run`, with a fake queue and a fake gateway."""

import json
from datetime import UTC, datetime, timedelta
from types import SimpleNamespace

import pytest

from agentvm.errors import UnreachableError
from agentvm.guest import clock
from agentvm.guest.deployment import Deployment
from agentvm.guest.gateway import Gateway, LogEntry
from agentvm.hosts import Power
from agentvm.hosts.local.vm import LocalVm
from agentvm.operations import lock
from agentvm.work.runs import follow
from agentvm.work.runs.record import Boundary, Checkout, Limits, Outcome, Record, Records
from tests.support import stacks

RUN, HOUR = "3fa9c1", 3600
STACK = stacks.text({"host": {"uplink": False}, "guests": {"agent": {"allow": ["pypi"]}, "other": {}}})


@pytest.fixture
def night(cli, tmp_path, monkeypatch):
    """Fake a run that has used ten minutes of its hour."""
    files, now = stacks.project(tmp_path, lab=STACK).stack(), datetime.now(UTC)
    records = Records(files)
    records.save(
        Record(
            id=RUN,
            guest="agent",
            prompt="work",
            checkout=Checkout(source="app", repository=tmp_path, name="app", commit=None),
            session="a",
            limits=Limits(seconds=HOUR),
            boundary=Boundary(image=None, policy="", checked=now, drift=[], exceptions=[]),
            snapshot="base",
            submitted=now - timedelta(minutes=30),
        )
    )
    queue = follow.CollectionResult(states={RUN: "running"}, started={RUN: now - timedelta(minutes=10)})
    night = SimpleNamespace(file=files.file, records=records, queue=queue, held=[], sent=[], recorded=None)

    def gatewayctl(_, verb, *arguments):
        if verb == "report":
            granted = [{"guest": "agent", "label": f"run-{RUN}", "entries": night.held, "seconds": 1}]
            empty = {"files": {}, "lists": {}, "filtering": True, "resolving": True, "loosened": {}}
            return json.dumps(empty | {"granted": granted})
        night.recorded = records.load(RUN).granted
        night.sent.append([verb, *(json.loads(each)["entries"] if "{" in each else each for each in arguments)])
        return b""

    monkeypatch.setattr(follow, "collect", lambda *_: queue)
    monkeypatch.setattr(lock, "cut_unfiltered", lambda _: [])
    monkeypatch.setattr(clock, "correct", lambda _: None)
    monkeypatch.setattr(LocalVm, "power", lambda _: Power.RUNNING)
    monkeypatch.setattr(Deployment, "ssh", lambda *_: None)
    monkeypatch.setattr(Gateway, "_run_gatewayctl", gatewayctl)
    return night


def end(night):
    with night.records.editing(RUN) as record:
        record.outcome = Outcome.DONE


def test_names_are_recorded_and_then_granted_for_the_rest_of_the_run(cli, night):
    ended = cli("allow", "--run", "3fa", "https://New.Example/x", "npm", "pypi.org")
    assert ended.out.startswith(f"agent may reach new.example, npm until run {RUN} ends")
    ((verb, guest, label, seconds, entries),) = night.sent
    assert [verb, guest, label, entries] == ["grant", "agent", f"run-{RUN}", ["new.example", "npm"]]
    assert int(seconds) == pytest.approx(50 * 60, abs=30)
    assert night.recorded == ["new.example", "npm"]
    assert night.file.read_text() == STACK


def test_second_grant_adds_to_the_record(cli, night):
    cli("allow", "--run", RUN, "npm")
    assert json.loads(cli("allow", "--run", RUN, "npm", "go", "--json").out)["granted"] == ["npm", "go"]
    assert night.records.load(RUN).granted == ["npm", "go"]


@pytest.mark.parametrize(("started", "seconds"), [({RUN: datetime(2999, 1, 1, tzinfo=UTC)}, HOUR), ({}, HOUR // 2)])
def test_guests_word_cannot_lengthen_the_grant(cli, night, started, seconds):
    night.queue.started = started
    assert seconds - 30 < json.loads(cli("allow", "--run", RUN, "npm", "--json").out)["seconds"] <= seconds


def test_name_on_the_list_needs_no_grant(cli, night):
    assert cli("allow", "--run", RUN, "pypi.org").out == "agent has that already.\n"
    assert night.sent == []


@pytest.mark.parametrize(
    ("queue", "arguments", "cause"),
    [
        ({"states": {RUN: "queued"}}, "npm", "is not running"),
        ({"started": {RUN: datetime(2001, 1, 1, tzinfo=UTC)}}, "npm", "time is up"),
        ({"states": {}, "silent": {"agent": UnreachableError("agent is silent", "wait")}}, "npm", "agent is silent"),
        ({}, "npm --guest other", "is in agent"),
        ({}, "192.0.2.1", "is an address"),
        ({}, "--remove npm", "was not granted npm"),
    ],
)
def test_refusal_changes_nothing(cli, night, queue, arguments, cause):
    vars(night.queue).update(queue)
    ended = cli("allow", "--run", RUN, *arguments.split())
    assert ended.status
    assert cause in ended.err
    assert night.sent == []
    assert night.records.load(RUN).granted == []


def test_run_that_is_collected_meanwhile_gets_no_grant(cli, night, monkeypatch):
    monkeypatch.setattr(lock, "require_filtered", lambda *_: end(night))
    assert "has ended" in cli("allow", "--run", RUN, "npm").err
    assert night.sent == []


@pytest.mark.parametrize(
    ("removed", "command"),
    [
        (["NPM"], ["narrow", "agent", f"run-{RUN}", ["go"]]),
        (["npm", "go"], ["revoke", "agent", f"run-{RUN}"]),
        ([], ["revoke", "agent", f"run-{RUN}"]),
    ],
)
def test_remove_takes_back_some_or_all_and_leaves_the_record(cli, night, removed, command):
    cli("allow", "--run", RUN, "npm", "go")
    night.held = ["npm", "go"]
    assert cli("allow", "--run", RUN, "--remove", *removed).status == 0
    assert night.sent[-1] == command
    assert night.records.load(RUN).granted == ["npm", "go"]


def test_refused_names_are_offered_for_the_run(cli, night, monkeypatch):
    monkeypatch.setattr(
        Gateway, "log", lambda *_, **__: [LogEntry.parse("1700000000 agent https a.example not-listed")]
    )
    assert cli("allow", "--run", RUN).out.startswith(f"agentvm allow --run {RUN} a.example --stack lab")
