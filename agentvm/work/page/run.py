"""Gathers what the page shows of one run, within that run's share of the page."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Generic, TypeVar

from agentvm.work.code.summary import Commit, FileChange, Summary
from agentvm.work.page import advice, charts, diff, steps, text
from agentvm.work.page.text import Excerpt
from agentvm.work.runs.record import Artifact, Contact, Record, Records

T = TypeVar("T")

CHARTED_HOSTS = 6  # This many denied hosts get a lane in the chart, and as many that were reached.

_TITLE_BYTES = 140
_FIXED_BYTES = 56 << 10  # The headings, the commands, a comparison, and a chart that is full of marks.
_ITEM_MARKUP_BYTES, _HOST_MARKUP_BYTES = 100, 600


@dataclass(frozen=True)
class Some(Generic[T]):
    """The start of a list, and the length of the whole."""

    shown: list[T]
    total: int

    @property
    def left_out(self) -> int:
        return self.total - len(self.shown)


@dataclass(frozen=True)
class Run:
    record: Record
    stack: str
    state: str
    reason: str  # Why it ended as it did, or why it waits.
    group: advice.Group
    resumed_by: str | None
    directory: Path
    title: Excerpt
    prompt: Excerpt
    answer: Excerpt
    commands: list[advice.Command]
    notes: Some[str]
    diff: diff.Diff | None
    commits: Some[Commit]
    flagged: Some[FileChange]
    files_without_diff: Some[FileChange]
    other_work: Some[Summary]
    changed_tests: Some[str]
    test_log: Excerpt | None
    log: Excerpt | None
    artifacts: Some[Artifact]
    denied: Some[Contact]
    reached: Some[Contact]
    activity: charts.Chart
    steps: steps.Steps


def gather(
    record: Record, records: Records, stack: str, *, state: str, reason: str, resumed_by: str | None, room: int
) -> Run:
    """Read a run's diff, transcript and logs. `room` is about the most bytes of the page that they may take."""
    percent = (room - _FIXED_BYTES) // 100

    def some(
        items: Sequence[T], words: Callable[[T], str], total: int = 0, markup: int = _ITEM_MARKUP_BYTES
    ) -> Some[T]:
        return Some(text.fit(items, 2 * percent, lambda item: markup + text.size(words(item))), total or len(items))

    def hosts(contacts: Sequence[Contact]) -> Some[Contact]:
        return some(contacts, lambda contact: contact.name * 2 + (contact.allow or ""), markup=_HOST_MARKUP_BYTES)

    covered, files, changes = diff.covered_work(record), diff.recorded_files(record), diff.load(record, 38 * percent)
    commits, flagged = [each for work in covered for each in work.commits], [file for file in files if file.flag]
    in_diff = {file.path for file in changes.files} if changes else set()
    is_diff_partial = changes and (changes.problem or changes.is_cut)
    missing = [file for file in files if file.path not in in_diff] if is_diff_partial else []
    denied, reached = (hosts(record.hosts.denied), hosts(record.hosts.reached)) if record.hosts else (hosts([]),) * 2
    return Run(
        record=record,
        stack=stack,
        state=state,
        reason=record.detail or reason,
        group=advice.group(record, is_resumed=bool(resumed_by)),
        resumed_by=resumed_by,
        directory=records.directory(record.id),
        title=text.start_of(record.prompt.strip().partition("\n")[0], _TITLE_BYTES),
        prompt=text.start_of(record.prompt.strip(), 3 * percent),
        answer=text.start_of(record.answer, 6 * percent),
        commands=advice.commands(record, stack),
        notes=some(record.notes, str),
        diff=changes,
        commits=some(commits, lambda commit: commit.subject, sum(work.commit_count for work in covered)),
        flagged=some(flagged, lambda file: file.path, sum(work.flagged_count for work in covered)),
        files_without_diff=some(missing, lambda file: file.path),
        other_work=some(
            [work for work in record.work if work not in covered], lambda work: f"{work.ref}{work.submodule}"
        ),
        changed_tests=some(record.tests.changed if record.tests else [], str),
        test_log=text.end_of_file(records.test_log(record.id), 3 * percent),
        log=text.end_of_file(records.log(record.id), 2 * percent),
        artifacts=some(record.artifacts, lambda artifact: artifact.path),
        denied=denied,
        reached=reached,
        activity=charts.activity(record, [*denied.shown[:CHARTED_HOSTS], *reached.shown[:CHARTED_HOSTS]]),
        steps=steps.load(record, records.transcript(record.id), 30 * percent),
    )
