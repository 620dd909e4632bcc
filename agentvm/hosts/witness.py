"""What agentvm asks of a host that applies firewall rules in its own time, and does not say when it has failed to.

The witness is a small VM in which no agent ever runs. It has a second NIC on the same link as its first, so it can
send a frame through the host's firewall and see whether it arrives. The marker is a rule on that NIC, which lets
through the frames that bear one number.
"""

from collections.abc import Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from ipaddress import IPv4Address, IPv6Address
from typing import Protocol

from agentvm.policy import Ruleset
from agentvm.spec import Machine, Stack

CONTROL = 9  # The number that no marker ever has.
NUMBERS = range(1024, 65536)
SENDER_IPV6 = IPv6Address("fe80::a6")


def marked_address(number: int) -> IPv4Address:
    """ARP has no ports, so there the number is the sender's address, from the range for benchmarks."""
    return IPv4Address("198.18.0.0") + number


def sender_mac(machine: Machine) -> str:
    """The second NIC's."""
    return machine.mac.replace("02:A6", "02:A7", 1)


@dataclass(frozen=True)
class Keys:
    """The public keys with which a witness was made."""

    host: str
    logins: Sequence[str]


@dataclass(frozen=True)
class Diagnosis:
    log: str  # A sentence on what the host has logged.
    fix: str
    is_halted: bool  # Whether there is a sign that the firewall has halted.


class Witness(Protocol):
    def machine(self, stack: Stack) -> Machine: ...

    def keys(self, machine: Machine, stack: Stack) -> Keys | None:
        """None where there is no witness, or none that is whole and fits the stack's network and template."""

    def making(self, machine: Machine, stack: Stack, seed: bytes, keys: Keys) -> AbstractContextManager[None]:
        """Make a stopped one in place of any other. The caller boots it, and on leaving it counts as whole."""

    def marker(self, machine: Machine) -> int | None:
        """The number that is stored now."""

    def mark(self, machine: Machine, rules: Ruleset) -> None:
        """Store these rules, under a marker with a new number. The builder can be marked too, while it is stopped."""

    def diagnose(self) -> Diagnosis:
        """Look for the reason that a marker has no effect."""

    def stop(self) -> None: ...

    def remove(self) -> None: ...
