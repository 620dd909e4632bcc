"""Opens a repository's `setup_allow` in the gateway for one set-up, and closes it before the agent starts.

The guest only says where its job is waiting. Whatever it says, a run's window opens once, and for a limited time.
"""

import math
from datetime import UTC, datetime, timedelta

from agentvm.errors import AgentvmError
from agentvm.guest import grants
from agentvm.guest.deployment import Deployment
from agentvm.work.runs.queue import JobState, Queue
from agentvm.work.runs.record import Record, Records

LONGEST_SECONDS = 3600  # cloud-init/guest/jobs/runner.py relies on this.
_MARGIN = timedelta(minutes=5)  # The gateway counts from when the grant reached it.


def serve(deployment: Deployment, queue: Queue, record: Record, job: JobState) -> None:
    """Let a job go on if it waits for its window to open or close. The caller holds the lock on its guest's runs."""
    if not (window := record.window) or not job.gate:
        return
    if job.gate == "close":
        close(deployment, record)
    elif not window.is_closed:
        now = datetime.now(UTC)
        window.ends = window.ends or now + timedelta(seconds=min(record.limits.seconds, LONGEST_SECONDS))
        Records(deployment.files).save(record)
        if (left := math.ceil((window.ends - now).total_seconds())) > 0:
            grants.grant(deployment, record.guest, _label(record), window.names, left)
    queue.proceed(record.id, job.gate)


def close(deployment: Deployment, record: Record, *, is_over: bool = False) -> None:
    """Raise unless the gateway has closed the window. If the job `is_over`, a long-expired one will do."""
    if (window := record.window) and not window.is_closed:
        if window.ends:
            try:
                grants.revoke(deployment, record.guest, _label(record))
            except AgentvmError:
                if not is_over or datetime.now(UTC) < window.ends + _MARGIN:
                    raise
        window.is_closed = True
        Records(deployment.files).save(record)


def _label(record: Record) -> str:
    return f"setup-{record.id}"
