"""Finding the run to review, and deleting runs that have been reviewed."""

from collections.abc import Container, Sequence
from dataclasses import dataclass
from functools import cache

from agentvm.errors import FailedError, UnreachableError
from agentvm.guest.deployment import Deployment
from agentvm.operations.consent import Consent
from agentvm.work.review import concerns, removal
from agentvm.work.runs import follow, workspace
from agentvm.work.runs.record import Record, Records


@dataclass(frozen=True)
class Removed:
    id: str
    refs: list[str]
    warnings: list[str]


def ended_run(deployment: Deployment, typed: str | None) -> Record:
    """Return the run that the user named, collecting it first if need be. Raise if it has not ended."""
    records = Records(deployment.files)
    if (record := records.find(typed)).outcome:
        return record
    collection = follow.collect(deployment, [record.guest])
    if (record := records.load(record.id)).outcome:
        return record
    if error := collection.silent.get(record.guest):
        raise UnreachableError(f"run {record.id} could not be collected: {error.cause}", error.fix)
    raise FailedError(
        f"run {record.id} has not ended",
        f"wait with `agentvm runs attach {record.id}`, or end it with `agentvm runs stop {record.id}`",
    )


def remove(deployment: Deployment, typed: Sequence[str], consent: Consent) -> list[Removed]:
    """Delete runs with their checkouts and refs. Nothing is deleted unless all of them can be."""
    records = Records(deployment.files)
    going = {record.id: record for record in (ended_run(deployment, each) for each in typed)}
    # Each removal is planned against the records as they are by then. Only one whose heading changes is read again.
    load = cache(lambda run: records.load(run.id))

    def all_but(ids: Container[str]) -> list[Record]:
        return [load(run) for run in records.headings() if run.id not in ids]

    losses = [
        f"{concerns.commit_count(len(each.lost))} up to {each.lost[0][:12]} in {each.repository.root}: "
        f"only in {concerns.listed(sorted(each.deleted), 3)}"
        for each in removal.plan(deployment.files, [*going.values()], all_but(going))
        if each.lost
    ]
    if losses:
        consent.require_commit_loss(losses)
    return [_remove_one(deployment, records, record, all_but([record.id])) for record in going.values()]


def _remove_one(deployment: Deployment, records: Records, record: Record, others: Sequence[Record]) -> Removed:
    # Plan first, because discarding the checkout forgets which submodules it had.
    plans = removal.plan(deployment.files, [record], others)
    warnings = workspace.discard(deployment, record)
    with records.lock(record.guest):
        for each in plans:
            each.apply()
        records.delete(record.id)  # This comes last, so that an interrupted command can be repeated.
    return Removed(record.id, sorted(ref for each in plans for ref in each.deleted), warnings)
