"""A node's firewall files, written out again from what the API says of them. It only ever reads."""

import re
from collections.abc import Iterator, Mapping
from typing import Any
from urllib.parse import quote

from agentvm.hosts.proxmox.api import Api

Entry = Mapping[str, Any]

_FLAGS = {"iface": "-i", "source": "-source", "dest": "-dest", "proto": "-p", "dport": "-dport", "sport": "-sport"}
_FLAGS |= {"icmp-type": "-icmp-type"}


def cluster_fw(api: Api) -> str:
    """Without its [RULES], which are for hosts."""
    path = "/cluster/firewall"
    lines = list(_definitions(api, path))
    for group in api.get(f"{path}/groups"):
        rules = api.get(f"{path}/groups/{quote(group['group'], safe='')}")
        lines += [f"[group {group['group']}]", *map(_rule, rules)]
    return _text(lines)


def guest_fw(api: Api, vm_path: str) -> str:
    path = f"{vm_path}/firewall"
    return _text([*_definitions(api, path), "[RULES]", *map(_rule, api.get(f"{path}/rules"))])


def nics(config: Entry) -> dict[str, str]:
    return {key: str(value) for key, value in config.items() if re.fullmatch(r"net\d+", key)}


def _definitions(api: Api, path: str) -> Iterator[str]:
    yield "[OPTIONS]"
    yield from (f"{name}: {value}" for name, value in sorted(api.get(f"{path}/options").items()) if name != "digest")
    yield "[ALIASES]"
    yield from (f"{alias['name']} {alias['cidr']}" for alias in api.get(f"{path}/aliases"))
    for ipset in api.get(f"{path}/ipset"):
        yield f"[IPSET {ipset['name']}]"
        for entry in api.get(f"{path}/ipset/{quote(ipset['name'], safe='')}"):
            yield ("!" if str(entry.get("nomatch")) == "1" else "") + entry["cidr"]


def _rule(rule: Entry) -> str:
    action = f"{rule['macro']}({rule['action']})" if rule.get("macro") else rule["action"]
    words = [("" if str(rule.get("enable")) == "1" else "|") + rule["type"].upper(), action]
    words += [f"{flag} {rule[name]}" for name, flag in _FLAGS.items() if rule.get(name) not in (None, "")]
    if errors := rule.get("errors"):
        # The cause may be the order of the real file, which this one does not have. It must be skipped here too.
        words.append(f"-refused # Proxmox says: {'; '.join(map(str, errors.values()))}")
    elif rule.get("comment"):
        words.append(f"# {rule['comment']}")
    return " ".join(words)


def _text(lines: list[str]) -> str:
    """A line break in a comment would start a rule that the node does not have."""
    return "".join(f"{' '.join(line.split())}\n" for line in lines)
