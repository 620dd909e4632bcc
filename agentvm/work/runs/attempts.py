"""What a `run` has begun, noted before a guest is touched, so that one that is cut short is undone or finished."""

import hashlib
from collections.abc import Sequence
from contextlib import suppress
from typing import Literal

from pydantic import BaseModel, ValidationError

from agentvm import files, formats, progress
from agentvm.errors import AgentvmError, InputError
from agentvm.guest.deployment import Deployment
from agentvm.guest.ssh.connection import ADMIN, DEV
from agentvm.work.code.ledger import Ledger
from agentvm.work.runs import workspace
from agentvm.work.runs.queue import Queue
from agentvm.work.runs.record import Outcome, Record, Records
from agentvm.work.runs.request import PlannedJob


class Attempt(BaseModel):
    """One job on its way to a guest's queue."""

    command: str  # The same for the same list of jobs.
    number: int
    run: str
    guest: str
    checkout: str | None  # The one that is made for it.


class _Journal(BaseModel):
    version: Literal[1] = 1
    attempts: list[Attempt] = []


class Attempts:
    """Those of one command, which holds `locking.exclusive`."""

    def __init__(self, deployment: Deployment, orders: Sequence[PlannedJob]) -> None:
        self._deployment, self._records = deployment, Records(deployment.files)
        self._path = deployment.files.private("queuing.json")
        # Not by guest, since a repeated command deals its jobs out anew.
        jobs = [(o.prompt, o.source.text, o.branch, o.model, o.limits, o.resumes and o.resumes.session) for o in orders]
        self._command = hashlib.sha256(ascii(jobs).encode()).hexdigest()
        self._own_runs: set[str] = set()
        try:
            self._attempts = _Journal.model_validate_json(formats.read(self._path)).attempts
        except FileNotFoundError:
            self._attempts = []
        except ValidationError:
            raise InputError(
                f"{self._path} is damaged", "delete it, and see `agentvm runs` for what is queued"
            ) from None

    def begin(self, number: int, order: PlannedJob) -> str:
        """Return the run's id."""
        run = self._records.new_id()
        checkout = None if order.resumes else workspace.name_of(order.source, run)
        self._own_runs.add(run)
        attempt = Attempt(command=self._command, number=number, run=run, guest=order.guest, checkout=checkout)
        self._keep([*self._attempts, attempt])
        return run

    def finish(self) -> None:
        self._keep([attempt for attempt in self._attempts if attempt.command != self._command])

    def settle(self) -> dict[int, Record]:
        """Undo every attempt that reached no queue. Return this command's jobs that did, by their number.

        Raises if a guest that may have one of them does not answer, since it would be queued twice.
        """
        queued, failure = {}, None
        for attempt in list(self._attempts):
            is_ours = attempt.command == self._command
            try:
                record = self._queued(attempt)
            except AgentvmError as error:
                failure = error if is_ours else failure
                continue
            if record and is_ours:
                queued[attempt.number] = record
            elif record or self._undo(attempt):
                self._keep([other for other in self._attempts if other is not attempt])
        if failure:
            raise failure
        return queued

    def _queued(self, attempt: Attempt) -> Record | None:
        """A record is saved before its job is sent, so only the guest knows whether one that is open got there."""
        with self._records.lock(attempt.guest):
            if not self._records.has(attempt.run):
                return None
            record = self._records.load(attempt.run)
            if record.outcome:
                return None if record.outcome is Outcome.LOST else record
            admin = self._deployment.connect(self._deployment.machine(attempt.guest), ADMIN)
            if Queue(admin).report([record.id]).jobs[record.id].state != "unknown":
                return record
            self._records.delete(record.id)
            return None

    def _undo(self, attempt: Attempt) -> bool:
        """Return False if it has to be tried again."""
        if not attempt.checkout or attempt.guest not in self._deployment.stack.guests:
            return True
        ledger = Ledger.of(self._deployment.files, attempt.guest, for_runs=True)
        with suppress(AgentvmError):
            guest = self._deployment.connect(self._deployment.machine(attempt.guest), DEV)
            if attempt.run in self._own_runs:  # Nobody has been told of it yet.
                workspace.remove(guest, ledger, attempt.checkout)
            elif not workspace.remove_if_held(guest, ledger, attempt.checkout):
                progress.say(f"~/work/{attempt.checkout} in {attempt.guest} is left from a `run` that was cut short.")
            return True
        return False

    def _keep(self, attempts: list[Attempt]) -> None:
        self._attempts = attempts
        if attempts:
            files.write(self._path, _Journal(attempts=attempts).model_dump_json(), 0o600)
        else:
            self._path.unlink(missing_ok=True)
