"""The `salvage` operation, which archives the work that exists only in a guest, so that deleting it loses nothing."""

from collections.abc import Mapping
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path

from agentvm.errors import InputError
from agentvm.guest import machine_records
from agentvm.guest.deployment import Deployment
from agentvm.guest.ssh import connection
from agentvm.guest.ssh.transport import Transport
from agentvm.hosts import Power
from agentvm.operations import lock
from agentvm.spec import Machine
from agentvm.work import unfetched
from agentvm.work.code.ledger import Ledger
from agentvm.work.code.salvage import Salvaged, salvage
from agentvm.work.disk_contents import DiskRecords
from agentvm.work.runs import follow
from agentvm.work.runs.queue import Queue


def guests_to_salvage(deployment: Deployment, name: str | None) -> list[Machine]:
    """Return the named guest, or every existing one, as it was created: the stack file may have been edited since."""
    machines = (*deployment.machines(), *machine_records.machines(deployment.files))
    known = {machine.name: machine for machine in machines if not machine.slots}  # Only the gateway has `slots`.
    if name and name not in known:
        raise InputError(f"there is no guest {name!r}", f"name one of: {', '.join(known)}")
    if name:
        return [known[name]]
    return [each for each in known.values() if deployment.vm(each).power() is not Power.ABSENT]


def salvage_guest(deployment: Deployment, guest: Machine, archive: Path | None) -> Salvaged:
    """Save the guest's unfetched work in a tar archive. A stopped guest is started for this, and stopped again."""
    stack, host = deployment.files, deployment.host
    archive = archive or stack.private("salvage", f"{guest.name}-{datetime.now(UTC):%Y%m%d-%H%M%S-%f}.tar")
    if archive.exists():
        raise InputError(f"{archive} exists", "name a new file with --output")
    inspector = unfetched.WorkInspector(stack, host, None if machine_records.find(stack, guest.name) else deployment)
    with lock.exclusive(deployment), inspector.switched_on([guest]) as failures:
        if guest in failures:
            raise failures[guest]
        if guest in deployment.machines():
            follow.collect(deployment, [guest.name])
        queue, runs = Queue(inspector.connect(guest, connection.ADMIN)), inspector.uncollected_runs(guest)
        ended = [run for run, job in queue.report(list(runs)).jobs.items() if job.is_over] if runs else []
        transcripts = {unfetched.run_key(run): _read_transcript(queue, run) for run in ended}
        result = _salvage_homes(inspector.homes(guest), archive.absolute(), transcripts)
        snapshots = DiskRecords(stack, host.vm(guest)).snapshots_with_work()
    unfinished = [
        f"run {run} has not ended: wait for it, or stop it with `agentvm runs stop`" for run in runs if run not in ended
    ]
    left = [*unfinished, *result.left, *(unfetched.snapshot_line(guest, name) for name in snapshots)]
    return replace(result, saved=[*(f"the transcript of run {run}" for run in ended), *result.saved], left=left)


def _salvage_homes(
    homes: Mapping[str | None, tuple[Transport, Ledger]], archive: Path, transcripts: Mapping[str, bytes]
) -> Salvaged:
    """Save dev's work in `archive`, and each run's in an archive beside it."""
    whole = salvage(*homes[None], archive, transcripts)
    for name in filter(None, homes):
        part = salvage(*homes[name], archive.with_stem(f"{archive.stem}.{name}") if whole.archive else archive, {})
        where = f", in {part.archive.name}" if whole.archive and part.archive else ""
        saved = [*whole.saved, *(line + where for line in part.saved)]
        whole = Salvaged(whole.archive or part.archive, saved, [*whole.left, *part.left])
    return whole


def _read_transcript(queue: Queue, run: str) -> bytes:
    lines: list[bytes] = []
    queue.follow(run, lambda line: lines.append(line + b"\n"))
    return b"".join(lines)
