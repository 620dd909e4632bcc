"""Follows runs while they are going, collects them when they end, and calls the user's notification command."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta

from agentvm.errors import AgentvmError, FailedError, UnreachableError
from agentvm.guest.deployment import Deployment
from agentvm.hosts import Power
from agentvm.hosts.vm import DisplacedError
from agentvm.waiting import eventually
from agentvm.work.runs.collect import Collector
from agentvm.work.runs.events import Transcript
from agentvm.work.runs.fan_in import fan_in
from agentvm.work.runs.notify import Notifier
from agentvm.work.runs.queue import QueueReport
from agentvm.work.runs.record import Outcome, Record, Records

_Update = tuple[Record, str | None]


@dataclass
class CollectionResult:
    collected: list[Record] = field(default_factory=list)
    states: dict[str, str] = field(default_factory=dict)  # The state of each unfinished run, by run id.
    reasons: dict[str, str] = field(default_factory=dict)  # Why each run whose state is "waiting" waits, by run id.
    started: dict[str, datetime] = field(default_factory=dict)  # When each running run began, less its waits.
    silent: dict[str, AgentvmError] = field(default_factory=dict)  # By guest, the error that prevented collection.

    def state_of(self, record: Record) -> str:
        return record.outcome or self.states.get(record.id, "unknown")

    def require_complete(self) -> None:
        """Raise if some guest's runs could not be collected."""
        for guest, error in self.silent.items():
            raise UnreachableError(f"{guest}'s runs could not be collected: {error.cause}", error.fix)

    def note_unfinished(self, report: QueueReport) -> None:
        for run, job in ((run, job) for run, job in report.jobs.items() if not job.is_over):
            self.states[run] = job.state
            if job.started is not None:
                self.started[run] = datetime.now(UTC) - timedelta(seconds=report.ago(job.started + job.waited))
            if job.limit_ends:
                opens = datetime.fromtimestamp(job.limit_ends, UTC).astimezone()
                self.states[run] = "waiting"
                self.reasons[run] = f"the subscription's limit is reached, and it goes on at {opens:%a %H:%M}"


def collect(deployment: Deployment, guests: Sequence[str] | None = None, *, notify: bool = True) -> CollectionResult:
    """Collect the finished runs of these guests, or of all. A guest that does not answer does not block the others.

    Pass `notify=False` while holding the stack's lock, because the user's `runs.notify` command may need that lock.
    """
    records, result = Records(deployment.files), CollectionResult()
    sent = [record for record in records.open() if not record.is_held]
    for guest in dict.fromkeys(record.guest for record in sent if guests is None or record.guest in guests):
        try:
            collected, report, obstacle = Collector(deployment, guest).collect()
        except AgentvmError as error:
            if failure := _error_unless_deleted(deployment, guest, error):
                result.silent[guest] = failure
            else:
                records.mark_lost(guest)
        else:
            result.collected += collected
            result.note_unfinished(report)
            result.silent |= {guest: obstacle} if obstacle else {}
    result.states |= {record.id: "waiting" for record in records.open() if record.is_held}
    if notify:
        Notifier(deployment).notify()
    return result


def follow(deployment: Deployment, runs: Sequence[Record]) -> Iterator[_Update]:
    """Yield (record, line) for each line of the runs' progress, and (finished record, None) as each run ends."""
    notifier, errors = Notifier(deployment), list[BaseException]()

    def follow_guest(guest: str, report: Callable[[_Update], None]) -> None:
        for record in sorted(runs, key=lambda record: bool(record.window)):  # As the guest orders them.
            if record.guest == guest:
                _follow_one(deployment, record, notifier, report)

    yield from fan_in({record.guest for record in runs}, follow_guest, lambda _, error: errors.append(error))
    if errors:
        raise errors[0]


def stop(deployment: Deployment, runs: Sequence[Record]) -> None:
    sent: dict[str, list[str]] = {}
    for run in runs:
        with Records(deployment.files).editing(run.id) as record:
            if record.is_held:
                record.outcome, record.detail, record.is_held = Outcome.STOPPED, "it was told to stop", False
            else:
                sent.setdefault(record.guest, []).append(record.id)
    for guest, ids in sent.items():
        Collector(deployment, guest).queue.stop(ids)


def _follow_one(deployment: Deployment, run: Record, notifier: Notifier, report: Callable[[_Update], None]) -> None:
    transcript = Transcript(run.agent)

    def report_event(line: bytes) -> None:
        for text in transcript.progress(line):
            report((run, text))

    records, obstacle = Records(deployment.files), None
    eventually(lambda: not records.load(run.id).is_held, timeout=math.inf, interval=0.2)
    if not records.load(run.id).outcome:
        try:
            collector = Collector(deployment, run.guest)
            collector.queue.follow(run.id, report_event)
            *_, obstacle = collector.collect()
        except AgentvmError:  # Another command may have collected the run, and be rolling its guest back.
            if not records.load(run.id).outcome:
                raise
    notifier.notify()
    if records.load(run.id).is_held:
        raise FailedError(f"{run.guest} was restarted before run {run.id}'s turn", "run `agentvm runs attach` again")
    if not (finished := records.load(run.id)).outcome:
        raise obstacle or FailedError(f"run {run.id} can no longer be followed", "collect it later with `agentvm runs`")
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
