"""Promise 8: no step and no command takes a guest's disk while it may hold the only copy of some work."""

import os
from collections.abc import Collection, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial

from agentvm import progress
from agentvm.errors import AgentvmError, FailedError
from agentvm.guest import boot, flows, made
from agentvm.guest.deployment import Deployment
from agentvm.guest.ssh import connection as ssh
from agentvm.hosts import Host, Power
from agentvm.project import StackFiles
from agentvm.spec import Machine
from agentvm.text import printable
from agentvm.work.code.ledger import Ledger
from agentvm.work.code.survey import Search
from agentvm.work.disk_contents import Disks
from agentvm.work.runs.queue import Queue
from agentvm.work.runs.record import Records

DISCARD = "AGENTVM_DISCARD"
ALL = "all"

_WORK_SHOWN = 20


@dataclass(frozen=True)
class Holding:
    """What a guest holds."""

    work: Sequence[str] = ()  # A line for each thing that would be lost.
    keys: set[str] | None = None  # For `Disks`. None where they would not tell the whole of it.


class WorkWouldBeLostError(FailedError):
    def __init__(self, stack: StackFiles, work: Mapping[str, Sequence[str]], what: str) -> None:
        lines = [f"  {guest}: {line}" for guest, found in work.items() for line in _shortened(found)]
        names = ",".join(sorted({*discarded(), *work}))
        salvage = f"agentvm salvage --stack {stack.name}" + "".join(f" {guest}" for guest in work if len(work) == 1)
        super().__init__(
            printable("\n".join([f"nothing was deleted, as this {what}, and work would be lost:", *lines])),
            f"fetch it with `agentvm pull`, or all of it with `{salvage}`; "
            f"to discard it, set {DISCARD}={names}, as --force does",
        )


def discarded() -> set[str]:
    return set(os.environ.get(DISCARD, "").replace(",", " ").split())


def is_discarded(guest: str) -> bool:
    return bool({guest, ALL} & discarded())


