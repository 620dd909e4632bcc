"""Tells the user of the runs that have ended, by the `runs.notify` command, and posts notices to `runs.webhook`."""

import hashlib
import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar

from filelock import Timeout

from agentvm import process, progress
from agentvm.errors import AgentvmError
from agentvm.guest.deployment import Deployment
from agentvm.text import tail
from agentvm.work.notices import notice, posting
from agentvm.work.notices.outbox import Attempts, Entry, Outbox
from agentvm.work.review import pull_request
from agentvm.work.runs.record import Record, Records

TIMEOUT = 120

_ENV_PREFIX = "AGENTVM_RUN_"
_MAX_ERROR_BYTES = 1 << 16

_backs_off = ContextVar("backs_off", default=False)


@contextmanager
def backing_off() -> Iterator[None]:
    """Within this block, wait longer and longer before calling a `runs.notify` that has failed, and warn only once.

    It is for a caller that notifies every few seconds. A command that the user types tries again at once.
    """
    token = _backs_off.set(True)
    try:
        yield
    finally:
        _backs_off.reset(token)


class Notifier:
    """Calls `runs.notify` once for each finished run, and posts each notice once. Each is retried on its own."""

    def __init__(self, deployment: Deployment) -> None:
        self._deployment, self._records, self._outbox = deployment, Records(deployment.files), Outbox(deployment.files)
        self._tried: set[str] = set()
        self._has_hung = False

    def notify(self) -> None:
        """Send the pending notifications. If another process is already sending, leave them all to that process."""
        # The notification command may itself call agentvm, which must not then notify again.
        if f"{_ENV_PREFIX}ID" in os.environ:
            return
        pull_request.open_wanted(self._deployment)  # A notice then has the pull request's URL.
        has_posts = any(entry.to_post for entry in self._outbox.all())
        while has_posts or self._unnotified_runs():
            has_posts = False
            try:
                with self._records.notification_lock():
                    self._send(self._unnotified_runs())
            except Timeout:
                return

    def _unnotified_runs(self) -> list[Record]:
        return list(self._records.each(lambda run: run.outcome and not run.notified and run.id not in self._tried))

    def _send(self, ended: list[Record]) -> None:
        self._tried.update(record.id for record in ended)
        for record in ended:
            if not self._ended_entry(record.id):
                self._raise_notices(record)
        posting.post_pending(self._deployment)
        for record in ended:
            # The user's command may take minutes, and it or another command may edit or remove any of the records.
            with suppress(FileNotFoundError):
                if self._call_if_due(self._records.load(record.id)):
                    with self._records.editing(record.id) as current:
                        current.notified = True

    def _raise_notices(self, record: Record) -> None:
        """Raise the notice that a run has ended, and the summary of its queue if it is the last to get that notice."""
        stack = self._deployment.files.name
        queue = [run for run in self._records.headings() if run.batch == record.batch] if record.batch else []
        # The oldest runs get their notices first, so one that still lacks it is found soonest from the other end.
        others = [run for run in reversed(queue) if run.id != record.id]
        notices = [notice.ended(stack, record)]
        if others and all(run.outcome and (run.notified or self._ended_entry(run.id)) for run in others):
            records = list(self._records.each(lambda run: run.batch == record.batch))
            notices.append(notice.queue_ended(stack, record, records))
        self._outbox.add(record.id, notices, to_post=bool(self._deployment.stack.runs.webhook))

    def _ended_entry(self, run: str) -> Entry | None:
        return next((entry for entry in self._outbox.of_run(run) if entry.notice.kind == "ended"), None)

    def _call_if_due(self, record: Record) -> bool:
        """Call `runs.notify` unless it is too soon after a failure. Return whether the run needs no further call."""
        if not (command := self._deployment.stack.runs.notify):
            return True
        entry, digest = self._ended_entry(record.id), hashlib.sha256(command.encode()).hexdigest()[:12]
        calls = entry.calls if entry else Attempts()
        if _backs_off.get() and not calls.is_due(digest):
            return False
        # A command that has hung would probably hang again, so it is not called for the other runs.
        if not self._has_hung:
            if (reason := self._run_command(command, record)) is None:
                return True
            if not (_backs_off.get() and calls.has_failed(digest)):
                retry = "it is tried again later" if _backs_off.get() else "the next `agentvm runs` retries it"
                progress.say(f"warning: runs.notify failed for {record.id}, and {retry}: {reason}")
        if entry:
            self._outbox.update(entry.notice, calls=calls.after_failure(digest))
        return False

    def _run_command(self, command: str, record: Record) -> str | None:
        """Run the command, and return why it failed, if it did. Text from the guest is passed only on stdin."""
        facts = {"ID": record.id, "GUEST": record.guest, "OUTCOME": str(record.outcome), "REPO": record.checkout.source}
        # Use files, because reading a pipe would block until the command's background processes exit.
        with tempfile.TemporaryFile() as stdin, tempfile.TemporaryFile() as output:
            stdin.write(record.model_dump_json().encode())
            stdin.seek(0)
            try:
                status = process.run_as_group(
                    ["sh", "-c", command],
                    stdin,
                    output,
                    env={_ENV_PREFIX + name: value for name, value in facts.items()},
                    cwd=self._deployment.files.project.root,
                    timeout=TIMEOUT,
                )
            except AgentvmError as error:
                self._has_hung = True
                return error.cause
            if not status:
                return None
            output.seek(max(output.tell() - _MAX_ERROR_BYTES, 0))
            return tail(output.read(_MAX_ERROR_BYTES)) or f"status {status}"
