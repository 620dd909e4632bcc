"""The rule model, from which both Proxmox's .fw file and the local host's nftables table are rendered."""

from ipaddress import IPv4Network
from typing import Literal

from pydantic import BaseModel

SET_PREFIX = "+guest/"
ADDRESS_PIN = "ipfilter-net0"  # Proxmox lets net0 send only from the addresses in the set of this name.
FORGES = "forges"

# Every firewall option that affects packets and that Proxmox's API can set. All are set: the defaults allow too much.
OPTIONS: dict[str, int | str] = {
    "enable": 1,
    "policy_in": "DROP",
    "policy_out": "DROP",
    "dhcp": 0,
    "ndp": 0,
    "radv": 0,
    "macfilter": 1,
    "ipfilter": 1,
}


class Rule(BaseModel, frozen=True):
    """One line of a .fw file's [RULES] section, with Proxmox's names for the fields."""

    direction: Literal["IN", "OUT"]
    action: Literal["ACCEPT", "REJECT"]
    source: str | None = None  # An address, a range, or SET_PREFIX and a set's name.
    dest: str | None = None
    proto: Literal["tcp", "udp"] | None = None
    dport: str | None = None  # "22", "80,443" or "60000:61000".
    comment: str


class Ruleset(BaseModel, frozen=True):
    """The IP sets and rules of one NIC. They are always applied together with the firewall options in OPTIONS.

    Traffic is denied unless a rule accepts it, and no set has a negated (`!`) entry. So if a rule or set entry is
    missing, not yet applied, or skipped by Proxmox, the firewall allows less and never more.
    """

    ipsets: dict[str, tuple[IPv4Network, ...]]
    rules: tuple[Rule, ...]

    @property
    def named_sets(self) -> list[str]:
        """The names of the sets in use: ADDRESS_PIN, which Proxmox itself reads, and each set that a rule names."""
        peers = [peer for rule in self.rules for peer in (rule.source, rule.dest) if peer]
        return [ADDRESS_PIN, *(peer.removeprefix(SET_PREFIX) for peer in peers if peer.startswith(SET_PREFIX))]


def format_network(network: IPv4Network) -> str:
    """Format a network as Proxmox stores it, with no /32 after a single address."""
    return str(network.network_address) if network.prefixlen == 32 else str(network)
