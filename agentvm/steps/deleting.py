"""The check for unfetched work (commits or files that exist only in a guest), run before Pulumi deletes a guest.

Pulumi deletes several resources at once, so a late refusal would leave guests half deleted. The first step to be
deleted therefore checks every guest that will go, while the others wait. Results stay in memory for one Pulumi run.
"""

import threading
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cache
from typing import TYPE_CHECKING

from agentvm import readings
from agentvm.errors import FailedError
from agentvm.guest import machine_records
from agentvm.hosts import Host, Power
from agentvm.project import StackFiles
from agentvm.spec import Machine

if TYPE_CHECKING:  # The search is slow to import, and most Pulumi runs delete nothing.
    from agentvm.work.unfetched import GuestWork

# Set when the Pulumi program declares a step. This is the only way to tell `up` from `destroy`, which declares none.
# Nothing tells `destroy --target` from a full destroy, so that searches every guest too.
PROGRAM_RAN = threading.Event()

_LOCK = threading.Lock()


@dataclass
class _Results:
    """The results of this run's checks, by `Machine.identity`."""

    passed: dict[str, "GuestWork | None"] = field(default_factory=dict)  # None if the guest was not examined.
    stopped: set[str] = field(default_factory=set)
    refusal: FailedError | None = None


def before_removing(stack: StackFiles, host: Host, machine: Machine) -> None:
    """Raise unless the machine can be deleted, and stop it if it is a guest. A `destroy` checks all machines first."""
    also_going = [] if PROGRAM_RAN.is_set() else machine_records.machines(stack)
    check_and_stop(stack, host, [machine], [each for each in also_going if each.name != machine.name])


def check_and_stop(stack: StackFiles, host: Host, going: Sequence[Machine], also_check: Sequence[Machine] = ()) -> None:
    """Raise unless both lists of machines can be deleted. Then stop the guests in `going`, so no new work appears."""
    from agentvm.work.unfetched import WorkInspector

    with _LOCK:
        results = _results_of(stack)
        unchecked = [each for each in (*going, *also_check) if each.identity not in results.passed]
        _require_deletable(stack, host, unchecked, results)
        guests = [each for each in going if not each.slots and each.identity not in results.stopped]
        results.stopped.update(guest.identity for guest in guests)
    for guest in guests:
        vm = host.vm(guest)
        if work := results.passed[guest.identity]:
            WorkInspector(stack, host).stop_searched(guest, work)
        # Mark the guest as blank (holding no work) for its next disk. The mark is ignored while a disk has snapshots,
        # so it cannot hide work on the old disk if the deletion fails.
        with readings.shared():
            if vm.power() is Power.ABSENT or vm.snapshots.times():
                machine_records.update(stack, guest, is_blank=True)


def _require_deletable(stack: StackFiles, host: Host, machines: Sequence[Machine], results: _Results) -> None:
    from agentvm.work import unfetched

    if results.refusal:
        raise FailedError("nothing was deleted, as work would be lost", results.refusal.fix)
    for machine in machines:
        if config := host.vm(machine).config:
            config.require_removable()
    guests = [machine for machine in machines if not machine.slots]
    try:
        work_by_guest = unfetched.WorkInspector(stack, host).require_no_loss(guests, unfetched.deletion_of(guests))
    except unfetched.WorkWouldBeLostError as error:
        results.refusal = error
        raise
    results.passed |= {machine.identity: work_by_guest.get(machine) for machine in machines}


@cache
def _results_of(stack: StackFiles) -> _Results:
    return _Results()
