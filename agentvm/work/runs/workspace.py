"""Gives each run its own checkout in ~/work, so that no run starts from another's leftovers."""

import re
from collections.abc import Sequence

from agentvm.errors import AgentvmError
from agentvm.guest.deployment import Deployment
from agentvm.guest.ssh.connection import DEV
from agentvm.guest.ssh.transport import Transport, bad_reply
from agentvm.work.code import inventory, remote
from agentvm.work.code.ledger import Ledger
from agentvm.work.code.push import push
from agentvm.work.runs import sources
from agentvm.work.runs.record import Checkout, Outcome, Record, Records
from agentvm.work.runs.sources import Source

KEPT_CHECKOUTS = 4

_FINISHED_OUTCOMES = (Outcome.DONE, Outcome.NO_CHANGES, Outcome.NOT_FETCHED)


def send(
    guest: Transport,
    ledger: Ledger,
    source: Source,
    run: str,
    earlier: Sequence[Record],
    *,
    dirty: bool,
    also: Sequence[str],
) -> tuple[Checkout, list[str]]:
    """Push the source into a new checkout. Return it with notes on what was not sent.

    `earlier` lists this guest's runs. Git objects are reused from the latest run's checkout of the same repository.
    """
    name = checkout_name(source, run)
    if siblings := [record.checkout.name for record in earlier if record.checkout.repository == source.path]:
        remote.run_script(guest, "workspace", ["borrow", name, siblings[-1]])
    pushed = push(source.repository, guest, ledger, name=name, dirty=dirty, send=also)
    if pushed.obstacle or any(submodule.obstacle for submodule in pushed.submodules):
        raise bad_reply(guest)
    commit = pushed.uncommitted or pushed.commit
    return Checkout(source=source.text, repository=source.path, name=name, commit=commit), pushed.notes


def clone(guest: Transport, source: Source, run: str, branch: str | None) -> Checkout:
    """Have the guest clone the URL itself, with its deploy key if it has one."""
    sources.create_local_copy(source)
    name = checkout_name(source, run)
    commit = remote.run_script(guest, "workspace", ["clone", name, source.text, branch or ""]).strip()
    if not re.fullmatch(rb"([0-9a-f]{40})?", commit):
        raise bad_reply(guest)
    return Checkout(source=source.text, repository=source.path, name=name, commit=commit.decode() or None)


def exists(guest: Transport, checkout: Checkout) -> bool:
    return remote.survey(guest, (), checkout.name).get(checkout.name, remote.WorkEntry()).is_repository


def prune(guest: Transport, ledger: Ledger, earlier: Sequence[Record]) -> None:
    """Remove the older checkouts of finished runs, except any that hold unfetched work."""
    latest = {record.checkout.name: record for record in earlier}
    known = ledger.names()
    finished = [record for name, record in latest.items() if record.outcome in _FINISHED_OUTCOMES and name in known]
    for record in sorted(finished, key=lambda record: record.submitted)[:-KEPT_CHECKOUTS]:
        remove_if_fetched(guest, ledger, record.checkout.name)


def discard(deployment: Deployment, record: Record) -> list[str]:
    """Remove the run's checkout from its guest, unless another run uses it. Return warnings about what stays."""
    name, ledger = record.checkout.name, Ledger.for_guest(deployment.files, record.guest, for_runs=True)
    users = {
        run.id for run in Records(deployment.files).all() if (run.guest, run.checkout.name) == (record.guest, name)
    }
    if users - {record.id} or name not in ledger.names():
        return []
    try:
        is_removed = remove_if_fetched(deployment.connect(deployment.machine(record.guest), DEV), ledger, name)
    except AgentvmError as error:
        return [f"~/work/{name} stays in {record.guest}: {error.cause}"]
    return [] if is_removed else [f"~/work/{name} stays in {record.guest}, as it holds unfetched work"]


def remove_if_fetched(guest: Transport, ledger: Ledger, name: str) -> bool:
    """Remove a checkout and return True, or return False if it holds work that exists only in the guest."""
    if inventory.unfetched(guest, ledger, name):
        return False
    remove(guest, ledger, name)
    return True


def remove(guest: Transport, ledger: Ledger, name: str) -> None:
    remote.run_script(guest, "workspace", ["remove", name])
    ledger.forget(name)


def checkout_name(source: Source, run: str) -> str:
    return f"{source.name.replace('.', '-')}-{run}"
