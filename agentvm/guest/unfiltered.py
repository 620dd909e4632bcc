"""Disconnects any guest that is found running without a firewall. The guest stays on and keeps its disk."""

from collections.abc import Mapping
from contextlib import suppress

from agentvm import progress, readings
from agentvm.guest import evidence
from agentvm.hosts import Host, Power
from agentvm.hosts.vm import DisplacedError
from agentvm.project import StackFiles
from agentvm.spec import Machine, guest_machine


def find_and_cut(stack: StackFiles, host: Host) -> list[str]:
    """Disconnect the guests that run without a firewall, and return their names. Otherwise change nothing."""
    with readings.shared():
        guests = _running_guests(stack, host)
        reasons = {guest: why for guest in guests if (why := host.vm(guest).why_unfiltered())}
    cut = _cut_links(host, reasons)
    if others := [guest for guest in guests if guest.name not in cut]:
        probe = evidence.last_marker(stack, host)
        try:
            if probe and probe.leaked:  # The node may just be slow to apply the rules, so test again and wait.
                evidence.require(stack, host)
        except evidence.NoEvidenceError as error:
            if error.is_unfiltered:
                cut += _cut_links(host, dict.fromkeys(others, error.cause))
    return cut


def require_evidence(stack: StackFiles, host: Host) -> None:
    """Raise unless a test shows the firewall in force. If forbidden traffic gets through, disconnect the guests too."""
    try:
        evidence.require(stack, host)
    except evidence.NoEvidenceError as error:
        guests = _running_guests(stack, host)
        if error.is_unfiltered:
            _cut_links(host, dict.fromkeys(guests, error.cause))
        raise


def _running_guests(files: StackFiles, host: Host) -> list[Machine]:
    stack = files.load()
    running = []
    for name in stack.guests:
        with suppress(DisplacedError):  # Skip a VM that changed node or lost agentvm's tag. It is reported later.
            if host.vm(guest := guest_machine(stack, name)).power() is Power.RUNNING:
                running.append(guest)
    return running


def _cut_links(host: Host, reasons: Mapping[Machine, str]) -> list[str]:
    for guest, why in reasons.items():
        if host.vm(guest).cut_link():
            progress.say(f"warning: {guest.name} was running unfiltered: {why}.")
            progress.say("Its link is now cut, and its disk is kept. `agentvm up` restarts it behind its firewall.")
    return [guest.name for guest in reasons]
