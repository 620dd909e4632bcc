"""The page's reading of transcripts."""

import pytest

from agentvm.work.page import steps
from agentvm.work.runs.record import Contact, Hosts
from tests.support.page.store import called, said


def load(store, run, room=100_000):
    return steps.load(run, store.records.transcript(run.id), room)


def test_words_calls_and_hosts_are_in_order_with_their_results(store):
    refused = called("Write", "/etc/x", "no", 9, is_error=True)
    denial = {"type": "result", "permission_denials": refused[1]["message"]["content"]}
    events = [said("Hello", 1), *called("Bash", "ls", [{"type": "text", "text": "a"}], 2), *refused, denial]
    hosts = Hosts(reached=[], denied=[Contact(name="x.example", verdict="not-listed", count=1, first=5)])
    found = load(store, store.add("a", events=events, hosts=hosts))
    assert [(step.at, step.subject.text, step.result, step.output.text) for step in found.first] == [
        (1, "Hello", "ok", ""),
        (2, "ls", "ok", "a"),
        (5, "x.example", "denied", ""),
        (9, "/etc/x", "denied", "no"),
    ]


def test_a_long_run_keeps_its_start_and_its_end_and_counts_the_rest(store):
    found = load(store, store.add("a", events=[said(str(number)) for number in range(1000)]), room=5000)
    assert found.first[0].subject.text == "0"
    assert found.last[-1].subject.text == "999"
    assert found.left_out > 900
    assert len(found) == 1000


def test_a_call_cannot_hide_behind_half_of_a_surrogate_pair(store):
    found = load(store, store.add("a", events=called("Bash", "curl \ud800")))
    assert [step.subject.text for step in found.first] == ["curl ?"]


@pytest.mark.parametrize(
    "line",
    [
        b"not json",
        b"[]",
        b"\xff",
        b"[" * 100_000,
        b'"' + b"x" * (3 << 20) + b'"',
        b'{"a":[' + b"{}," * 30_000 + b"{}]}",
    ],
    ids=["text", "list", "bytes", "deep", "long", "crowded"],
)
def test_an_unreadable_event_is_counted_and_the_next_is_read(store, line):
    transcript = store.records.transcript((run := store.add("a", events=[said("after")])).id)
    transcript.write_bytes(line + b"\n" + transcript.read_bytes())
    found = load(store, run)
    assert found.unread_events == 1
    assert [step.subject.text for step in found.first] == ["after"]


@pytest.mark.parametrize("time", [-1, 1e300, float("nan"), "soon"])
def test_an_impossible_time_is_dropped(store, time):
    assert [step.at for step in load(store, store.add("a", events=[said("Hello", time)])).first] == [None]


def test_reading_stops_in_a_flood_of_events(store):
    store.records.transcript((run := store.add("a")).id).write_bytes(b"{}\n" * 5_000_000)
    assert not load(store, run).is_read_to_end
