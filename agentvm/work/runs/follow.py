"""Follow runs, collect them, and tell the user's notification command."""

import queue
import threading
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field

from agentvm.errors import AgentvmError, FailedError
from agentvm.guest.deployment import Deployment
from agentvm.hosts import Power
from agentvm.hosts.vm import DisplacedError
from agentvm.work.runs.collect import Collector
from agentvm.work.runs.events import Event
from agentvm.work.runs.notify import Notifier
from agentvm.work.runs.record import Record, Records


@dataclass
class News:
    collected: list[Record] = field(default_factory=list)
    states: dict[str, str] = field(default_factory=dict)  # Of the runs that go on.
    silent: dict[str, AgentvmError] = field(default_factory=dict)  # By guest.


def collect(deployment: Deployment, guests: Sequence[str] | None = None, *, notify: bool = True) -> News:
    """From these guests, or all. One that does not answer holds up no other.

    A caller that holds the stack's lock leaves notifying to the next command, since `runs.notify` may need that lock.
    """
    records, news = Records(deployment.files), News()
    for guest in dict.fromkeys(record.guest for record in records.open() if guests is None or record.guest in guests):
        try:
            collected, going, left = Collector(deployment, guest).collect()
        except AgentvmError as error:
            if why := _unless_gone(deployment, guest, error):
                news.silent[guest] = why
            else:
                records.write_off(guest)
        else:
            news.collected += collected
            news.states |= {run: job.state for run, job in going.items()}
            news.silent |= {guest: left} if left else {}
    if notify:
        Notifier(deployment).notify()
    return news


def follow(deployment: Deployment, runs: Sequence[Record]) -> Iterator[tuple[Record, str | None]]:
    """Each run's progress as it comes, and then its whole record, with None."""
    told: queue.Queue[tuple[Record, str | None] | BaseException | None] = queue.Queue(100)
    notifier = Notifier(deployment)

    def attend(guest: str) -> None:
        try:
            for record in runs:
                if record.guest == guest:
                    told.put((_see_out(deployment, record, notifier, lambda *said: told.put(said)), None))
        except BaseException as error:
            told.put(error)
        told.put(None)

    guests = {record.guest for record in runs}
    for guest in guests:
        threading.Thread(target=attend, args=[guest], daemon=True).start()
    errors = []
    for _ in guests:
        while item := told.get():
            if isinstance(item, BaseException):
                errors.append(item)
            else:
                yield item
    if errors:
        raise errors[0]


def stop(deployment: Deployment, runs: Sequence[Record]) -> None:
    for guest in dict.fromkeys(record.guest for record in runs):
        Collector(deployment, guest).queue.stop([record.id for record in runs if record.guest == guest])


def _see_out(deployment: Deployment, record: Record, notifier: Notifier, show: Callable[[Record, str], None]) -> Record:
    records = Records(deployment.files)

    def take(line: bytes) -> None:
        for text in Event.parse(line).lines():
            show(record, text)

    left = None
    if not records.load(record.id).outcome:
        collector = Collector(deployment, record.guest)
        collector.queue.follow(record.id, take)
        *_, left = collector.collect()
        notifier.notify()
    if not (record := records.load(record.id)).outcome:
        raise left or FailedError(f"run {record.id} can no longer be followed", "collect it later with `agentvm runs`")
    return record


def _unless_gone(deployment: Deployment, guest: str, error: AgentvmError) -> AgentvmError | None:
    """Return why a guest gave no answer, or None if the machine that had its runs no longer exists."""
    try:
        machine = deployment.machine(guest)
        is_absent = deployment.vm(machine).power() is Power.ABSENT
    except DisplacedError as displaced:
        return displaced
    except AgentvmError:
        return error
    # The host was asked about the machine that the stack file has today.
    made_as = {record.machine for record in Records(deployment.files).open(guest)}
    if others := sorted(filter(None, made_as - {machine.identity})):
        return FailedError(
            f"the stack file has `{machine.identity}`, and they were queued in `{others[0]}`",
            "put the guest's address and id back until its runs are collected",
        )
    return None if is_absent and None not in made_as else error
