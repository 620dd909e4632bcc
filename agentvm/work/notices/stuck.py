"""Raises notices for the runs that need the user: those that were refused a host, and those that wait."""

import math
from collections.abc import Mapping
from datetime import UTC, datetime

from agentvm.guest.deployment import Deployment
from agentvm.guest.gateway import can_be_allowed
from agentvm.work.notices import notice
from agentvm.work.notices.outbox import Outbox
from agentvm.work.runs.record import Record, Records

MAX_OF_A_KIND = 5  # For one run. A guest can ask for any number of hosts.

_ORDINARY_WAIT = "its turn"
_MAX_LOG_ENTRIES = 1000


def note_waiting(deployment: Deployment, reasons: Mapping[str, str]) -> None:
    """Raise a notice for each run that waits for something other than its turn. `reasons` is by run id."""
    outbox, wanted = Outbox(deployment.files), {run for run in reasons if not reasons[run].startswith(_ORDINARY_WAIT)}
    for record in _open_runs(deployment, wanted):
        new = notice.waiting(deployment.files.name, record, reasons[record.id])
        told = _subjects(outbox, record, "waiting")
        if new.subject not in told and len(told) < MAX_OF_A_KIND:
            outbox.add(record.id, [new], to_post=bool(deployment.stack.runs.webhook))


def note_refused_hosts(deployment: Deployment, started: Mapping[str, datetime]) -> None:
    """Raise a notice for each new host that the gateway has refused a running run. `started` is by run id."""
    outbox = Outbox(deployment.files)
    for record in _open_runs(deployment, set(started) if deployment.gateway else set()):
        told = _subjects(outbox, record, "refused")
        if (room := MAX_OF_A_KIND - len(told)) <= 0:
            continue
        hosts = [host for host in _refused_since(deployment, record, started[record.id]) if host not in told]
        if new := [notice.refused(deployment.files.name, record, host) for host in hosts[:room]]:
            outbox.add(record.id, new, to_post=bool(deployment.stack.runs.webhook))


def _refused_since(deployment: Deployment, record: Record, start: datetime) -> list[str]:
    seconds = max(math.ceil((datetime.now(UTC) - start).total_seconds()), 1)
    entries = deployment.gateway_client().log(record.guest, denied=True, count=_MAX_LOG_ENTRIES, ago=(seconds, 0))
    names = dict.fromkeys(entry.name for entry in entries if can_be_allowed(entry.name, entry.verdict))
    return [name for name in names if name not in record.granted]


def _open_runs(deployment: Deployment, ids: set[str]) -> list[Record]:
    return [record for record in Records(deployment.files).open() if record.id in ids] if ids else []


def _subjects(outbox: Outbox, record: Record, kind: str) -> set[str]:
    return {entry.notice.subject for entry in outbox.of_run(record.id) if entry.notice.kind == kind}
