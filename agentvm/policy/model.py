"""The rule model. Proxmox's .fw file and the local host's nftables table are both made from it."""

from ipaddress import IPv4Network
from typing import Literal

from pydantic import BaseModel, ConfigDict

SET_PREFIX = "+guest/"
ADDRESS_PIN = "ipfilter-net0"
FORGES = "forges"

# Every option that the API can set and that decides a packet. Proxmox's defaults are the open ones.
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


class Rule(BaseModel):
    """One line of [RULES], in Proxmox's own words."""

    model_config = ConfigDict(frozen=True)

    direction: Literal["IN", "OUT"]
    action: Literal["ACCEPT", "REJECT"]
    source: str | None = None  # An address, a range, or SET_PREFIX and a set's name.
    dest: str | None = None
    proto: Literal["tcp", "udp"] | None = None
    dport: str | None = None  # "22", "80,443" or "60000:61000".
    comment: str


class Ruleset(BaseModel):
    """One NIC's firewall, under OPTIONS.

    It only ever allows, and its sets hold no exclusions. So whichever part is missing or late, and
    Proxmox does skip what it cannot resolve, what is left allows less and never more.
    """

    model_config = ConfigDict(frozen=True)

    ipsets: dict[str, tuple[IPv4Network, ...]]
    rules: tuple[Rule, ...]

    @property
    def named_sets(self) -> list[str]:
        """The sets that decide anything."""
        peers = [peer for rule in self.rules for peer in (rule.source, rule.dest) if peer]
        return [ADDRESS_PIN, *(peer.removeprefix(SET_PREFIX) for peer in peers if peer.startswith(SET_PREFIX))]


def spell(network: IPv4Network) -> str:
    """A range as Proxmox stores it: one address has no prefix."""
    return str(network.network_address) if network.prefixlen == 32 else str(network)
