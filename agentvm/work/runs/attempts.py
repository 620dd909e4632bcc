"""A journal of the jobs that `run` has begun to queue, so that an interrupted `run` can be undone or finished."""

import hashlib
from collections.abc import Sequence
from contextlib import suppress
from typing import Literal

from pydantic import BaseModel

from agentvm import files, formats, progress
from agentvm.errors import AgentvmError
from agentvm.guest.deployment import Deployment
from agentvm.guest.ssh.connection import ADMIN
from agentvm.work.runs import workspace
from agentvm.work.runs.queue import Queue
from agentvm.work.runs.record import Outcome, Record, Records
from agentvm.work.runs.request import PlannedJob


class Attempt(BaseModel):
    """One job that `run` has begun to queue. It is saved to a journal file before anything is sent to the guest."""

    command: str  # A hash of the `run` command's jobs, used to recognise the same command when it is retried.
    number: int
    run: str
    guest: str
    checkout: str | None  # The checkout that may be created for the job.


class _Journal(BaseModel):
    version: Literal[1] = 1
    attempts: list[Attempt] = []


class Attempts:
    """Reads and updates the journal for one `run` command. The caller must hold the stack's exclusive lock."""

    def __init__(self, deployment: Deployment, planned: Sequence[PlannedJob]) -> None:
        self._deployment, self._records = deployment, Records(deployment.files)
        self._path = deployment.files.private("queuing.json")
        # The hash leaves out the guests, since a retried command may assign the same jobs to different guests.
        jobs = [
            (
                job.prompt,
                job.source.text,
                job.branch,
                job.agent,
                job.model,
                job.limits,
                job.start,
                job.resumes and job.resumes.session,
                *filter(None, [job.run]),  # A dealt job is recognised by the journal that gave it this id.
            )
            for job in planned
        ]
        self._command_hash = hashlib.sha256(ascii(jobs).encode()).hexdigest()
        self._own_runs: set[str] = set()
        self._attempts: list[Attempt] = []
        with suppress(FileNotFoundError):
            fix = "delete it, and see `agentvm runs` for what is queued"
            self._attempts = formats.load(self._path, _Journal.model_validate_json, fix).attempts

    def begin(self, number: int, job: PlannedJob) -> str:
        """Record that this job is about to be queued, and return the id of its new run."""
        run = job.run or self._records.new_id()
        checkout = workspace.checkout_name(job.source, run)
        self._own_runs.add(run)
        attempt = Attempt(command=self._command_hash, number=number, run=run, guest=job.guest, checkout=checkout)
        self._save([*self._attempts, attempt])
        return run

    def finish(self) -> None:
        """Remove this `run` command's jobs from the journal file. Call this once all of them are queued."""
        self._save([attempt for attempt in self._attempts if attempt.command != self._command_hash])

    def recover(self) -> dict[int, Record]:
        """Clean up after jobs that never reached a queue. Return this `run` command's already queued jobs, by number.

        Raise if a guest that may have one of this command's jobs is unreachable, as a retry could queue the job twice.
        """
        queued, failure = {}, None
        for attempt in list(self._attempts):
            is_ours = attempt.command == self._command_hash
            try:
                record = queued_record(self._deployment, attempt.guest, attempt.run)
            except AgentvmError as error:
                failure = error if is_ours else failure
                continue
            if record and is_ours:
                queued[attempt.number] = record
            elif record or self._undo(attempt):
                self._save([other for other in self._attempts if other is not attempt])
        if failure:
            raise failure
        return queued

    def _undo(self, attempt: Attempt) -> bool:
        """Remove the checkout of a job that was never queued, unless it holds work. Return False to retry later."""
        if not attempt.checkout or attempt.guest not in self._deployment.stack.guests:
            return True
        with suppress(AgentvmError):
            place = workspace.Workspace(self._deployment, attempt.guest)
            if attempt.run in self._own_runs:  # This command just made the checkout, so nobody has worked in it.
                place.remove(attempt.checkout)
            elif not place.remove_if_fetched(attempt.checkout):
                progress.say(f"~/work/{attempt.checkout} in {attempt.guest} is left from a `run` that was cut short.")
            return True
        return False

    def _save(self, attempts: list[Attempt]) -> None:
        self._attempts = attempts
        if attempts:
            files.write(self._path, _Journal(attempts=attempts).model_dump_json(), 0o600)
        else:
            self._path.unlink(missing_ok=True)


def queued_record(deployment: Deployment, guest: str, run: str) -> Record | None:
    """Return the run's record if the guest got the job. A record is saved before queuing, so it is no proof."""
    records = Records(deployment.files)
    with records.lock(guest):
        if not records.has(run):
            return None
        record = records.load(run)
        if record.outcome:
            return None if record.outcome is Outcome.LOST else record
        if record.is_held:
            return record
        admin = deployment.connect(deployment.machine(guest), ADMIN)
        if Queue(admin).report([record.id]).jobs[record.id].state != "unknown":
            return record
        records.delete(record.id)
        return None
