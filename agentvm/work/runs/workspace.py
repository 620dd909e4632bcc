"""Gives each run a checkout in a home of its own, and removes those that are no longer needed."""

import re
from contextlib import suppress

from agentvm.errors import AgentvmError, FailedError
from agentvm.guest.deployment import Deployment
from agentvm.guest.ssh.connection import ADMIN, DEV
from agentvm.guest.ssh.transport import Transport, bad_reply
from agentvm.spec.values import BadValueError
from agentvm.spec.work import RepoUrl
from agentvm.work.code import history, inventory, remote
from agentvm.work.code.ledger import Ledger
from agentvm.work.code.push import push
from agentvm.work.deploy_keys import record as deploy_keys
from agentvm.work.runs import extra_files, homes, sessions, sources
from agentvm.work.runs.homes import Home
from agentvm.work.runs.queue import Queue
from agentvm.work.runs.record import Checkout, Record, Records
from agentvm.work.runs.sources import Source

KEPT_CHECKOUTS = 4


class Workspace:
    """The runs' checkouts in one guest."""

    def __init__(self, deployment: Deployment, guest: str) -> None:
        self._deployment, self._guest, self._machine = deployment, guest, deployment.machine(guest)
        self._admin, self._records = deployment.connect(self._machine, ADMIN), Records(deployment.files)
        self._queue = Queue(self._admin)

    def names(self) -> list[str]:
        return homes.names(self._admin)

    def open(self, name: str) -> tuple[Transport, Ledger]:
        """Return the way into the home that has ~/work/NAME, and the ledger of what this computer has of it.

        That is dev's home if no run's has the name. Release 0.1.0 made its runs' checkouts there.
        """
        if name in self.names():
            return Home(self._admin, name), self._ledger(name)
        return self._deployment.connect(self._machine, DEV), Ledger.for_guest(self._deployment.files, self._guest)

    def provide(self, record: Record, source: Source) -> None:
        """Make the run's home, unless it shares an earlier run's or has had one since it was first queued."""
        checkout, is_new = record.checkout, record.has_own_checkout
        if checkout.name in self.names():
            if not is_new:
                return
            self.remove(checkout.name)  # No job has been in it, and it may be only half made.
        self._queue.homes("create" if is_new else "adopt", checkout.name)
        if is_new:
            self._fill(record, source)

    def can_go_on(self, earlier: Record, result: str | None) -> bool:
        """Return whether the guest has an earlier run's checkout, with this result and with its conversation."""
        place, _ = self.open(name := earlier.checkout.name)
        session = sessions.selection(place, earlier) if earlier.has_session else []
        with suppress(FailedError):
            return remote.run_script(place, "workspace", ["holds", name, result or "", *session]).strip() == b"yes"
        return False

    def keys_for(self, source: Source) -> list[str]:
        """Return the guest's deploy keys for this repository. A job gets no other."""
        if not (keys := deploy_keys.read(self._deployment.files, self._guest).in_use):
            return []
        try:
            url = source.url or RepoUrl.parse(history.remote_url(source.repository))
        except BadValueError:
            return []
        return [key.alias for key in keys if key.repository.identity.lower() == url.identity.lower()]

    def prune(self) -> None:
        """Remove the homes of all but the last few runs, except any that hold unfetched work."""
        latest = {run.checkout_name: run for run in self._records.headings() if run.guest == self._guest}
        ended = [latest[name] for name in self.names() if name in latest and latest[name].outcome]
        for run in sorted(ended, key=lambda run: run.submitted)[:-KEPT_CHECKOUTS]:
            self.remove_if_fetched(run.checkout_name)

    def remove_if_fetched(self, name: str) -> bool:
        """Remove a run's home and return True, or return False if it may hold work that exists only in the guest."""
        with suppress(FailedError):
            if name not in self.names() or not inventory.unfetched(Home(self._admin, name), self._ledger(name)):
                self.remove(name)
                return True
        return False

    def remove(self, name: str) -> None:
        self._queue.homes("remove", name)

    def _fill(self, record: Record, source: Source) -> None:
        """Send the checkout, its repository's `files`, and any conversation that the run goes on with."""
        checkout = record.checkout
        home = Home(self._admin, checkout.name)
        if checkout.revision:
            ledger, is_online = self._ledger(checkout.name), checkout.is_untouched
            pushed = push(source.repository, home, ledger, name=checkout.name, at=checkout.revision, online=is_online)
            if pushed.obstacle or any(submodule.obstacle for submodule in pushed.submodules):
                raise bad_reply(home)
            record.notes = list(dict.fromkeys([*record.notes, *pushed.notes]))
        else:
            checkout.commit = self._clone(checkout, source)
        extra_files.send(home, checkout.name, source, self._deployment.files.project)
        if record.has_session:
            sessions.send(home, self._records, record)

    def _ledger(self, name: str) -> Ledger:
        return Ledger.for_guest(self._deployment.files, self._guest, run=name)

    def _clone(self, checkout: Checkout, source: Source) -> str | None:
        """Have the guest clone the URL itself, with its deploy key if it has one. Return the commit."""
        sources.create_local_copy(source)
        home = Home(self._admin, checkout.name, self.keys_for(source))
        commit = remote.run_script(home, "workspace", ["clone", checkout.name, source.text, checkout.branch or ""])
        if not re.fullmatch(rb"([0-9a-f]{40})?", commit := commit.strip()):
            raise bad_reply(home)
        return commit.decode() or None


def discard(deployment: Deployment, record: Record) -> list[str]:
    """Remove a run's home from its guest, unless another run shares it. Return a warning if it has to stay."""
    name, others = record.checkout.name, [run for run in Records(deployment.files).headings() if run.id != record.id]
    if record.guest not in deployment.stack.guests or any(run.checkout_name == name for run in others):
        return []
    try:
        if Workspace(deployment, record.guest).remove_if_fetched(name):
            Ledger.for_guest(deployment.files, record.guest).forget(name)
            return []
    except AgentvmError as error:
        return [f"its home stays in {record.guest}: {error.cause}"]
    return [f"its home stays in {record.guest}, as it holds work that is not here: see `agentvm salvage`"]


def checkout_name(source: Source, run: str) -> str:
    return f"{source.name.replace('.', '-')}-{run}"
