"""Sums up several runs in a few lines. They hold no text from a guest, and no prompt, so they may be posted."""

from collections import Counter
from collections.abc import Sequence

from agentvm.text import one_line
from agentvm.work.runs.record import Record

_TESTS = {
    "passed": "tests passed",
    "failed": "tests failed",
    "setup-failed": "the tests' set-up failed",
    "time-limit": "the tests ran out of time",
    "not-run": "tests not run",
}


def summary_lines(records: Sequence[Record]) -> list[str]:
    """Return a line of totals, and then one line for each run, in the order in which they were queued."""
    if not records:
        return []
    ordered = sorted(records, key=lambda record: record.submitted)
    return [totals(ordered), *(f"  {each.id}  {_label(each)}: {result(each)}" for each in ordered)]


def totals(records: Sequence[Record]) -> str:
    """Return a sentence such as "3 runs: 2 succeeded, 1 time-limit; $1.50 in all."."""
    counts = Counter(map(_category, records))
    ordered = sorted(counts, key=lambda category: (category != "succeeded", -counts[category]))
    costs = [record.cost_usd for record in records if record.cost_usd is not None]
    is_partial = any(record.agent_acted and record.cost_usd is None for record in records)
    cost = f"; ${sum(costs):.2f} {'or more' if is_partial else 'in all'}" if costs else ""
    return f"{_count(len(records), 'run')}: {', '.join(f'{counts[each]} {each}' for each in ordered)}{cost}."


def result(record: Record) -> str:
    """Return a phrase such as "done, 2 commits, tests passed"."""
    parts = [str(record.outcome or "not ended")]
    if work := record.main_work:
        parts.append(_count(work.commit_count, "commit"))
        parts += [_count(work.flagged_count, "flagged file")] if work.flagged_count else []
    if record.tests:
        parts.append(_TESTS[record.tests.outcome] + (" (it changed the tests)" if record.tests.changed else ""))
    return ", ".join(parts)


def repository(record: Record) -> str:
    return one_line(record.repository_name, 40)


def _label(record: Record) -> str:
    return f"{repository(record)}, {record.agent}" if record.comparison else repository(record)


def _category(record: Record) -> str:
    if record.succeeded:
        return "succeeded"
    return "done without passing tests" if record.outcome == "done" else str(record.outcome or "not ended")


def _count(number: int, noun: str) -> str:
    return f"{number} {noun}{'' if number == 1 else 's'}"
