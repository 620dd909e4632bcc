"""Hand orders to guests. Every guest is checked, and has its checkouts, before any is given a job."""

import uuid
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime

from agentvm import progress
from agentvm.errors import AgentvmError, FailedError
from agentvm.guest import clock
from agentvm.guest.deployment import Deployment
from agentvm.guest.ssh.connection import ADMIN, DEV
from agentvm.hosts import Power
from agentvm.operations import lock, power, snapshots
from agentvm.spec import Machine
from agentvm.spec.work import NOBODY
from agentvm.work.code.ledger import Ledger
from agentvm.work.deploy_keys import carry_over
from agentvm.work.runs import claude, masking, sources, workspace
from agentvm.work.runs.attempts import Attempts
from agentvm.work.runs.boundary import require_boundary
from agentvm.work.runs.queue import Job, Queue
from agentvm.work.runs.record import Boundary, Checkout, Outcome, Record, Records
from agentvm.work.runs.request import PlannedJob


@dataclass(frozen=True)
class RunOptions:
    """What holds for all the orders of one command."""

    variables: Mapping[str, str] = field(default_factory=dict, repr=False)
    dirty: bool = False
    send: Sequence[str] = ()  # Uncommitted files that go though they look like credentials.
    in_guest: bool = False
    refresh: Callable[[Sequence[Machine]], None] | None = None  # Takes the guests back to `base`.


def queue(deployment: Deployment, orders: Sequence[PlannedJob], manner: RunOptions) -> list[Record]:
    """Those of the orders that the same command queued before it was cut short are not queued again."""
    with lock.exclusive(deployment, wait=True):
        attempts = Attempts(deployment, orders)
        orders = orders if manner.in_guest else _fetched(orders)
        machines = [deployment.machine(guest) for guest in dict.fromkeys(order.guest for order in orders)]
        if any(deployment.vm(each).power() is not Power.RUNNING for m in machines for each in (m, m.entrance)):
            power.bring_up(deployment, machines)
        records = attempts.settle()
        for record in records.values():
            progress.say(f"Run {record.id} was queued in {record.guest} when this command was last given.")
        waiting = {number: order for number, order in enumerate(orders) if number not in records}
        needed = [machine for machine in machines if machine.name in {order.guest for order in waiting.values()}]
        guests = _checked(deployment, needed, manner, begun={record.guest for record in records.values()})
        try:
            for guest in guests:
                records |= guest.prepare(waiting, attempts)
            for guest in guests:
                guest.submit()
        except (AgentvmError, OSError, KeyboardInterrupt):
            progress.say(_what_stands(attempts, len(orders)))
            raise
        attempts.finish()
        for guest in guests:
            guest.tidy()
    return [records[number] for number in sorted(records)]


def _checked(
    deployment: Deployment, machines: Sequence[Machine], manner: RunOptions, begun: set[str]
) -> list["_Guest"]:
    """A guest that has `begun` on this command's jobs is not taken back to `base` again."""
    boundaries = {machine.name: require_boundary(deployment, machine) for machine in machines}
    if manner.refresh and (stale := [machine for machine in machines if machine.name not in begun]):
        manner.refresh(stale)
    clock.correct(deployment, machines)
    guests = [_Guest(deployment, machine, boundaries[machine.name], manner) for machine in machines]
    for guest in guests:
        guest.require_sign_in()
    return guests


def _what_stands(attempts: Attempts, count: int) -> str:
    """Undo what reached no queue, and say what did."""
    try:
        queued = [record.id for record in attempts.settle().values()]
    except (AgentvmError, OSError):
        return "It is not known which jobs were queued. The same command finds out, and queues only the others."
    if not queued:
        return "Nothing was queued."
    return f"{len(queued)} of {count} jobs were queued: {', '.join(queued)}. The same command queues only the others."


def _fetched(orders: Sequence[PlannedJob]) -> list[PlannedJob]:
    branches: dict[tuple[str, str | None], str] = {}
    for order in orders:
        if order.source.url and not order.resumes and (key := (order.source.text, order.branch)) not in branches:
            branches[key] = sources.fetch(order.source, order.branch)
    return [replace(order, branch=branches.get((order.source.text, order.branch))) for order in orders]


