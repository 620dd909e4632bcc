"""Chooses the runs that the page shows."""

from collections.abc import Container, Sequence
from datetime import timedelta

from agentvm.work.runs.record import Heading, Record

# This spans an evening and the next morning, and does not reach back to the night before.
_NIGHT = timedelta(hours=16)


def last_night(records: Sequence[Heading], just_collected: Container[str]) -> list[Heading]:
    """Return the latest finished runs, those that were queued with them, and all that are unfinished or new.

    The night is counted back from the last run's end and not from now, so Friday's runs still show on Monday.
    """
    ends = {record.id: record.ended or record.submitted for record in records if record.outcome}
    last_end = max(ends.values(), default=None)
    recent = {run for run, end in ends.items() if last_end and last_end - end <= _NIGHT}
    chosen = {record.id for record in records if record.id in recent or record.id in just_collected}
    chosen |= {record.id for record in records if not record.outcome}
    batches = {record.batch for record in records if record.batch and record.id in chosen}
    return [record for record in records if record.id in chosen or record.batch in batches]


def with_rivals(records: Sequence[Heading], named: Sequence[Record]) -> list[Heading]:
    """Return the named runs, and those in which other agents were given the same jobs."""
    ids, comparisons = {record.id for record in named}, {record.comparison for record in named} - {None}
    return [record for record in records if record.id in ids or record.comparison in comparisons]
