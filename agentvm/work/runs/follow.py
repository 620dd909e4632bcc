"""Follows runs while they are going, collects them when they end, and calls the user's notification command."""

import queue
import threading
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from datetime import datetime

from agentvm.errors import AgentvmError, FailedError
from agentvm.guest.deployment import Deployment
from agentvm.hosts import Power
from agentvm.hosts.vm import DisplacedError
from agentvm.work.runs.collect import Collector
from agentvm.work.runs.events import Event
from agentvm.work.runs.notify import Notifier
from agentvm.work.runs.record import Record, Records

_Update = tuple[Record, str | None]


@dataclass
class CollectionResult:
    collected: list[Record] = field(default_factory=list)
    states: dict[str, str] = field(default_factory=dict)  # The state of each unfinished run, by run id.
    reasons: dict[str, str] = field(default_factory=dict)  # Why each run whose state is "waiting" waits, by run id.
    started: dict[str, datetime] = field(default_factory=dict)  # When each running run began, by run id.
    silent: dict[str, AgentvmError] = field(default_factory=dict)  # By guest, the error that prevented collection.


def collect(deployment: Deployment, guests: Sequence[str] | None = None, *, notify: bool = True) -> CollectionResult:
    """Collect the finished runs of these guests, or of all. A guest that does not answer does not block the others.

    Pass `notify=False` while holding the stack's lock, because the user's `runs.notify` command may need that lock.
    """
    records, result = Records(deployment.files), CollectionResult()
    for guest in dict.fromkeys(record.guest for record in records.open() if guests is None or record.guest in guests):
        try:
            collected, unfinished, no_room = Collector(deployment, guest).collect()
        except AgentvmError as error:
            if failure := _error_unless_deleted(deployment, guest, error):
                result.silent[guest] = failure
            else:
                records.mark_lost(guest)
        else:
            result.collected += collected
            result.states |= {run: job.state for run, job in unfinished.items()}
            result.silent |= {guest: no_room} if no_room else {}
    if notify:
        Notifier(deployment).notify()
    return result


def follow(deployment: Deployment, runs: Sequence[Record]) -> Iterator[_Update]:
    """Yield (record, line) for each line of the runs' progress, and (finished record, None) as each run ends."""
    updates: queue.Queue[_Update | BaseException | None] = queue.Queue(100)
    notifier = Notifier(deployment)

    def follow_guest(guest: str) -> None:
        try:
            for record in runs:
                if record.guest == guest:
                    _follow_one(deployment, record, notifier, updates.put)
        except BaseException as error:
            updates.put(error)
        updates.put(None)

    guests = {record.guest for record in runs}
    for guest in guests:
        threading.Thread(target=follow_guest, args=[guest], daemon=True).start()
    errors = []
    for _ in guests:
        while item := updates.get():
            if isinstance(item, BaseException):
                errors.append(item)
            else:
                yield item
    if errors:
        raise errors[0]


def stop(deployment: Deployment, runs: Sequence[Record]) -> None:
    for guest in dict.fromkeys(record.guest for record in runs):
        Collector(deployment, guest).queue.stop([record.id for record in runs if record.guest == guest])


def _follow_one(deployment: Deployment, run: Record, notifier: Notifier, report: Callable[[_Update], None]) -> None:
    def report_event(line: bytes) -> None:
        for text in Event.parse(line).lines():
            report((run, text))

    records, no_room = Records(deployment.files), None
    if not records.load(run.id).outcome:
        collector = Collector(deployment, run.guest)
        collector.queue.follow(run.id, report_event)
        *_, no_room = collector.collect()
        notifier.notify()
    if not (finished := records.load(run.id)).outcome:
        raise no_room or FailedError(f"run {run.id} can no longer be followed", "collect it later with `agentvm runs`")
    report((finished, None))


def _error_unless_deleted(deployment: Deployment, guest: str, error: AgentvmError) -> AgentvmError | None:
    """Return the error to report for a guest that did not answer, or None if the VM that had its runs is gone."""
    try:
        machine = deployment.machine(guest)
        is_absent = deployment.vm(machine).power() is Power.ABSENT
    except DisplacedError as displaced:
        return displaced
    except AgentvmError:
        return error
    # If the guest's VMID or address was edited in the stack file, the lookup above was not of the VM that has the runs.
    identities = {record.machine for record in Records(deployment.files).open(guest)}
    if others := sorted(filter(None, identities - {machine.identity})):
        return FailedError(
            f"its runs were queued in `{others[0]}`, but the stack file has `{machine.identity}`",
            "put the guest's address and id back until its runs are collected",
        )
    return None if is_absent and None not in identities else error
