"""The interface of the witness: a small VM that tests whether the host is really applying its firewall rules.

Proxmox applies rules in the background, and does not report a failure. The witness has two NICs on the same link, so it
can send itself a frame through the host's firewall and see whether the frame arrives. The marker is a rule on the
second NIC: it lets through only test frames that carry a chosen number. No coding agent ever runs in the witness.
"""

from collections.abc import Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from ipaddress import IPv4Address, IPv6Address
from typing import Protocol

from agentvm.policy import Ruleset
from agentvm.spec import Machine, Stack

CONTROL_NUMBER = 9  # No marker (the witness VM's test rule) allows this number, so a working firewall drops its frames.
MARKER_NUMBERS = range(1024, 65536)
SENDER_IPV6 = IPv6Address("fe80::a6")


def marked_address(number: int) -> IPv4Address:
    """Encode a test frame's number as an ARP source address. Other frames carry it as a port, but ARP has none."""
    return IPv4Address("198.18.0.0") + number  # This range is reserved for benchmarks.


def sender_mac(machine: Machine) -> str:
    """Return the MAC address of the witness's second NIC, which sends the test frames."""
    return machine.mac.replace("02:A6", "02:A7", 1)


@dataclass(frozen=True)
class WitnessKeys:
    """The public SSH keys with which the witness VM was made: its host key, and the keys that may log in."""

    host: str
    logins: Sequence[str]


@dataclass(frozen=True)
class Diagnosis:
    log: str  # A sentence that sums up the host's firewall log.
    fix: str
    is_halted: bool  # Whether there is a sign that the host has stopped applying firewall rules.


class Witness(Protocol):
    def machine(self, stack: Stack) -> Machine: ...

    def keys(self, machine: Machine, stack: Stack) -> WitnessKeys | None:
        """Return the witness's keys, or None if the VM is missing, unfinished, or for another network or template."""

    def creating(self, machine: Machine, stack: Stack, seed: bytes, keys: WitnessKeys) -> AbstractContextManager[None]:
        """Create a stopped witness VM, replacing any old one. Boot it in the `with` block; it is then marked ready."""

    def marker(self, machine: Machine) -> int | None:
        """Return the number that the stored marker (the witness VM's test rule) allows, or None if none is stored."""

    def mark(self, machine: Machine, rules: Ruleset) -> None:
        """Give the witness or a stopped builder VM these `rules`, plus a marker (a test rule) with a new number."""

    def diagnose(self) -> Diagnosis:
        """Look for the reason that the host is not applying the marker (the witness VM's test rule)."""

    def stop(self) -> None: ...

    def remove(self) -> None: ...