class _Guest:
    def __init__(self, deployment: Deployment, machine: Machine, boundary: Boundary, manner: RunOptions) -> None:
        self.name = machine.name
        self._deployment, self._machine, self._boundary, self._manner = deployment, machine, boundary, manner
        self._records = Records(deployment.files)
        self._ledger = Ledger.of(deployment.files, self.name, for_runs=True)
        self._queue = Queue(deployment.connect(machine, ADMIN))
        self._dev = deployment.connect(machine, DEV)
        self._new: list[tuple[Record, Job]] = []

    def require_sign_in(self) -> None:
        carry_over.resume(self._deployment, self._machine)
        self._queue.renew()
        progress.say(f"Checking that Claude Code can authenticate in {self.name}.")
        claude.require_sign_in(self._queue, self.name, self._manner.variables)

    def prepare(self, orders: Mapping[int, PlannedJob], attempts: Attempts) -> dict[int, Record]:
        """Make the checkouts and the records for those of the numbered orders that are this guest's."""
        orders = {number: order for number, order in orders.items() if order.guest == self.name}
        for earlier in filter(None, (order.resumes for order in orders.values())):
            if not workspace.exists(self._dev, earlier.checkout):
                raise FailedError(f"run {earlier.id}'s checkout is no longer in {self.name}", "start a new run")
        snapshot = snapshots.take_automatic(self._deployment, self._machine)
        progress.say(f"Took the snapshot {snapshot} of {self.name}.")
        history, records = self._history(), dict[int, Record]()
        for number, order in orders.items():
            record = self._record(order, attempts.begin(number, order), snapshot, [*history, *records.values()])
            self._new.append((record, self._job(order, record)))
            record.prompt = masking.masked(record.prompt, self._manner.variables)
            records[number] = record
        return records

    def submit(self) -> None:
        carry_over.set_aside_sign_in(self._deployment, self._machine)
        with self._records.lock(self.name):
            # In this order, no job runs without a record.
            for record, _ in self._new:
                self._records.save(record)
            self._queue.submit([job for _, job in self._new])
        for record, _ in self._new:
            progress.say(f"Run {record.id} is queued in {self.name}, in ~/work/{record.checkout.name}.")

    def tidy(self) -> None:
        history = self._history()
        try:
            # A rollback brings their output back, as does a collection that was killed at its end.
            collected = {record.id for record in history if record.outcome not in (None, Outcome.LOST)}
            if stale := collected and collected.intersection(self._queue.uncollected()):
                self._queue.forget(sorted(stale))
            workspace.prune(self._dev, self._ledger, history)
        except AgentvmError as error:  # The jobs are under way, and must not look as if they had failed.
            progress.say(f"warning: older runs' checkouts stay in {self.name}: {error.cause}")

    def _history(self) -> list[Record]:
        return [record for record in self._records.all() if record.guest == self.name]

    def _record(self, order: PlannedJob, run: str, snapshot: str, history: Sequence[Record]) -> Record:
        earlier, prompt = order.resumes, order.prompt
        checkout, notes = (earlier.checkout, []) if earlier else self._bring_in(order, run, history)
        for note in notes:
            progress.say(note)
        if earlier and not earlier.was_heard:
            prompt = claude.prompt_after(
                masking.unmasked(earlier.prompt, earlier.passed, self._manner.variables), prompt
            )
        return Record(
            id=run,
            guest=self.name,
            machine=self._machine.identity,
            prompt=prompt,
            checkout=checkout,
            session=earlier.session if earlier else str(uuid.uuid4()),
            has_session=bool(earlier and earlier.has_session),
            resumes=earlier.id if earlier else None,
            model=order.model,
            passed=sorted(self._manner.variables),
            limits=order.limits,
            boundary=self._boundary,
            snapshot=snapshot,
            submitted=datetime.now(UTC),
            notes=notes,
        )

    def _bring_in(self, order: PlannedJob, run: str, history: Sequence[Record]) -> tuple[Checkout, list[str]]:
        source = order.source
        if source.url and self._manner.in_guest:
            return workspace.clone(self._dev, source, run, order.branch), []
        if order.branch:
            sources.select(source, order.branch)
        dirty, send = (False, ()) if source.url else (self._manner.dirty, self._manner.send)
        return workspace.send(self._dev, self._ledger, source, run, history, dirty=dirty, also=send)

    def _job(self, order: PlannedJob, record: Record) -> Job:
        declared = order.source.declared
        author = self._deployment.stack.runs.author or sources.author_of(order.source) or NOBODY
        name, _, address = author.rpartition("<")
        person = {"NAME": name.strip(), "EMAIL": address.removesuffix(">")}
        variables = {f"GIT_{role}_{key}": person[key] for role in ("AUTHOR", "COMMITTER") for key in person}
        variables |= {**(declared.env if declared else {}), **self._manner.variables}
        steps = claude.steps(record, declared.setup if declared else "", variables, self._manner.variables)
        return Job(record.id, f"work/{record.checkout.name}", record.limits.seconds, steps)
