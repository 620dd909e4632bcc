"""What happens before Pulumi deletes any part of a guest.

Pulumi deletes several resources at once, and forgets each one that goes. So whichever comes first checks every guest
that is to go, and the others wait for its verdict. A provider's process lasts for one run of Pulumi, and so does this.
"""

import threading
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cache

from agentvm.errors import FailedError
from agentvm.guest import made
from agentvm.guest.ssh import connection
from agentvm.hosts import Host, Power
from agentvm.project import StackFiles
from agentvm.spec import Machine
from agentvm.work import unfetched
from agentvm.work.disk_contents import Disks

# Set once the program has declared a resource. Pulumi tells a provider in no other way that a run is not a `destroy`.
PROGRAM_RAN = threading.Event()

_ONE_AT_A_TIME = threading.Lock()


@dataclass
class _Verdicts:
    passed: dict[str, unfetched.Holding | None] = field(
        default_factory=dict
    )  # By identity. None where it was not asked.
    cut_off: set[str] = field(default_factory=set)
    refusal: FailedError | None = None


def before_removing(stack: StackFiles, host: Host, machine: Machine) -> None:
    others = [] if PROGRAM_RAN.is_set() else [each for each in made.machines(stack) if each.name != machine.name]
    release(stack, host, [machine], others)


def release(stack: StackFiles, host: Host, going: Sequence[Machine], following: Sequence[Machine] = ()) -> None:
    """Refuse unless all of these can go. Then cut off the guests that are `going`, before they write anything more."""
    with _ONE_AT_A_TIME:
        verdicts = _verdicts(stack)
        _judge(stack, host, [each for each in (*going, *following) if each.identity not in verdicts.passed], verdicts)
        guests = [each for each in going if not each.slots and each.identity not in verdicts.cut_off]
        verdicts.cut_off.update(guest.identity for guest in guests)
    for guest in guests:
        if (holding := verdicts.passed[guest.identity]) and holding.keys is not None:
            connection.disconnect(stack, host, guest)
            host.vm(guest).stop(graceful=False)
            Disks(stack, host, guest).note_stopped(holding.keys)  # For the next run, should this one be killed.
        # This is for the disk that may follow. It says nothing of one that has snapshots.
        if host.vm(guest).power() is Power.ABSENT or host.vm(guest).snapshots.times():
            made.note(stack, guest, is_blank=True)


def _judge(stack: StackFiles, host: Host, machines: Sequence[Machine], verdicts: _Verdicts) -> None:
    if verdicts.refusal:
        raise FailedError("nothing was deleted, as work would be lost", verdicts.refusal.fix)
    for machine in machines:
        if config := host.vm(machine).config:
            config.require_removable()
    guests = [machine for machine in machines if not machine.slots]
    try:
        holdings = unfetched.Guests(stack, host).require_no_loss(guests, unfetched.deletion_of(guests))
    except unfetched.WorkWouldBeLostError as error:
        verdicts.refusal = error
        raise
    verdicts.passed |= {machine.identity: holdings.get(machine) for machine in machines}


@cache
def _verdicts(stack: StackFiles) -> _Verdicts:
    return _Verdicts()
