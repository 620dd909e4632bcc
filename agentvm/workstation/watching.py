"""Follow runs, collect them, and tell the user's notification command."""

import queue
import threading
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field

from agentvm import process, progress
from agentvm.errors import AgentvmError, FailedError
from agentvm.guest.deployment import Deployment
from agentvm.guest.runs.collect import Collector
from agentvm.guest.runs.events import Event
from agentvm.guest.runs.record import Record, Records
from agentvm.hosts import Power
from agentvm.hosts.displaced import DisplacedError
from agentvm.text import tail

_NOTIFY_TIMEOUT = 120


@dataclass
class News:
    collected: list[Record] = field(default_factory=list)
    states: dict[str, str] = field(default_factory=dict)  # Of the runs that go on.
    silent: dict[str, AgentvmError] = field(default_factory=dict)  # By guest.


def collect(deployment: Deployment, guests: Sequence[str] | None = None) -> News:
    """From these guests, or all. One that does not answer holds up no other."""
    records, news = Records(deployment.files), News()
    for guest in dict.fromkeys(record.guest for record in records.open() if guests is None or record.guest in guests):
        try:
            collected, going = Collector(deployment, guest).collect()
        except AgentvmError as error:
            if why := _unless_gone(deployment, guest, error):
                news.silent[guest] = why
            else:
                records.write_off(guest)
        else:
            news.collected += collected
            news.states |= {run: job.state for run, job in going.items()}
    notify(deployment)
    return news


def follow(deployment: Deployment, runs: Sequence[Record]) -> Iterator[tuple[Record, str | None]]:
    """Each run's progress as it comes, and then its whole record, with None."""
    told: queue.Queue[tuple[Record, str | None] | BaseException | None] = queue.Queue(100)

    def attend(guest: str) -> None:
        try:
            for record in runs:
                if record.guest == guest:
                    told.put((_see_out(deployment, record, lambda *said: told.put(said)), None))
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


def notify(deployment: Deployment) -> None:
    """Once for each run. A command that fails is tried again the next time."""
    records, command = Records(deployment.files), deployment.stack.runs.notify
    for pending in records.all():
        if pending.outcome and not pending.notified:
            with records.lock(pending.guest):
                record = records.load(pending.id)
                if not record.notified and (not command or _call(deployment, command, record)):
                    records.save(record.model_copy(update={"notified": True}))


def _see_out(deployment: Deployment, record: Record, show: Callable[[Record, str], None]) -> Record:
    records = Records(deployment.files)

    def take(line: bytes) -> None:
        for text in Event.parse(line).lines():
            show(record, text)

    if not records.load(record.id).outcome:
        collector = Collector(deployment, record.guest)
        collector.queue.follow(record.id, take)
        collector.collect()
        notify(deployment)
    if not (record := records.load(record.id)).outcome:
        raise FailedError(f"run {record.id} can no longer be followed", "collect it later with `agentvm runs`")
    return record


def _call(deployment: Deployment, command: str, record: Record) -> bool:
    """No word of the guest's is in the variables. Standard input has the record, as data."""
    facts = {"ID": record.id, "GUEST": record.guest, "OUTCOME": str(record.outcome), "REPO": record.checkout.source}
    try:
        result = process.run(
            ["sh", "-c", command],
            stdin=record.model_dump_json().encode(),
            env={f"AGENTVM_RUN_{name}": value for name, value in facts.items()},
            cwd=deployment.files.project.root,
            timeout=_NOTIFY_TIMEOUT,
            check=False,
        )
    except AgentvmError as error:
        said = error.cause
    else:
        if not result.returncode:
            return True
        said = tail(result.stderr) or f"status {result.returncode}"
    progress.say(f"warning: runs.notify failed for {record.id}, and the next `agentvm runs` calls it again: {said}")
    return False


def _unless_gone(deployment: Deployment, guest: str, error: AgentvmError) -> AgentvmError | None:
    """Return why a guest gave no answer, or None if it no longer exists."""
    try:
        return None if deployment.host.power(deployment.machine(guest)) is Power.ABSENT else error
    except DisplacedError as displaced:
        return displaced
    except AgentvmError:
        return error
