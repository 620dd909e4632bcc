"""The ebtables chain of a NIC: the filter for what the guest sends that is not IP."""

from dataclasses import dataclass

from agentvm.policy.evaluator import names
from agentvm.policy.evaluator.addresses import Span
from agentvm.policy.evaluator.config import Config, Setting
from agentvm.policy.evaluator.options import ethertype_list
from agentvm.policy.evaluator.source import Flaw, Line, UnloadableError

ARP, VLAN_TAG = "0806", "8100"


@dataclass(frozen=True, slots=True)
class LinkFilter:
    arp_senders: tuple[Span, ...]  # None at all lets the guest claim any address.
    arp_line: Line
    ethertypes: frozenset[str] | None
    ethertypes_setting: Setting


def compile_link(cluster: Config, guest: Config, nic: str, flaws: list[Flaw]) -> LinkFilter | Flaw:
    """The chain, or why there is none."""
    ebtables = cluster.option("ebtables", "1")
    if ebtables.value == "0":
        return Flaw("misread-line", ebtables.line, "`ebtables` is 0 in the datacenter", "set `ebtables: 1`")
    pins = guest.ipsets.get(f"ipfilter-{nic}")
    senders = []
    for entry in pins.entries if pins else ():
        if not entry.cidr:
            cause = f"an alias or a bad entry in ipfilter-{nic} makes Proxmox drop the guest's ebtables chain"
            return Flaw("misread-line", entry.line, cause, "write the address itself")
        try:
            # A `nomatch` counts as any other entry here.
            senders += [entry.cidr.span()] if entry.cidr.family == 4 else []
        except UnloadableError as error:
            flaws.append(error.flaw(entry.line))
    listed = guest.option("layer2_protocols", "every protocol")
    ethertypes = None
    if "layer2_protocols" in guest.options:
        ethertypes = frozenset(names.ethertypes()[name] for name in ethertype_list(listed.value))
    return LinkFilter(tuple(senders), pins.line if pins else guest.option("ipfilter", "0").line, ethertypes, listed)
