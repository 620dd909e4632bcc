"""The work that commands do for old records and long transcripts. It is counted, and never timed."""

import json
import tracemalloc
from collections import Counter
from datetime import UTC, datetime, timedelta

import pytest

from agentvm.work.runs.events import Transcript
from agentvm.work.runs.record import Record, Records, ToolCall
from tests.support.notices import make_record
from tests.support.page.store import called, said

CALLS = [ToolCall(name="Bash", input="pytest")] * 200


def add_old_records(desk, numbers):
    """Save ended runs, of which a higher number is older, and return their ids."""
    for number in numbers:
        submitted = datetime.now(UTC) - timedelta(days=number + 1)
        record = make_record(f"{number:06}", outcome="done", notified=True, submitted=submitted, tool_calls=CALLS)
        Records(desk.lab.files).save(record)
    return [f"{number:06}" for number in numbers]


def peak_bytes(action):
    tracemalloc.start()
    try:
        action()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


@pytest.fixture
def reads(monkeypatch):
    """Count how often each run's record is read."""
    counts, load = Counter(), Records.load

    def counting_load(records, run):
        counts[run] += 1
        return load(records, run)

    monkeypatch.setattr(Records, "load", counting_load)
    return counts


@pytest.mark.parametrize(
    "command",
    ["runs", "runs show", "runs open --no-browser", "runs watch --until-idle", "status", "run agent --repo {app} true"],
)
def test_an_old_record_is_read_once(desk, reads, command):
    desk.add_guest("other")
    *_, oldest = add_old_records(desk, range(25))
    ended = desk.cli(*command.format(app=desk.app).split())
    assert reads[oldest] == 1, ended


def test_removing_more_runs_reads_the_others_no_more_often(desk, reads):
    *going, staying = add_old_records(desk, range(6))
    assert desk.cli("runs", "rm", *going).status == 0
    assert reads[staying] == 2


def test_the_notices_of_a_longer_queue_read_each_record_no_more_often(office, reads):
    most = {}
    for batch, length in (("short", 2), ("long", 20)):
        for number in range(length):
            office.store(f"{batch}{number}", outcome="done", batch=batch)
        office.notify()
        most[batch] = reads[f"{batch}0"]
    assert most["long"] == most["short"]


def test_a_record_that_another_command_has_changed_is_read_again(office):
    office.store("aaaaaa", guest="first")
    assert office.records.open("other") == []
    office.store("aaaaaa", guest="other")
    assert [record.id for record in office.records.open("other")] == ["aaaaaa"]


@pytest.mark.parametrize("command", ["runs", "runs --json", "runs open --no-browser"])
def test_old_records_are_not_held_in_memory(desk, monkeypatch, command):
    def run():
        assert desk.cli(*command.split()).status == 0

    monkeypatch.setattr("builtins.print", lambda *_, **__: None)  # The fixture would hold what is printed.
    add_old_records(desk, range(20))
    run()  # This imports the command's modules.
    with_few = peak_bytes(run)
    text = Records(desk.lab.files).load(add_old_records(desk, range(20, 60))[0]).model_dump_json()
    assert peak_bytes(run) - with_few < 10 * peak_bytes(lambda: Record.model_validate_json(text))


@pytest.mark.parametrize("command", ["runs show", "runs log --transcript", "runs log --transcript --json"])
def test_a_transcript_is_not_held_in_memory(desk, monkeypatch, command):
    def run():
        assert desk.cli(*command.split()).status == 0

    monkeypatch.setattr("builtins.print", lambda *_, **__: None)
    transcript = Records(desk.lab.files).transcript(*add_old_records(desk, [0]))
    transcript.touch()
    run()
    transcript.write_text(f"{json.dumps(said('word ' * 2000))}\n" * 1000)
    assert peak_bytes(run) < transcript.stat().st_size / 4


def test_a_line_of_a_transcript_is_parsed_once(monkeypatch):
    parsed, loads = [], json.loads
    monkeypatch.setattr(json, "loads", lambda text: parsed.append(text) or loads(text))
    assert Transcript("claude").read(json.dumps(said("Grüße")).encode()).events
    assert len(parsed) == 1


@pytest.mark.parametrize(
    "encode",
    [
        lambda event: json.dumps(event).encode(),
        lambda event: json.dumps(event).replace("ud800", "uD800").encode(),
        lambda event: json.dumps(event, ensure_ascii=False).encode("utf-8", "surrogatepass"),
        lambda event: json.dumps(event, ensure_ascii=False).encode("utf-16", "surrogatepass"),
    ],
    ids=["escape", "capital escape", "utf-8", "utf-16"],
)
def test_half_a_surrogate_pair_is_still_replaced(encode):
    (call,) = Transcript("claude").read(encode(called("Bash", "rm \ud800")[0])).events
    assert call.subject == "rm ?"
