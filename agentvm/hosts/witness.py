"""The interface of the witness: a small VM that tests whether the host is really applying its firewall rules.

Proxmox applies rules in the background, and does not report a failure. The witness has two NICs on the same link, so it
can send itself a frame through the host's firewall and see whether the frame arrives. The marker is a rule on the
second NIC that lets through only the frames that carry one number. No coding agent ever runs in the witness.
"""

from collections.abc import Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from ipaddress import IPv4Address, IPv6Address
from typing import Protocol

from agentvm.policy import Ruleset
from agentvm.spec import Machine, Stack

CONTROL_NUMBER = 9  # No marker has this number, so a working firewall drops the frames that carry it.
MARKER_NUMBERS = range(1024, 65536)
SENDER_IPV6 = IPv6Address("fe80::a6")


def marked_address(number: int) -> IPv4Address:
    """Return the source address that carries a marker's number in an ARP frame, since ARP has no ports."""
    return IPv4Address("198.18.0.0") + number  # This range is reserved for benchmarks.


def sender_mac(machine: Machine) -> str:
    """Return the MAC address of the witness's second NIC, which sends the test frames."""
    return machine.mac.replace("02:A6", "02:A7", 1)


@dataclass(frozen=True)
class WitnessKeys:
    """The public keys with which a witness was made."""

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
        """Return the witness's keys, or None unless a finished witness matches the stack's network and template."""

    def creating(self, machine: Machine, stack: Stack, seed: bytes, keys: WitnessKeys) -> AbstractContextManager[None]:
        """Create a stopped witness, replacing any other. The caller boots it, and on exit it is marked finished."""

    def marker(self, machine: Machine) -> int | None:
        """Return the number of the marker that is stored on the host, if there is one."""

    def mark(self, machine: Machine, rules: Ruleset) -> None:
        """Store these rules along with a marker that has a new number. This also works on a stopped builder."""

    def diagnose(self) -> Diagnosis:
        """Look for the reason that a marker has no effect."""

    def stop(self) -> None: ...

    def remove(self) -> None: ...
