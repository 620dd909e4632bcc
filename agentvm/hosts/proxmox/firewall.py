"""Reading and writing one VM's firewall through the API. Most guest rules are written by Pulumi's Proxmox plugin."""

import re
from collections.abc import Iterable, Mapping, Sequence
from ipaddress import IPv4Network, ip_network
from typing import Any
from urllib.parse import quote

import netaddr

from agentvm.hosts.proxmox.api import Api, Entry
from agentvm.policy import ADDRESS_PIN, FORGES, OPTIONS, Rule, Ruleset, format_network, fw
from agentvm.policy.model import SET_PREFIX

# Pulumi replaces a VM's IP set along with the VM only if the set has an entry.
# So an empty set gets this address as a `nomatch` (excluded) entry, and still matches nothing.
PLACEHOLDER = "127.0.0.1"

_FLAGS = {"source": "-source", "dest": "-dest", "proto": "-p", "dport": "-dport"}
_NON_FILTER_FIELDS = ("pos", "digest", "enable", "type", "action", "ipversion", "comment", "log")
_STAMP = re.compile(r" \(vm (\w+)\)$")


def stamp_comment(comment: str, incarnation: str) -> str:
    """Append the VM's unique id to a comment, so that Pulumi sees a change when the VM is replaced."""
    return f"{comment} (vm {incarnation})"


def stamp_in(comment: str) -> str | None:
    """Return the id that `stamp_comment` appended to a comment, if there is one."""
    return found[1] if (found := _STAMP.search(comment)) else None


def rule_fields(rule: Rule) -> dict[str, str]:
    """Return the rule's fields, under the names that the Proxmox API and Pulumi's Proxmox plugin both use."""
    return {"type": rule.direction.lower()} | rule.model_dump(exclude={"direction"}, exclude_none=True)


