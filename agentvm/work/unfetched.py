"""Refuses to delete or roll back a guest's disk while it may hold the only copy of some work."""

import os
import shlex
from collections.abc import Collection, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial

from agentvm import progress, readings
from agentvm.errors import AgentvmError, FailedError
from agentvm.guest import boot, firewall_changes, machine_records
from agentvm.guest.deployment import Deployment
from agentvm.guest.ssh.connection import ADMIN, DEV, Ssh, disconnect
from agentvm.guest.ssh.transport import Transport
from agentvm.hosts import Host, Power
from agentvm.project import StackFiles
from agentvm.spec import Machine
from agentvm.text import printable
from agentvm.work.code.inventory import Search, WorkItem
from agentvm.work.code.ledger import Ledger
from agentvm.work.disk_contents import DiskRecords
from agentvm.work.runs import homes as run_homes
from agentvm.work.runs.queue import Queue
from agentvm.work.runs.record import Records

DISCARD = "AGENTVM_DISCARD"
SEARCHED = "AGENTVM_SEARCHED"  # Tells a Pulumi run which guests its command has searched, and then powered off.
ALL = "all"

_MAX_LINES_SHOWN = 20


@dataclass(frozen=True)
class GuestWork:
    work: Sequence[str] = ()  # One line for each piece of work that would be lost with the disk.
    keys: set[str] | None = None  # The commit ids and checksums of all work on the disk, if all are known.


class WorkWouldBeLostError(FailedError):
    def __init__(self, stack: StackFiles, work: Mapping[str, Sequence[str]], what: str) -> None:
        lines = [f"  {guest}: {line}" for guest, found in work.items() for line in _truncate_lines(found)]
        names = ",".join(sorted({*discarded(), *work}))
        salvage = f"agentvm salvage --stack {stack.name}" + "".join(f" {guest}" for guest in work if len(work) == 1)
        super().__init__(
            printable("\n".join([f"nothing was deleted, as this {what}, and work would be lost:", *lines])),
            f"fetch it with `agentvm pull`, or all of it with `{salvage}`; "
            f"to discard it, set {DISCARD}={names}, as --force does",
        )


def discarded() -> set[str]:
    """Return the guests whose work the user has agreed to lose, as listed in AGENTVM_DISCARD."""
    return set(os.environ.get(DISCARD, "").replace(",", " ").split())


def is_discarded(guest: str) -> bool:
    return bool({guest, ALL} & discarded())


