"""What each kind of notice says.

A notice may be posted to somebody else's server. So it never holds a prompt, an answer or any of a run's work.
"""

from collections.abc import Sequence
from typing import Literal

from pydantic import BaseModel

from agentvm.text import one_line
from agentvm.work.runs import queue_summary
from agentvm.work.runs.record import Outcome, Record

_MAX_QUEUE_LINES = 20
_NEEDS_A_LOOK = (Outcome.DONE, Outcome.NO_CHANGES, Outcome.NOT_FETCHED, Outcome.SETUP_FAILED, Outcome.LOST)


class Notice(BaseModel, frozen=True):
    kind: Literal["ended", "queue-ended", "refused", "waiting"]
    stack: str
    run: str  # For a queue, the run that ended it.
    subject: str = ""  # The refused host, or the reason for waiting. A run has one notice of a kind for each subject.
    title: str
    lines: tuple[str, ...]
    command: str  # What the user would type next.
    good: bool = False

    @property
    def message(self) -> str:
        return "\n".join([*self.lines, self.command])

    @property
    def is_request(self) -> bool:
        """Return whether the notice asks the user to help a run along, and so is of no use once the run has ended."""
        return self.kind in ("refused", "waiting")

    def as_json(self) -> dict[str, object]:
        return self.model_dump(exclude={"lines"}) | {"message": self.message}


def ended(stack: str, record: Record) -> Notice:
    if record.succeeded:
        command = f"agentvm runs diff --stack {stack} {record.id}"
    elif record.outcome in _NEEDS_A_LOOK:
        command = f"agentvm runs show --stack {stack} {record.id}"
    else:
        command = f"agentvm run --stack {stack} --resume {record.id}"
    return Notice(
        kind="ended",
        stack=stack,
        run=record.id,
        title=f"{_name(record)} {'succeeded' if record.succeeded else 'did not succeed'}",
        lines=(f"Outcome: {queue_summary.result(record)}.",),
        command=command,
        good=record.succeeded,
    )


def queue_ended(stack: str, last: Record, queue: Sequence[Record]) -> Notice:
    lines = queue_summary.summary_lines(queue)
    if left_out := len(lines[1 + _MAX_QUEUE_LINES :]):
        lines[1 + _MAX_QUEUE_LINES :] = [f"  and {left_out} more"]
    return Notice(
        kind="queue-ended",
        stack=stack,
        run=last.id,
        title=f"The queue has ended: {sum(record.succeeded for record in queue)} of {len(queue)} runs succeeded",
        lines=tuple(lines),
        command=f"agentvm runs open --stack {stack}",
        good=all(record.succeeded for record in queue),
    )


def refused(stack: str, record: Record, host: str) -> Notice:
    """Return the notice of a refused host. The guest chose the name, which must have passed `can_be_allowed`."""
    return Notice(
        kind="refused",
        stack=stack,
        run=record.id,
        subject=host,
        title=f"{_name(record)} was refused a host",
        lines=(f"{record.guest} asked for {host}. If you trust that host, allow it for this run:",),
        command=f"agentvm allow --stack {stack} --run {record.id} {host}",
    )


def waiting(stack: str, record: Record, reason: str) -> Notice:
    return Notice(
        kind="waiting",
        stack=stack,
        run=record.id,
        subject=(shown := one_line(reason, 300)),
        title=f"{_name(record)} is waiting",
        lines=(f"Reason: {shown}",),
        command=f"agentvm runs show --stack {stack} {record.id}",
    )


def _name(record: Record) -> str:
    return f"Run {record.id} ({queue_summary.repository(record)})"
