"""Each run has a checkout of its own in ~/work, so that no run starts from another's leftovers."""

import re
from collections.abc import Sequence

from agentvm.guest.ssh.transport import Transport, nonsense
from agentvm.work.code import remote, survey
from agentvm.work.code.ledger import Ledger
from agentvm.work.code.push import push
from agentvm.work.runs import sources
from agentvm.work.runs.record import Checkout, Outcome, Record
from agentvm.work.runs.sources import Source

KEPT = 4

_SETTLED = (Outcome.DONE, Outcome.NO_CHANGES, Outcome.NOT_FETCHED)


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
    """Returns the notes on what stayed behind too. `earlier` are this guest's runs."""
    name = name_of(source, run)
    if siblings := [record.checkout.name for record in earlier if record.checkout.repository == source.path]:
        remote.ask(guest, "workspace", ["borrow", name, siblings[-1]])
    pushed = push(source.repository, guest, ledger, name=name, dirty=dirty, send=also)
    if pushed.obstacle:
        raise nonsense(guest)
    commit = pushed.uncommitted or pushed.commit
    return Checkout(source=source.text, repository=source.path, name=name, commit=commit), pushed.notes


def clone(guest: Transport, source: Source, run: str, branch: str | None) -> Checkout:
    """The guest fetches the URL itself, with its deploy key if it has one."""
    sources.prepare(source)
    name = name_of(source, run)
    commit = remote.ask(guest, "workspace", ["clone", name, source.text, branch or ""]).strip()
    if not re.fullmatch(rb"([0-9a-f]{40})?", commit):
        raise nonsense(guest)
    return Checkout(source=source.text, repository=source.path, name=name, commit=commit.decode() or None)


def exists(guest: Transport, checkout: Checkout) -> bool:
    return remote.survey(guest, (), checkout.name).get(checkout.name, remote.Entry()).is_repository


def prune(guest: Transport, ledger: Ledger, earlier: Sequence[Record]) -> None:
    """Remove the older checkouts of finished runs, unless they hold something that this computer does not."""
    latest = {record.checkout.name: record for record in earlier}
    known = ledger.names()
    settled = [record for name, record in latest.items() if record.outcome in _SETTLED and name in known]
    older = sorted(settled, key=lambda record: record.submitted)[:-KEPT]
    for record in older:
        remove_if_held(guest, ledger, record.checkout.name)


def remove_if_held(guest: Transport, ledger: Ledger, name: str) -> bool:
    """Return False, and leave it, if the checkout has anything that this computer does not."""
    if survey.in_checkout(guest, ledger, name):
        return False
    remove(guest, ledger, name)
    return True


def remove(guest: Transport, ledger: Ledger, name: str) -> None:
    remote.ask(guest, "workspace", ["remove", name])
    ledger.forget(name)


def name_of(source: Source, run: str) -> str:
    return f"{source.name.replace('.', '-')}-{run}"
