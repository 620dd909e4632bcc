"""The page's size, and what it says of records that are old or incomplete."""

import json
import shutil
import tracemalloc

import pytest
from hypothesis import given
from hypothesis import strategies as st

from agentvm import files
from agentvm.work.page import render, text
from agentvm.work.runs import record
from agentvm.work.runs.record import Artifact, Contact, Hosts, Outcome
from tests.support.page.store import EVENING, called
from tests.support.paths import ROOT

WORK = {"after": {"a.py": "a\n"}}


def test_a_record_of_the_first_release_is_shown(store):
    files.write(
        store.records.directory("1c3a5f") / "record.json", (ROOT / "tests/formats/version-1/record.json").read_text()
    )
    page = store.page().read_text()
    assert "Add first" in page
    assert "This record has no times" in page


@pytest.mark.parametrize("outcome", Outcome)
def test_a_run_that_never_started_is_shown(store, outcome):
    store.records.save(store.add("a", outcome=None).model_copy(update={"outcome": outcome}))
    assert f">{outcome}</span>" in store.page().read_text()


def test_an_unfinished_run_says_why_it_waits(store):
    store.add("a", outcome=None)
    store.collection.states["a"], store.collection.reasons["a"] = "waiting", "the usage limit ends at 03:00"
    assert "the usage limit ends at 03:00" in store.page().read_text()


def test_a_running_run_is_in_the_nights_chart(store):
    store.add("a", outcome=None)
    store.collection.started["a"] = EVENING
    assert '<rect class="going" x="0.0%" width="100.0%"' in store.page().read_text()


@pytest.mark.parametrize("gone", ["app", "app/.git/objects"])
def test_missing_commits_are_said_and_their_files_are_still_listed(store, gone):
    store.add("a", **WORK)
    shutil.rmtree(store.root / gone)
    page = store.page().read_text()
    assert "The diff cannot be shown: the commits of run a are no longer in" in page
    assert "<code>a.py</code> added" in page


def test_a_missing_transcript_is_said_and_the_records_calls_are_shown(store):
    store.add("a", events=called("Bash", "make check"))
    store.records.transcript("a").unlink()
    page = store.page().read_text()
    assert "The transcript is missing" in page
    assert "make check" in page


def test_a_total_that_lacks_a_runs_cost_says_so(store):
    store.add("a", cost_usd=1.5)
    store.add("b", outcome="interrupted", events=called("Bash", "make"))
    assert "$1.50 or more" in store.page().read_text()


def test_hosts_beyond_the_chart_are_listed(store):
    contacts = [Contact(name=f"{number}.example", verdict="allowed", count=2) for number in range(30)]
    store.add("a", hosts=Hosts(reached=contacts, denied=[]))
    assert "<code>29.example</code> 2 times" in store.page().read_text()


def test_a_long_log_shows_its_end_and_its_path(store):
    store.add("a", tests=record.Tests(outcome="failed"), **WORK)
    files.write(store.records.test_log("a"), "first line\n" + "more\n" * 100_000 + "last line\n")
    page = store.page().read_text()
    assert "last line" in page
    assert "first line" not in page
    assert str(store.records.test_log("a")) in page


def test_a_64_mib_transcript_takes_little_memory_and_makes_a_small_page(store):
    store.add("a")
    with store.records.transcript("a").open("w") as transcript:
        while transcript.tell() < 64 << 20:
            transcript.writelines(json.dumps(event) + "\n" for event in called("Read", "f", "x" * 30_000))
    tracemalloc.start()
    try:
        page = store.page()
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 16 << 20
    assert page.stat().st_size < 3 << 20
    assert "in the middle did not fit" in page.read_text()
    assert str(store.records.transcript("a")) in page.read_text()


def test_a_run_that_floods_every_field_stays_within_the_smallest_share(store, monkeypatch):
    empty, share = store.page().stat().st_size, render._PAGE_BYTES // render.MAX_RUNS
    monkeypatch.setattr(render, "_RUN_BYTES", share)
    flood = "'\U000e0041" * 40
    contacts = [Contact(name=f"{n}.example", verdict="not-listed", count=1, first=n, allow=flood) for n in range(200)]
    store.add(
        *("a", flood * 200),
        answer=flood * 200,
        after={f".github/{number}{flood[:40]}": f"{flood}\n" * 20 for number in range(100)},
        events=[event for n in range(700) for event in called(f"{n % 7}{flood}", flood * 4, flood * 9, n * 0.85)],
        hosts=Hosts(reached=contacts, denied=contacts),
        tests=record.Tests(outcome="failed", changed=[flood] * 500),
        artifacts=[Artifact(path=flood, size=1)] * 500,
        notes=[flood] * 50,
    )
    for log in (store.records.log("a"), store.records.test_log("a")):
        files.write(log, flood * 2000)
    assert store.page().stat().st_size - empty < share


@given(st.text(st.characters(exclude_categories=())), st.integers(0, 60))
def test_an_excerpt_fits_its_room_and_says_whether_it_is_cut(whole, room):
    start, end = text.start_of(whole, room), text.end_of(whole, room)
    assert whole.startswith(start.text)
    assert whole.endswith(end.text)
    for excerpt in (start, end):
        assert text.size(excerpt.text) <= room
        assert excerpt.is_cut == (excerpt.text != whole)


def test_the_runs_of_one_job_are_side_by_side_and_say_what_was_not_reported(store):
    store.add("a", comparison="b-1", cost_usd=0.5, turns=3, before={"b": "b"}, after={"<b>.py": "a\n"})
    store.add("b", comparison="b-1", agent="codex", answer="<script>", **WORK)
    store.add("c", comparison="b-2")
    *sides, rest = store.page().read_text().split('<div class="comparison">')[1:]
    assert len(sides) == 1
    first, second = sides[0].partition("</section>")[0].split("<h4>")[1:]
    assert "$0.50" in first
    assert "&lt;b&gt;.py" in first
    assert "<dt>Cost</dt><dd>not reported</dd>" in second
    assert "&lt;script&gt;" in second
    assert "Codex" in rest
    assert "from different commits" in store.page().read_text()  # Here each run has a history of its own.
