"""Cutting the link of a guest that is found running with no filter. It stays on, and keeps its disk."""

from collections.abc import Mapping, Sequence
from contextlib import suppress

from agentvm import progress
from agentvm.guest import evidence
from agentvm.hosts import Host, Power
from agentvm.hosts.vm import DisplacedError
from agentvm.project import StackFiles
from agentvm.spec import Machine, guest_machine


def find_and_cut(stack: StackFiles, host: Host) -> list[str]:
    """Returns the guests that it cut. Where all is well it writes nothing, and waits for nothing."""
    if not (guests := _running(stack, host)):
        return []
    cut = _cut(host, {guest: why for guest in guests if (why := host.vm(guest).why_unfiltered())})
    if others := [guest for guest in guests if guest.name not in cut]:
        sighting = evidence.last_marker(stack, host)
        try:
            if sighting and sighting.leaked:  # The node may just be about to apply the witness's rules.
                evidence.require(stack, host)
        except evidence.NoEvidenceError as error:
            cut += _cut_for(error, host, others)
    return cut


def require_evidence(stack: StackFiles, host: Host) -> None:
    """For a command that changes things. If the node turns out to filter nothing, it cuts the guests that run."""
    try:
        evidence.require(stack, host)
    except evidence.NoEvidenceError as error:
        _cut_for(error, host, _running(stack, host))
        raise


def _running(files: StackFiles, host: Host) -> list[Machine]:
    stack = files.load()
    running = []
    for name in stack.guests:
        with suppress(DisplacedError):  # It is not ours to change, and the command will name it.
            if host.vm(guest := guest_machine(stack, name)).power() is Power.RUNNING:
                running.append(guest)
    return running


def _cut_for(error: evidence.NoEvidenceError, host: Host, guests: Sequence[Machine]) -> list[str]:
    return _cut(host, dict.fromkeys(guests, error.cause)) if error.is_unfiltered else []


def _cut(host: Host, reasons: Mapping[Machine, str]) -> list[str]:
    for guest, why in reasons.items():
        if host.vm(guest).cut_link():
            progress.say(f"warning: {guest.name} was running unfiltered: {why}.")
            progress.say("Its link is now cut, and its disk is kept. `agentvm up` restarts it behind its firewall.")
    return [guest.name for guest in reasons]
