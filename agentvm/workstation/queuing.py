"""Hand orders to guests. Every guest is checked before any is given a job."""

import uuid
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime

from agentvm import progress
from agentvm.errors import AgentvmError, FailedError
from agentvm.guest import clock, keepsake
from agentvm.guest.code.ledger import Ledger
from agentvm.guest.deployment import Deployment
from agentvm.guest.runs import claude, sources, workspace
from agentvm.guest.runs.boundary import require_boundary
from agentvm.guest.runs.queue import Job, Queue
from agentvm.guest.runs.record import Boundary, Checkout, Record, Records
from agentvm.guest.ssh import ADMIN, DEV
from agentvm.hosts import Power
from agentvm.spec import Machine
from agentvm.spec.work import NOBODY
from agentvm.workstation import locking, power, undo
from agentvm.workstation.orders import Order


@dataclass(frozen=True)
class Manner:
    """What holds for all the orders of one command."""

    variables: Mapping[str, str] = field(default_factory=dict, repr=False)
    dirty: bool = False
    send: Sequence[str] = ()  # Uncommitted files that go though they look like credentials.
    in_guest: bool = False
    refresh: Callable[[Sequence[Machine]], None] | None = None  # Takes the guests back to `base`.


def queue(deployment: Deployment, orders: Sequence[Order], manner: Manner) -> list[Record]:
    machines = [deployment.machine(guest) for guest in dict.fromkeys(order.guest for order in orders)]
    with locking.exclusive(deployment, wait=True):
        orders = orders if manner.in_guest else _fetched(orders)
        if any(deployment.host.power(each) is not Power.RUNNING for m in machines for each in (m, m.entrance)):
            power.bring_up(deployment, machines)
        boundaries = {machine.name: require_boundary(deployment, machine) for machine in machines}
        if manner.refresh:
            manner.refresh(machines)
        clock.correct(deployment, machines)
        guests = [_Guest(deployment, machine, boundaries[machine.name], manner) for machine in machines]
        for guest in guests:
            guest.require_sign_in()
        return [record for guest in guests for record in guest.take([o for o in orders if o.guest == guest.name])]


def _fetched(orders: Sequence[Order]) -> list[Order]:
    branches: dict[tuple[str, str | None], str] = {}
    for order in orders:
        if order.source.url and not order.resumes and (key := (order.source.text, order.branch)) not in branches:
            branches[key] = sources.fetch(order.source, order.branch)
    return [replace(order, branch=branches.get((order.source.text, order.branch))) for order in orders]


class _Guest:
    def __init__(self, deployment: Deployment, machine: Machine, boundary: Boundary, manner: Manner) -> None:
        self.name = machine.name
        self._deployment, self._machine, self._boundary, self._manner = deployment, machine, boundary, manner
        self._records = Records(deployment.files)
        self._ledger = Ledger.of(deployment.files, self.name, for_runs=True)
        self._queue = Queue(deployment.connect(machine, ADMIN))
        self._dev = deployment.connect(machine, DEV)

    def require_sign_in(self) -> None:
        keepsake.resume(self._deployment, self._machine)
        progress.say(f"Checking that Claude Code can authenticate in {self.name}.")
        claude.require_sign_in(self._queue, self.name, self._manner.variables)

    def take(self, orders: Sequence[Order]) -> list[Record]:
        for earlier in filter(None, (order.resumes for order in orders)):
            if not workspace.exists(self._dev, earlier.checkout):
                raise FailedError(f"run {earlier.id}'s checkout is no longer in {self.name}", "start a new run")
        snapshot = undo.take_automatic(self._deployment, self._machine)
        progress.say(f"Took the snapshot {snapshot} of {self.name}.")
        history = [record for record in self._records.all() if record.guest == self.name]
        new: list[Record] = []
        for order in orders:
            new.append(self._record(order, snapshot, [*history, *new]))
        jobs = [self._job(order, record) for order, record in zip(orders, new, strict=True)]
        with self._records.lock(self.name):
            # In this order, no job runs without a record.
            for record in new:
                self._records.save(record)
            self._queue.submit(jobs)
        for record in new:
            progress.say(f"Run {record.id} is queued in {self.name}, in ~/work/{record.checkout.name}.")
        try:
            workspace.prune(self._dev, self._ledger, [*history, *new])
        except AgentvmError as error:  # The jobs are under way, and must not look as if they had failed.
            progress.say(f"warning: older runs' checkouts stay in {self.name}: {error.cause}")
        return new

    def _record(self, order: Order, snapshot: str, history: Sequence[Record]) -> Record:
        run, earlier = self._records.new_id(), order.resumes
        checkout, notes = (earlier.checkout, []) if earlier else self._bring_in(order, run, history)
        for note in notes:
            progress.say(note)
        prompt = order.prompt
        if earlier and not earlier.has_session:  # Claude Code never saw its prompt.
            prompt = earlier.prompt if prompt == claude.CARRY_ON else f"{earlier.prompt}\n\n{prompt}"
        return Record(
            id=run,
            guest=self.name,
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

    def _bring_in(self, order: Order, run: str, history: Sequence[Record]) -> tuple[Checkout, list[str]]:
        source = order.source
        if source.url and self._manner.in_guest:
            return workspace.clone(self._dev, source, run, order.branch), []
        if order.branch:
            sources.select(source, order.branch)
        dirty, send = (False, ()) if source.url else (self._manner.dirty, self._manner.send)
        return workspace.send(self._dev, self._ledger, source, run, history, dirty=dirty, also=send)

    def _job(self, order: Order, record: Record) -> Job:
        declared = order.source.declared
        author = self._deployment.stack.runs.author or sources.author_of(order.source) or NOBODY
        name, _, address = author.rpartition("<")
        person = {"NAME": name.strip(), "EMAIL": address.removesuffix(">")}
        variables = {f"GIT_{role}_{key}": person[key] for role in ("AUTHOR", "COMMITTER") for key in person}
        variables |= {**(declared.env if declared else {}), **self._manner.variables}
        steps = claude.steps(record, declared.setup if declared else "", variables)
        return Job(record.id, f"work/{record.checkout.name}", record.limits.seconds, steps)
