"""Tell the user's `runs.notify` command of each run that has ended."""

import os
import tempfile

from filelock import Timeout

from agentvm import process, progress
from agentvm.errors import AgentvmError
from agentvm.guest.deployment import Deployment
from agentvm.text import tail
from agentvm.work.runs.record import Record, Records

TIMEOUT = 120

_PREFIX = "AGENTVM_RUN_"
_LONGEST_COMPLAINT = 1 << 16


class Notifier:
    """One for each command, which so tries each run once. What fails is left to the next command."""

    def __init__(self, deployment: Deployment) -> None:
        self._deployment, self._records = deployment, Records(deployment.files)
        self._tried: set[str] = set()
        # The command may call agentvm, which must not call it back.
        self._is_silent = f"{_PREFIX}ID" in os.environ

    def notify(self) -> None:
        """Whoever holds the lock looks again afterwards, and so sees to the runs of those that found it taken."""
        while self._pending():
            try:
                with self._records.notification_lock():
                    for record in self._pending():
                        self._tried.add(record.id)
                        if not self._is_silent and self._call(record):
                            self._records.save(record.model_copy(update={"notified": True}))
            except Timeout:
                return

    def _pending(self) -> list[Record]:
        records = [] if self._is_silent else self._records.all()
        return [record for record in records if record.outcome and not record.notified and record.id not in self._tried]

    def _call(self, record: Record) -> bool:
        """No word of the guest's is in the variables. Standard input has the record, as data."""
        if not (command := self._deployment.stack.runs.notify):
            return True
        facts = {"ID": record.id, "GUEST": record.guest, "OUTCOME": str(record.outcome), "REPO": record.checkout.source}
        # With pipes, we would wait for whatever it leaves running in the background.
        with tempfile.TemporaryFile() as given, tempfile.TemporaryFile() as output:
            given.write(record.model_dump_json().encode())
            given.seek(0)
            try:
                status = process.run_as_group(
                    ["sh", "-c", command],
                    given,
                    output,
                    env={_PREFIX + name: value for name, value in facts.items()},
                    cwd=self._deployment.files.project.root,
                    timeout=TIMEOUT,
                )
            except AgentvmError as error:
                said, self._is_silent = error.cause, True  # It would hang for each of the others too.
            else:
                if not status:
                    return True
                output.seek(max(output.tell() - _LONGEST_COMPLAINT, 0))
                said = tail(output.read(_LONGEST_COMPLAINT)) or f"status {status}"
        progress.say(f"warning: runs.notify failed for {record.id}, and the next `agentvm runs` calls it again: {said}")
        return False
