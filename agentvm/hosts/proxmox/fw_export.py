"""Rebuilding the text of a node's .fw firewall files from the API's data."""

from collections.abc import Iterator
from urllib.parse import quote

from agentvm.hosts.proxmox.api import Api, Entry

_FLAGS = {"iface": "-i", "source": "-source", "dest": "-dest", "proto": "-p", "dport": "-dport", "sport": "-sport"}
_FLAGS |= {"icmp-type": "-icmp-type"}


def cluster_fw(api: Api) -> str:
    """Return the text of cluster.fw without its [RULES] section, which filters the nodes and not their VMs."""
    path = "/cluster/firewall"
    lines = list(_common_sections(api, path))
    for group in api.get(f"{path}/groups"):
        rules = api.get(f"{path}/groups/{quote(group['group'], safe='')}")
        lines += [f"[group {group['group']}]", *map(_format_rule, rules)]
    return _join_lines(lines)


def guest_fw(api: Api, vm_path: str) -> str:
    path = f"{vm_path}/firewall"
    return _join_lines([*_common_sections(api, path), "[RULES]", *map(_format_rule, api.get(f"{path}/rules"))])


def _common_sections(api: Api, path: str) -> Iterator[str]:
    yield "[OPTIONS]"
    yield from (f"{name}: {value}" for name, value in sorted(api.get(f"{path}/options").items()) if name != "digest")
    yield "[ALIASES]"
    yield from (f"{alias['name']} {alias['cidr']}" for alias in api.get(f"{path}/aliases"))
    for ipset in api.get(f"{path}/ipset"):
        yield f"[IPSET {ipset['name']}]"
        for entry in api.get(f"{path}/ipset/{quote(ipset['name'], safe='')}"):
            yield ("!" if str(entry.get("nomatch")) == "1" else "") + entry["cidr"]


def _format_rule(rule: Entry) -> str:
    action = f"{rule['macro']}({rule['action']})" if rule.get("macro") else rule["action"]
    words = [("" if str(rule.get("enable")) == "1" else "|") + rule["type"].upper(), action]
    words += [f"{flag} {rule[name]}" for name, flag in _FLAGS.items() if rule.get(name) not in (None, "")]
    if errors := rule.get("errors"):
        # Proxmox skips a rule with errors. The made-up flag `-refused` makes agentvm's parser skip it too.
        words.append(f"-refused # Proxmox says: {'; '.join(map(str, errors.values()))}")
    elif rule.get("comment"):
        words.append(f"# {rule['comment']}")
    return " ".join(words)


def _join_lines(lines: list[str]) -> str:
    """Join the lines. A line break inside one becomes a space, or the rest of a comment would be read as a rule."""
    return "".join(f"{' '.join(line.split())}\n" for line in lines)
