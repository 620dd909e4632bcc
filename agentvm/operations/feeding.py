"""Sends a guest the runs that this computer holds: a `clean` guest's next one, or those that a restart took away."""

import os
from itertools import chain, count

from agentvm.errors import AgentvmError, FailedError, InputError
from agentvm.guest import after_rollback
from agentvm.guest.deployment import Deployment
from agentvm.guest.ssh.connection import ADMIN
from agentvm.hosts import Power
from agentvm.operations import snapshots
from agentvm.operations.consent import Consent
from agentvm.operations.delivery import Delivery
from agentvm.spec import Machine
from agentvm.work.code.salvage import salvage
from agentvm.work.runs import request
from agentvm.work.runs.boundary import require_boundary
from agentvm.work.runs.queue import Queue
from agentvm.work.runs.record import Outcome, Record, Records
from agentvm.work.runs.workspace import Workspace

NOT_ITS_TURN = "its turn has not come"


def sort_out(deployment: Deployment, guest: str) -> tuple[list[Record], dict[str, str]]:
    """Return the guest's held runs that can be sent now, and by run id why each other one cannot."""
    unfinished, ready, reasons = Records(deployment.files).open(guest), list[Record](), {}
    is_busy = not all(record.is_held for record in unfinished)
    for record in (record for record in unfinished if record.is_held):
        if lacking := [name for name in record.passed if name not in os.environ]:
            reasons[record.id] = f"it needs {', '.join(lacking)}: export that, and run `agentvm runs watch`"
        elif is_clean(deployment, guest) and (is_busy or ready):
            reasons[record.id] = NOT_ITS_TURN
        else:
            ready.append(record)
    return ready, reasons


def is_clean(deployment: Deployment, guest: str) -> bool:
    return guest in deployment.stack.guests and deployment.stack.guests[guest].clean


def require_running(deployment: Deployment, machine: Machine) -> None:
    """Raise if the guest is off. Whoever stopped it does not want a watcher to start it again."""
    if deployment.vm(machine).power() is not Power.RUNNING and not after_rollback.is_unfinished(deployment, machine):
        raise FailedError(f"{machine.name} is off", "run `agentvm start`")


def feed(deployment: Deployment, machine: Machine, consent: Consent) -> None:
    """Send the guest each held run that is ready. The caller holds the stack's lock."""
    note_arrivals(deployment, machine)
    if not (ready := sort_out(deployment, machine.name)[0]):
        return
    boundary = require_boundary(deployment, machine)
    if is_clean(deployment, machine.name):
        if not after_rollback.is_unfinished(deployment, machine):
            _keep_leftovers(deployment, machine)
        snapshots.reset_to_base(deployment, [machine], consent)
    variables = {name: os.environ[name] for record in ready for name in record.passed}
    delivery = Delivery(deployment, machine, variables, [(record.agent, record.passed) for record in ready])
    for record in ready:
        record.boundary = boundary
        try:
            delivery.add(record, request.source_of(deployment, record))
        except (FailedError, InputError) as error:
            _give_up(deployment, record, error)
    delivery.submit()


def note_arrivals(deployment: Deployment, machine: Machine) -> None:
    """Release the held runs that the guest has after all, because a command was killed just as it had sent them."""
    records = Records(deployment.files)
    if after_rollback.is_unfinished(deployment, machine):
        return
    arrived = Queue(deployment.connect(machine, ADMIN)).uncollected()
    for run in [record.id for record in records.open(machine.name) if record.is_held and record.id in arrived]:
        with records.editing(run) as record:
            record.is_held = False


def _give_up(deployment: Deployment, record: Record, error: AgentvmError) -> None:
    """End a run whose checkout cannot be made, so that it holds up no other."""
    with Records(deployment.files).editing(record.id) as failed:
        failed.outcome, failed.is_held = failed.outcome or Outcome.FAILED, False
        failed.detail = f"its checkout could not be made: {error.cause}"


def _keep_leftovers(deployment: Deployment, machine: Machine) -> None:
    """Archive what the collected runs left that no pull brings, such as ignored files. It would bar the rollback."""
    records, workspace = Records(deployment.files), Workspace(deployment, machine.name)
    latest = {run.checkout_name: run.id for run in records.headings() if run.guest == machine.name}
    for record in (records.load(latest[name]) for name in workspace.names() if name in latest):
        home, ledger = workspace.open(record.checkout.name)
        # An earlier archive may lack something, and is never replaced.
        names = chain(["leftovers.tar"], (f"leftovers-{number}.tar" for number in count(2)))
        path = next(each for each in map(records.directory(record.id).joinpath, names) if not each.exists())
        if record.is_held and record.has_own_checkout:  # An earlier attempt made it, and no job has been in it.
            workspace.remove(record.checkout.name)
        elif salvage(home, ledger, path, {}).archive:
            with records.editing(record.id) as edited:
                edited.notes.append(f"Its guest was rolled back. What no pull brings is in {path}")
