"""Calls the user's `runs.notify` command for each run that has ended."""

import os
import tempfile

from filelock import Timeout

from agentvm import process, progress
from agentvm.errors import AgentvmError
from agentvm.guest.deployment import Deployment
from agentvm.text import tail
from agentvm.work.runs.record import Record, Records

TIMEOUT = 120

_ENV_PREFIX = "AGENTVM_RUN_"
_MAX_ERROR_BYTES = 1 << 16


class Notifier:
    """Calls `runs.notify` once for each finished run. A failed call is retried by the next agentvm command."""

    def __init__(self, deployment: Deployment) -> None:
        self._deployment, self._records = deployment, Records(deployment.files)
        self._tried: set[str] = set()
        # The notification command may itself call agentvm, which must not then notify again.
        self._is_disabled = f"{_ENV_PREFIX}ID" in os.environ

    def notify(self) -> None:
        """Send the pending notifications. If another process is already sending, leave them all to that process."""
        while self._unnotified_runs():
            try:
                with self._records.notification_lock():
                    for record in self._unnotified_runs():
                        self._tried.add(record.id)
                        if not self._is_disabled and self._run_command(record):
                            self._records.save(record.model_copy(update={"notified": True}))
            except Timeout:
                return

    def _unnotified_runs(self) -> list[Record]:
        records = [] if self._is_disabled else self._records.all()
        return [record for record in records if record.outcome and not record.notified and record.id not in self._tried]

    def _run_command(self, record: Record) -> bool:
        """Run `runs.notify`, and return whether it succeeded. Untrusted text from the guest is passed only on stdin."""
        if not (command := self._deployment.stack.runs.notify):
            return True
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
                # The command probably hung, and would hang again, so do not call it for the other runs.
                reason, self._is_disabled = error.cause, True
            else:
                if not status:
                    return True
                output.seek(max(output.tell() - _MAX_ERROR_BYTES, 0))
                reason = tail(output.read(_MAX_ERROR_BYTES)) or f"status {status}"
        progress.say(f"warning: runs.notify failed for {record.id}, and the next `agentvm runs` retries it: {reason}")
        return False