class Guests:
    """Asks guests what they hold. Given a `deployment`, they are as it has them, and not as they were made."""

    def __init__(self, stack: StackFiles, host: Host, deployment: Deployment | None = None) -> None:
        self._stack, self._host = stack, host
        self._firewall = deployment.firewall if deployment else self._recorded_firewall
        self._ssh = deployment.ssh if deployment else partial(ssh.Ssh, stack, host)

    def require_no_loss(
        self, guests: Sequence[Machine], what: str, snapshots: Mapping[str, Collection[str]] | None = None
    ) -> dict[Machine, Holding]:
        """Raise unless each one is discarded or holds nothing. `what` finishes "this ...".

        `snapshots` has, for each guest, those that would go too. Without it they all would.
        """
        present = [each for each in guests if self._host.vm(each).power() is not Power.ABSENT]
        for name in (each.name for each in present if is_discarded(each.name)):
            progress.say(f"Not asking what {name} holds, as it is to be discarded.")
        holdings = self.holdings([each for each in present if not is_discarded(each.name)])
        work = {}
        for guest, holding in holdings.items():
            named = Disks(self._stack, self._host, guest).snapshots_with_work()
            going = [name for name in named if snapshots is None or name in snapshots[guest.name]]
            if lines := [*holding.work, *(snapshot_line(guest, name) for name in going)]:
                work[guest.name] = lines
        if work:
            raise WorkWouldBeLostError(self._stack, work, what)
        return holdings

    def holdings(self, guests: Sequence[Machine]) -> dict[Machine, Holding]:
        """A guest that is off is started to be asked, unless the records answer for it, and then stopped again."""
        known = {guest: holding for guest in guests if (holding := self._from_records(guest))}
        if not (asked := [guest for guest in guests if guest not in known]):
            return known
        progress.say(f"Looking for unfetched work on {', '.join(guest.name for guest in asked)}.")
        with self.switched_on(asked) as failures, ThreadPoolExecutor(len(asked)) as pool:
            answers = pool.map(lambda guest: _unasked(failures[guest]) if guest in failures else self.ask(guest), asked)
            known |= dict(zip(asked, answers, strict=True))
        for guest in asked:
            if (keys := known[guest].keys) is not None and self._host.vm(guest).power() is Power.STOPPED:
                Disks(self._stack, self._host, guest).note_stopped(keys)
        return known

    def ask(self, guest: Machine) -> Holding:
        """Ask a guest that is running."""
        try:
            runs = list(self.uncollected_runs(guest).values())
            search = Search(self.connect(guest, ssh.DEV), Ledger.of(self._stack, guest.name))
            return Holding([*runs, *map(str, search.unfetched)], None if runs else search.keys())
        except AgentvmError as error:
            return _unasked(error)

    def uncollected_runs(self, guest: Machine) -> dict[str, str]:
        """Return a line for each, by its id."""
        records, salvaged = Records(self._stack).all(), Ledger.of(self._stack, guest.name).salvaged()
        known = {record.id for record in records}
        there = Queue(self.connect(guest, ssh.ADMIN)).uncollected()
        own = [record.id for record in records if record.guest == guest.name and not record.outcome]
        lines = {run: f"run {run} has not been collected: see `agentvm runs`" for run in own}
        others = [run for run in there if run not in known]
        lines |= {run: f"run {run}, which another computer started, has not been collected" for run in others}
        return {run: line for run, line in lines.items() if run_key(run) not in salvaged}

    def connect(self, guest: Machine, user: str) -> ssh.Ssh:
        connection = self._ssh(guest, user)
        connection.open()
        return connection

    @contextmanager
    def switched_on(self, guests: Sequence[Machine]) -> Iterator[dict[Machine, AgentvmError]]:
        """Yield why each one that cannot be started cannot. Whatever was off is off again afterwards."""
        failures: dict[Machine, AgentvmError] = {}

        def start(machine: Machine, afterwards: ExitStack) -> None:
            if machine.gateway in failures:
                failures[machine] = failures[machine.gateway]
                return
            try:
                if self._host.vm(machine).power() is Power.STOPPED:
                    progress.say(f"Starting {machine.name} for a moment.")
                    afterwards.callback(self._stop, machine)
                    ssh.disconnect(self._stack, self._host, machine)
                    boot.confirm_and_start(self._stack, self._host, machine, self._firewall(machine))
                    self._ssh(machine, ssh.ADMIN).wait()
            except AgentvmError as error:
                failures[machine] = error

        with ExitStack() as afterwards:
            for gateway in dict.fromkeys(guest.gateway for guest in guests if guest.gateway):
                start(gateway, afterwards)
            with ThreadPoolExecutor(len(guests) or 1) as pool:
                list(pool.map(lambda guest: start(guest, afterwards), guests))
            yield failures

    def _from_records(self, guest: Machine) -> Holding | None:
        if (
            (record := made.find(self._stack, guest.name))
            and record.is_blank
            and not self._host.vm(guest).snapshots.times()
        ):
            return Holding()
        if self._host.vm(guest).power() is Power.RUNNING or Records(self._stack).open(guest.name):
            return None
        disks = Disks(self._stack, self._host, guest)
        return Holding() if disks.is_held(disks.keys_when_stopped()) else None

    def _recorded_firewall(self, machine: Machine) -> str:
        if not (record := made.find(self._stack, machine.name)) or not record.firewall:
            raise FailedError(f"{machine.name} is off, and has no firewall to be started behind", "run `agentvm up`")
        return flows.with_todays_callers(self._stack, self._host, machine, record.firewall)

    def _stop(self, machine: Machine) -> None:
        ssh.disconnect(self._stack, self._host, machine)
        self._host.vm(machine).stop(graceful=True)


def deletion_of(guests: Sequence[Machine]) -> str:
    return f"deletes {', '.join(guest.name for guest in guests)}"


def run_key(run: str) -> str:
    return f"run-{run}"


def snapshot_line(guest: Machine, name: str) -> str:
    return (
        f"the snapshot {name}: `agentvm rollback {guest.name} {name}` lets you fetch what it holds, "
        f"and `agentvm snapshot --delete {guest.name} {name}` drops it"
    )


def _unasked(error: AgentvmError) -> Holding:
    return Holding([f"may hold work, and cannot be asked: {error.cause} ({error.fix})"])


def _shortened(lines: Sequence[str]) -> list[str]:
    return [*lines[:_WORK_SHOWN], *([f"and {len(lines) - _WORK_SHOWN} more"] if lines[_WORK_SHOWN:] else [])]