class WorkInspector:
    """Searches guests for unfetched work: commits or files that exist only there.

    A stopped guest is started with the firewall that `deployment` declares or, without one, the firewall it last had.
    """

    def __init__(self, stack: StackFiles, host: Host, deployment: Deployment | None = None) -> None:
        self._stack, self._host = stack, host
        self._firewall = deployment.firewall if deployment else self._recorded_firewall
        self._ssh = deployment.ssh if deployment else partial(Ssh, stack, host)

    def require_no_loss(
        self, guests: Sequence[Machine], what: str, snapshots: Mapping[str, Collection[str]] | None = None
    ) -> dict[Machine, GuestWork]:
        """Raise if a guest has unfetched work that the user has not agreed to discard.

        `what` describes the action, as in "deletes my-guest". `snapshots` lists, by guest, the snapshots that the
        action would delete. The default is all of them.
        """
        with readings.shared():
            powers = {each: self._host.vm(each).power() for each in guests}
            present = [each for each in guests if powers[each] is not Power.ABSENT]
            kept = [each for each in present if not is_discarded(each.name)]
            results = {guest: GuestWork() for guest in kept if self._is_known_safe(guest)}
        for name in (each.name for each in present if each not in kept):
            progress.say(f"Not asking what {name} holds, as it is to be discarded.")
        if unknown := {each: powers[each] for each in kept if each not in results}:
            results |= self._search(unknown)
        work = {}
        for guest, contents in results.items():
            named = DiskRecords(self._stack, self._host.vm(guest)).snapshots_with_work()
            at_risk = [name for name in named if snapshots is None or name in snapshots[guest.name]]
            if lines := [*contents.work, *(snapshot_line(guest, name) for name in at_risk)]:
                work[guest.name] = lines
        if work:
            raise WorkWouldBeLostError(self._stack, work, what)
        return results

    def _search(self, guests: Mapping[Machine, Power]) -> dict[Machine, GuestWork]:
        """Search each guest. A stopped one is started for this."""
        progress.say(f"Looking for unfetched work on {', '.join(guest.name for guest in guests)}.")
        running = [guest for guest, power in guests.items() if power is Power.RUNNING]
        with self.switched_on(list(guests), running) as failures, ThreadPoolExecutor(len(guests)) as pool:
            searches = {guest: pool.submit(self.inspect, guest) for guest in guests if guest not in failures}
            found = {
                each: searches[each].result() if each in searches else _assume_work(failures[each]) for each in guests
            }
        for guest in (guest for guest in guests if guest not in running):
            if (keys := found[guest].keys) is not None and self._host.vm(guest).power() is Power.STOPPED:
                DiskRecords(self._stack, self._host.vm(guest)).record_stopped(keys)
        return found

    def inspect(self, guest: Machine) -> GuestWork:
        """Search one running guest. A guest that cannot be searched counts as holding work."""
        try:
            ledger = Ledger.for_guest(self._stack, guest.name)
            with ThreadPoolExecutor(1) as background:  # Each user needs a login, so both go on at once.
                of_dev = background.submit(lambda: Search(self.connect(guest, DEV), ledger))
                runs = list(self.uncollected_runs(guest).values())
                of_runs = {run: Search(*home) for run, home in self._homes_of_runs(guest).items()}
            lines, keys = list(runs), set[str]()
            for run, search in [(None, of_dev.result()), *of_runs.items()]:
                lines += [self._describe(item, guest, run, ledger) for item in search.unfetched]
                keys |= search.keys()
            return GuestWork(lines, None if runs else keys)
        except AgentvmError as error:
            return _assume_work(error)

    def stop_searched(self, guest: Machine, work: GuestWork) -> None:
        """Power off a guest that has just been searched and is about to be deleted, so that no new work appears."""
        if work.keys is not None:
            disconnect(self._stack, self._host, guest)
            self._host.vm(guest).stop(graceful=False)
            # A stopped guest cannot be asked what work it holds, so record that now in case this command is killed.
            DiskRecords(self._stack, self._host.vm(guest)).record_stopped(work.keys)

    def homes(self, guest: Machine) -> dict[str | None, tuple[Transport, Ledger]]:
        """Return the way into each home, with its ledger: dev's under None, and each run's under its name."""
        of_dev = self.connect(guest, DEV), Ledger.for_guest(self._stack, guest.name)
        return dict([(None, of_dev), *self._homes_of_runs(guest).items()])

    def _homes_of_runs(self, guest: Machine) -> dict[str, tuple[Transport, Ledger]]:
        admin, ledger = self.connect(guest, ADMIN), partial(Ledger.for_guest, self._stack, guest.name)
        return {name: (run_homes.Home(admin, name), ledger(run=name)) for name in run_homes.names(admin)}

    def uncollected_runs(self, guest: Machine) -> dict[str, str]:
        """Describe, by run id, each run whose output is neither collected nor saved in an `agentvm salvage` archive."""
        records, salvaged = Records(self._stack).headings(), Ledger.for_guest(self._stack, guest.name).salvaged_keys()
        known = {record.id for record in records}
        in_guest = Queue(self.connect(guest, ADMIN)).uncollected()
        own = [record.id for record in records if record.guest == guest.name and not (record.outcome or record.is_held)]
        lines = {run: f"run {run} has not been collected: see `agentvm runs`" for run in own}
        others = [run for run in in_guest if run not in known]
        lines |= {run: f"run {run}, which another computer started, has not been collected" for run in others}
        return {run: line for run, line in lines.items() if run_key(run) not in salvaged}

    def connect(self, guest: Machine, user: str) -> Ssh:
        connection = self._ssh(guest, user)
        connection.open()
        return connection

    @contextmanager
    def switched_on(
        self, guests: Sequence[Machine], running: Collection[Machine] = ()
    ) -> Iterator[dict[Machine, AgentvmError]]:
        """Start any stopped guests for the duration of the block. Yield the error of each that failed to start.

        The host is not asked again about those that the caller has just seen `running`.
        """
        failures: dict[Machine, AgentvmError] = {}

        def start(machine: Machine) -> None:
            if machine.gateway in failures:
                failures[machine] = failures[machine.gateway]
                return
            try:
                if machine not in running and self._host.vm(machine).power() is Power.STOPPED:
                    progress.say(f"Starting {machine.name} for a moment.")
                    cleanup.callback(self._stop, machine)
                    disconnect(self._stack, self._host, machine)
                    boot.confirm_and_start(self._stack, self._host, machine, self._firewall(machine))
                    self._ssh(machine, ADMIN).wait()
            except AgentvmError as error:
                failures[machine] = error

        with ExitStack() as cleanup:
            for gateway in dict.fromkeys(guest.gateway for guest in guests if guest.gateway):
                start(gateway)
            with ThreadPoolExecutor(len(guests) or 1) as pool:
                list(pool.map(start, guests))
            yield failures

    def _describe(self, item: WorkItem, guest: Machine, run: str | None, ledger: Ledger) -> str:
        name = item.place.removeprefix("~/work/").partition("/")[0]
        if item.kind == "tip" and (run == name or (not run and ledger.needs_naming(name))):
            command = ["agentvm", "pull", "--name", name]
            # A run's repository need not be the one that the user is in, and may be agentvm's copy of a URL.
            if record := next(Records(self._stack).each(lambda each: each.checkout_name == name), None):
                command += ["--stack", self._stack.name, "--guest", guest.name, str(record.checkout.repository)]
            return f"{item}, which `{shlex.join(command)}` fetches"
        return f"{item}, in the home of {run}" if run and run != name else str(item)

    def _is_known_safe(self, guest: Machine) -> bool:
        """Return whether this computer's records show, without a search, that no work exists only in the guest."""
        vm, record = self._host.vm(guest), machine_records.find(self._stack, guest.name)
        if record and record.is_blank and not vm.snapshots.times():
            return True
        if vm.power() is Power.RUNNING:
            return False
        if guest.name in os.environ.get(SEARCHED, "").split(","):
            return True
        if Records(self._stack).open(guest.name):
            return False
        disks = DiskRecords(self._stack, vm)
        return disks.is_saved_locally(disks.keys_when_stopped())

    def _recorded_firewall(self, machine: Machine) -> str:
        if not (record := machine_records.find(self._stack, machine.name)) or not record.firewall:
            raise FailedError(f"{machine.name} is off, and its firewall was never recorded", "run `agentvm up`")
        return firewall_changes.with_current_workstations(self._stack, self._host.vm(machine), record.firewall)

    def _stop(self, machine: Machine) -> None:
        disconnect(self._stack, self._host, machine)
        self._host.vm(machine).stop(graceful=True)


def deletion_of(guests: Sequence[Machine]) -> str:
    return f"deletes {', '.join(guest.name for guest in guests)}"


def run_key(run: str) -> str:
    """Return the key that marks a run's transcript as saved in an `agentvm salvage` archive."""
    return f"run-{run}"


def snapshot_line(guest: Machine, name: str) -> str:
    """Describe a snapshot that may hold work, with the commands to fetch that work or drop it."""
    return (
        f"the snapshot {name}: `agentvm rollback {guest.name} {name}` lets you fetch what it holds, "
        f"and `agentvm snapshot --delete {guest.name} {name}` drops it"
    )


def _assume_work(error: AgentvmError) -> GuestWork:
    return GuestWork([f"may hold work, and cannot be asked: {error.cause} ({error.fix})"])


def _truncate_lines(lines: Sequence[str]) -> Sequence[str]:
    extra = len(lines) - _MAX_LINES_SHOWN
    return [*lines[:_MAX_LINES_SHOWN], f"and {extra} more"] if extra > 0 else lines