class NodeVmFirewall:
    def __init__(self, api: Api, path: str) -> None:
        self._api = api
        self._path = path

    def text(self) -> str:
        """Return the firewall as .fw text. Omit unused IP sets, since Pulumi deletes those only at the end of `up`."""
        rules = self.rules()
        peers = [str(rule.get(end)) for rule in rules for end in ("source", "dest")]
        used = {ADDRESS_PIN, *(peer.removeprefix(SET_PREFIX) for peer in peers if peer.startswith(SET_PREFIX))}
        found = {name: _ipset_lines(entries) for name in sorted(used) if (entries := self._ipset(name)) is not None}
        return fw.layout(self.options(), found, map(_format_rule, rules))

    def options(self) -> dict[str, Any]:
        stored = self._api.get(f"{self._path}/options")
        return {name: stored[name] for name in OPTIONS if name in stored}

    def has_required_options(self) -> bool:
        """Return whether the firewall has agentvm's options, which switch it on and deny by default."""
        return not fw.differences(fw.layout(OPTIONS, {}, []), fw.layout(self.options(), {}, []))

    def set_required_options(self) -> None:
        self._api.put(f"{self._path}/options", **OPTIONS)

    def ipsets(self) -> list[str]:
        return [entry["name"] for entry in self._api.get(f"{self._path}/ipset")]

    def delete_ipset(self, name: str) -> None:
        self._api.delete(f"{self._path}/ipset/{name}", force=True)

    def fill_ipset(self, name: str, entries: Iterable[str]) -> None:
        if (stored := self._ipset(name)) is None:
            self._api.post(f"{self._path}/ipset", name=name)
        self._update_ipset(name, [entry["cidr"] for entry in stored or ()], list(entries))

    def rules(self) -> list[dict[str, Any]]:
        return list(self._api.get(f"{self._path}/rules"))

    def has_rules(self, rules: Sequence[Mapping[str, str]]) -> bool:
        return _are_same_rules(rules, self.rules())

    def change_rule(self, position: int, **fields: object) -> None:
        self._api.put(f"{self._path}/rules/{position}", **fields)

    def delete_rules(self) -> None:
        for rule in reversed(self.rules()):
            self._api.delete(f"{self._path}/rules/{rule['pos']}")

    def delete_all(self) -> None:
        """Delete all rules and IP sets, including any that an earlier VM with the same VMID left behind."""
        self.delete_rules()
        for name in self.ipsets():
            self.delete_ipset(name)

    def write(self, ruleset: Ruleset) -> None:
        self.set_required_options()
        self.delete_all()
        for name, entries in ruleset.ipsets.items():
            self.fill_ipset(name, map(format_network, entries))
        self.prepend_rules(list(map(rule_fields, ruleset.rules)))

    def set_callers(self, ruleset: Ruleset) -> None:
        """Replace the inbound rules. A workstation in both the old and new rules keeps its access. Safe to repeat."""
        stored = self.rules()
        old = [rule for rule in stored if rule["type"] == "in"]
        new = [rule_fields(rule) for rule in ruleset.rules if rule.direction == "IN"]
        # Keep the comment's "(vm ...)" suffix, or Pulumi's Proxmox plugin would see a change and replace the rules.
        stamp = next(filter(None, (_STAMP.search(rule.get("comment", "")) for rule in stored)), None)
        new[0]["comment"] += stamp[0] if stamp else ""
        if not _are_same_rules(new, old):
            self.prepend_rules(new)
            for rule in reversed(old):
                self._api.delete(f"{self._path}/rules/{int(rule['pos']) + len(new)}")
        sources = [str(rule.get("source")) for rule in (*old, *new)]
        callers = netaddr.IPSet([source for source in sources if _address_number(source) >= 0])
        for name in {"public", FORGES} & ruleset.ipsets.keys() & set(self.ipsets()):
            self._update_workstation_entries(name, netaddr.IPSet(map(str, ruleset.ipsets[name])), callers)

    def _update_workstation_entries(self, name: str, wanted: netaddr.IPSet, callers: netaddr.IPSet) -> None:
        """Add or remove each workstation address in `callers` so the IP set agrees with `wanted`. Keep the rest."""
        stored = [entry for entry in _ipset_lines(self._ipset(name) or ()) if _address_number(entry) >= 0]
        updated = (netaddr.IPSet(stored) - callers) | (wanted & callers)
        self._update_ipset(name, stored, [format_network(IPv4Network(str(cidr))) for cidr in updated.iter_cidrs()])

    def _update_ipset(self, name: str, stored: Sequence[str], wanted: Sequence[str]) -> None:
        """Add the new entries before deleting the old ones, so that a running guest's traffic is not interrupted."""
        for entry in [entry for entry in wanted if entry not in stored]:
            self._api.post(f"{self._path}/ipset/{name}", cidr=entry)
        for entry in [entry for entry in stored if entry not in wanted]:
            self._api.delete(f"{self._path}/ipset/{name}/{quote(entry, safe='')}")

    def prepend_rules(self, rules: Sequence[Mapping[str, str]]) -> None:
        # Proxmox inserts a new rule at the top, and disables it unless `enable` is passed.
        for fields in reversed(rules):
            self._api.post(f"{self._path}/rules", enable=True, **fields)

    def _ipset(self, name: str) -> list[Entry] | None:
        """Return the IP set's entries, or None if the VM has no such set."""
        entries: list[Entry] | None = self._api.get_if_exists(f"{self._path}/ipset/{quote(name, safe='')}")
        return entries


def _ipset_lines(entries: Iterable[Entry]) -> list[str]:
    ordered = sorted(entries, key=lambda entry: _address_number(entry["cidr"]))
    lines = [("!" if entry.get("nomatch") else "") + entry["cidr"].removesuffix("/32") for entry in ordered]
    return [line for line in lines if line != f"!{PLACEHOLDER}"]


def _address_number(cidr: str) -> int:
    """Return the network's first address as an integer, or -1 for an entry that is no address, such as an alias."""
    try:
        return int(ip_network(cidr, strict=False).network_address)
    except ValueError:
        return -1


def _are_same_rules(rules: Sequence[Mapping[str, str]], stored: Sequence[Mapping[str, Any]]) -> bool:
    return [_format_rule({**fields, "enable": 1}) for fields in rules] == list(map(_format_rule, stored))


def _format_rule(rule: Mapping[str, Any]) -> str:
    """Return the rule as a .fw line. Unknown fields are included, so that they show up as a difference."""
    fields = [*_FLAGS, *sorted(rule.keys() - {*_FLAGS, *_NON_FILTER_FIELDS})]
    parts = [f"{_FLAGS.get(name, f'-{name}')} {rule[name]}" for name in fields if rule.get(name)]
    if comment := _STAMP.sub("", rule.get("comment", "")):
        parts.append(f"# {comment}")
    disabled = "" if str(rule.get("enable")) == "1" else "|"
    return " ".join([disabled + rule["type"].upper(), rule["action"], *parts])
