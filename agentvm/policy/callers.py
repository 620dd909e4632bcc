"""Reading and comparing the workstation addresses in Proxmox firewall (.fw) files that agentvm rendered."""

import re

import netaddr

from agentvm.policy import fw
from agentvm.policy.model import FORGES

_INBOUND_SOURCE = re.compile(r"(?<=^IN ACCEPT -source )(\d[\d./]+)(?= )", re.MULTILINE)
# Workstations count as local, so their addresses are cut out of these sets, which thus change when a workstation does.
_SETS_WITHOUT_WORKSTATIONS = ("[IPSET public]", f"[IPSET {FORGES}]")


def inbound_sources(text: str) -> netaddr.IPSet:
    """Return the source addresses of all inbound ACCEPT rules."""
    return netaddr.IPSet(_INBOUND_SOURCE.findall(text))


def differ_in_callers_only(one: str, other: str) -> bool:
    """Return whether two .fw texts differ only in ways that a change of `network.workstations` would cause."""
    first, second = _sections_ignoring_sources(one), _sections_ignoring_sources(other)
    try:
        changed_sources = inbound_sources(one) ^ inbound_sources(other)
        for header in _SETS_WITHOUT_WORKSTATIONS:
            if (netaddr.IPSet(first.pop(header, [])) ^ netaddr.IPSet(second.pop(header, []))) - changed_sources:
                return False
    except (netaddr.AddrFormatError, ValueError):
        return False  # An entry is not a plain address. agentvm writes no `!` or alias, so someone edited the set.
    return first == second


def _sections_ignoring_sources(text: str) -> dict[str, list[str]]:
    """Return the text's sections, with inbound rules that differ only in their source collapsed into one."""
    sections = fw.sections(_INBOUND_SOURCE.sub("CALLER", text))
    return {header: list(dict.fromkeys(lines)) for header, lines in sections.items()}
