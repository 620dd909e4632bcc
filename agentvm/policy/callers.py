"""The workstations' part in a .fw text of our own making."""

import re

import netaddr

from agentvm.policy import fw
from agentvm.policy.model import FORGES

_SOURCE = re.compile(r"(?<=^IN ACCEPT -source )(\d[\d./]+)(?= )", re.MULTILINE)
# A workstation counts as local, so one with a public address is cut out of these.
_FOLLOWING = ("[IPSET public]", f"[IPSET {FORGES}]")


def callers(text: str) -> netaddr.IPSet:
    return netaddr.IPSet(_SOURCE.findall(text))


def differ_in_callers_only(one: str, other: str) -> bool:
    """Whether a change of `network.workstations` would explain all that differs."""
    first, second = _sections(one), _sections(other)
    try:
        moved = callers(one) ^ callers(other)
        for header in _FOLLOWING:
            if (netaddr.IPSet(first.pop(header, [])) ^ netaddr.IPSet(second.pop(header, []))) - moved:
                return False
    except (netaddr.AddrFormatError, ValueError):
        return False  # An exclusion or an alias, which we never write.
    return first == second


def _sections(text: str) -> dict[str, list[str]]:
    """With one rule for all the callers of a port."""
    return {header: list(dict.fromkeys(lines)) for header, lines in fw.sections(_SOURCE.sub("CALLER", text)).items()}
