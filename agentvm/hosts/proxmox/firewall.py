"""A VM's firewall, read back from the node. The plugin writes a guest's; the builder's is written here."""

import re
from collections.abc import Iterable, Mapping, Sequence
from ipaddress import IPv4Network, ip_network
from typing import Any
from urllib.parse import quote

import netaddr

from agentvm.hosts.proxmox.api import Api
from agentvm.policy import ADDRESS_PIN, FORGES, OPTIONS, Rule, Ruleset, fw, spell
from agentvm.policy.model import SET_PREFIX

# Excluded from a set that would otherwise be empty, which the plugin could not tie to its VM.
PLACEHOLDER = "127.0.0.1"

_FLAGS = {"source": "-source", "dest": "-dest", "proto": "-p", "dport": "-dport"}
_NOT_MATCHED = ("pos", "digest", "enable", "type", "action", "ipversion", "comment", "log")
_STAMP = re.compile(r" \(vm \w+\)$")


def stamped(comment: str, incarnation: str) -> str:
    """A rule's comment that ties it to one VM. The read-back leaves the stamp out."""
    return f"{comment} (vm {incarnation})"


def rule_fields(rule: Rule) -> dict[str, str]:
    """As the API and the plugin both name them."""
    return {"type": rule.direction.lower()} | rule.model_dump(exclude={"direction"}, exclude_none=True)


class Firewall:
    def __init__(self, api: Api, path: str) -> None:
        self._api = api
        self._path = path

    def text(self) -> str:
        """Without the sets that decide nothing: Pulumi removes one that is no longer used only at the very end."""
        rules = self.rules()
        named = {str(rule.get(end)).removeprefix(SET_PREFIX) for rule in rules for end in ("source", "dest")}
        used = [name for name in self.ipsets() if name in named or name == ADDRESS_PIN]
        return fw.layout(self.options(), {name: self._entries(name) for name in used}, map(_line, rules))

    def options(self) -> dict[str, Any]:
        stored = self._api.get(f"{self._path}/options")
        return {name: stored[name] for name in OPTIONS if name in stored}

    def is_closed(self) -> bool:
        return not fw.differences(fw.layout(OPTIONS, {}, []), fw.layout(self.options(), {}, []))

    def close(self) -> None:
        self._api.put(f"{self._path}/options", **OPTIONS)

    def ipsets(self) -> list[str]:
        return [entry["name"] for entry in self._api.get(f"{self._path}/ipset")]

    def delete_ipset(self, name: str) -> None:
        self._api.delete(f"{self._path}/ipset/{name}", force=True)

    def fill_ipset(self, name: str, entries: Iterable[str]) -> None:
        if name not in self.ipsets():
            self._api.post(f"{self._path}/ipset", name=name)
        stored = [entry["cidr"] for entry in self._api.get(f"{self._path}/ipset/{name}")]
        self._change_ipset(name, stored, list(entries))

    def rules(self) -> list[dict[str, Any]]:
        return list(self._api.get(f"{self._path}/rules"))

    def has_rules(self, rules: Sequence[Mapping[str, str]]) -> bool:
        return _are_stored(rules, self.rules())

    def change_rule(self, position: int, **fields: object) -> None:
        self._api.put(f"{self._path}/rules/{position}", **fields)

    def replace_rules(self, rules: Sequence[Mapping[str, str]]) -> None:
        self.delete_rules()
        self._prepend(rules)

    def delete_rules(self) -> None:
        for rule in reversed(self.rules()):
            self._api.delete(f"{self._path}/rules/{rule['pos']}")

    def empty(self) -> None:
        """A new VM takes over whatever file was left under its id."""
        self.delete_rules()
        for name in self.ipsets():
            self.delete_ipset(name)

    def write(self, ruleset: Ruleset) -> None:
        self.close()
        self.empty()
        for name, entries in ruleset.ipsets.items():
            self.fill_ipset(name, map(spell, entries))
        self._prepend(list(map(rule_fields, ruleset.rules)))

    def set_callers(self, ruleset: Ruleset) -> None:
        """On a VM that may be running. Whoever stays listed is let in throughout, and repeating it is safe."""
        stored = self.rules()
        old = [rule for rule in stored if rule["type"] == "in"]
        new = [rule_fields(rule) for rule in ruleset.rules if rule.direction == "IN"]
        # As the plugin would have written them, so that it finds nothing to replace.
        new[0]["comment"] += next(
            (found[0] for rule in stored if (found := _STAMP.search(rule.get("comment", "")))), ""
        )
        if not _are_stored(new, old):
            self._prepend(new)
            for rule in reversed(old):
                self._api.delete(f"{self._path}/rules/{int(rule['pos']) + len(new)}")
        sources = [str(rule.get("source")) for rule in (*old, *new)]
        callers = netaddr.IPSet([source for source in sources if _number(source) >= 0])
        for name in {"public", FORGES} & ruleset.ipsets.keys() & set(self.ipsets()):
            self._follow(name, netaddr.IPSet(map(str, ruleset.ipsets[name])), callers)

    def _follow(self, name: str, wanted: netaddr.IPSet, callers: netaddr.IPSet) -> None:
        """A workstation's public address counts as local. Any other difference in the set is left for `up`."""
        stored = [entry for entry in self._entries(name) if _number(entry) >= 0]
        entries = [
            spell(IPv4Network(str(cidr)))
            for cidr in ((netaddr.IPSet(stored) - callers) | (wanted & callers)).iter_cidrs()
        ]
        self._change_ipset(name, stored, entries)

    def _change_ipset(self, name: str, stored: Sequence[str], wanted: Sequence[str]) -> None:
        """The new entries come first, so that no running job finds a range missing."""
        for entry in [entry for entry in wanted if entry not in stored]:
            self._api.post(f"{self._path}/ipset/{name}", cidr=entry)
        for entry in [entry for entry in stored if entry not in wanted]:
            self._api.delete(f"{self._path}/ipset/{name}/{quote(entry, safe='')}")

    def _prepend(self, rules: Sequence[Mapping[str, str]]) -> None:
        # A new rule enters at the top, and is disabled unless it says otherwise.
        for fields in reversed(rules):
            self._api.post(f"{self._path}/rules", enable=True, **fields)

    def _entries(self, name: str) -> list[str]:
        entries = sorted(self._api.get(f"{self._path}/ipset/{name}"), key=lambda entry: _number(entry["cidr"]))
        lines = [("!" if entry.get("nomatch") else "") + entry["cidr"].removesuffix("/32") for entry in entries]
        return [line for line in lines if line != f"!{PLACEHOLDER}"]


def _number(cidr: str) -> int:
    try:
        return int(ip_network(cidr, strict=False).network_address)
    except ValueError:
        return -1  # An alias.


def _are_stored(rules: Sequence[Mapping[str, str]], stored: Sequence[Mapping[str, Any]]) -> bool:
    return [_line({**fields, "enable": 1}) for fields in rules] == list(map(_line, stored))


def _line(rule: Mapping[str, Any]) -> str:
    """Every field that we do not know is shown, so that it can only ever be a difference."""
    fields = [*_FLAGS, *sorted(rule.keys() - {*_FLAGS, *_NOT_MATCHED})]
    parts = [f"{_FLAGS.get(name, f'-{name}')} {rule[name]}" for name in fields if rule.get(name)]
    if comment := _STAMP.sub("", rule.get("comment", "")):
        parts.append(f"# {comment}")
    disabled = "" if str(rule.get("enable")) == "1" else "|"
    return " ".join([disabled + rule["type"].upper(), rule["action"], *parts])
