"""Compilation of cluster.fw, a guest's .fw file and the VM's NIC settings into the filters of each NIC."""

import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from typing import TypeVar

from agentvm.policy.evaluator import tables
from agentvm.policy.evaluator.addresses import Interval
from agentvm.policy.evaluator.config import LookupScope, OptionValue, ParsedFile, ParsedRule
from agentvm.policy.evaluator.kernel_rules import IpSet, KernelRule, compile_rule, compile_sets
from agentvm.policy.evaluator.lines import FwText, Line, Problem, SkippedLineError, UnloadableError, parse_digits, quote
from agentvm.policy.evaluator.nic import NicConfig, parse_nic
from agentvm.policy.evaluator.parser import MAX_GROUP_NAME_LENGTH, parse_files, split_ethertypes
from agentvm.policy.evaluator.tables import DIRECTIONS, FAMILIES, Direction, Family

ENABLED_CLUSTER = "[OPTIONS]\nenable: 1\n"
ARP, VLAN_TAG = "0806", "8100"  # Ethertypes, in hexadecimal.


@dataclass(frozen=True, slots=True)
class LinkFilter:
    """A NIC's ebtables chain, which filters the non-IP frames that the guest sends."""

    arp_senders: tuple[Interval, ...]  # If this is empty, the guest may claim any address by ARP.
    arp_line: Line
    ethertypes: frozenset[str] | None
    ethertypes_setting: OptionValue


def _compile_link(cluster: ParsedFile, guest: ParsedFile, nic: str, problems: list[Problem]) -> LinkFilter | Problem:
    """Return the NIC's link-layer filter (ebtables chain), or a Problem that says why Proxmox creates none."""
    ebtables = cluster.option("ebtables", "1")
    if ebtables.value == "0":
        return Problem("misread-line", ebtables.line, "`ebtables` is 0 in the datacenter", "set `ebtables: 1`")
    ipfilter = guest.ipsets.get(f"ipfilter-{nic}")
    senders = []
    for entry in ipfilter.entries if ipfilter else ():
        if not entry.cidr:
            cause = f"an alias or a bad entry in ipfilter-{nic} makes Proxmox drop the guest's ebtables chain"
            return Problem("misread-line", entry.line, cause, "write the address itself")
        try:
            # Proxmox's ARP filter allows every entry of the set, even one that is negated with `!` (`nomatch`).
            senders += [entry.cidr.interval()] if entry.cidr.family == 4 else []
        except UnloadableError as error:
            problems.append(error.as_problem(entry.line))
    listed = guest.option("layer2_protocols", "every protocol")
    ethertypes = None
    if "layer2_protocols" in guest.options:
        ethertypes = frozenset(tables.ethertypes()[name] for name in split_ethertypes(listed.value))
    line = ipfilter.line if ipfilter else guest.option("ipfilter", "0").line
    return LinkFilter(tuple(senders), line, ethertypes, listed)


# Proxmox uses these values for absent options, although its API documents a different default for `dhcp`.
_OPTION_DEFAULTS = {
    "dhcp": "1",
    "ndp": "1",
    "radv": "0",
    "macfilter": "1",
    "ipfilter": "0",
    "policy_in": "DROP",
    "policy_out": "ACCEPT",
}
# Proxmox reads an `enable` above 1 as the Unix time at which the firewall turns off. This time is known to be past.
_PAST_TIMESTAMP = 1_700_000_000
_RATE_LIMIT = re.compile(
    r"(enable=)?(0|1|on|off|yes|no|true|false)|rate=[1-9][0-9]{0,3}/(second|minute|hour|day)|burst=(0|[1-9][0-9]{0,3})"
)

T = TypeVar("T")
Chains = Mapping[Direction, tuple[KernelRule, ...]]


@dataclass(frozen=True)
class NicFirewall:
    nic: NicConfig
    datacenter_enabled: bool  # If True, every bridged packet passes through the kernel's connection tracking.
    load_failure: Problem | None  # If set, Proxmox may have failed to load the rules, so no verdict is certain.
    options: Mapping[str, OptionValue]
    blacklist: IpSet | None
    ipfilter: IpSet | None
    chains: Mapping[Family, Chains | Problem]  # Per IP version: the chains, or a Problem that says why there are none.
    link: LinkFilter | Problem

    @property
    def uses_firewall_bridge(self) -> bool:
        """Whether Proxmox puts the NIC behind an extra bridge, where datacenter filters like the blacklist apply."""
        return self.datacenter_enabled and self.nic.firewall


@dataclass(frozen=True)
class VmFirewall:
    cluster: ParsedFile
    guest: ParsedFile
    nics: Mapping[str, NicFirewall]
    problems: tuple[Problem, ...]


def compile_firewall(cluster: FwText, guest: FwText, nics: Mapping[str, str]) -> VmFirewall:
    """Compile a VM's firewall. A malformed NIC raises InputError, but errors in the files become `problems`.

    `nics` must hold all of the VM's NICs, such as {"net0": "virtio=...,firewall=1"}, because a problem on one NIC can
    leave later ones unfiltered.
    """
    return _Compiler(*parse_files(cluster, guest), [parse_nic(*nic) for nic in sorted(nics.items())]).compile()


class _AbortedError(Exception):
    """Raised where Proxmox gives up on a VM's IPv4 or IPv6 rules, leaving this NIC and all later ones unfiltered."""

    def __init__(self, problem: Problem) -> None:
        self.problem = problem


class _Compiler:
    def __init__(self, cluster: ParsedFile, guest: ParsedFile, nics: list[NicConfig]) -> None:
        self._cluster, self._guest, self._nics = cluster, guest, nics
        self._problems = [*cluster.problems, *guest.problems, *_options_that_halt_updates(cluster, guest)]
        self._sets = compile_sets(LookupScope(cluster, guest), nics, self._problems)
        self._datacenter_off = _why_disabled(cluster, "the datacenter's")
        self._guest_off = _why_disabled(guest, "the guest's")

    def compile(self) -> VmFirewall:
        chains = {family: self._compile_each_nic(partial(self._compile_chains, family)) for family in FAMILIES}
        links = self._compile_each_nic(lambda nic: _compile_link(self._cluster, self._guest, nic.name, self._problems))
        problems = tuple(dict.fromkeys(self._problems))
        load_failure = next((problem for problem in problems if problem.kind == "halts-update"), None)
        nics = {
            nic.name: NicFirewall(
                nic,
                datacenter_enabled=not self._datacenter_off,
                load_failure=load_failure if nic.firewall and not self._datacenter_off else None,
                options={name: self._guest.option(name, default) for name, default in _OPTION_DEFAULTS.items()},
                blacklist=self._sets.get(("cluster", "blacklist")),
                ipfilter=self._sets.get(("guest", f"ipfilter-{nic.name}")),
                chains={family: chains[family][nic.name] for family in FAMILIES},
                link=links[nic.name],
            )
            for nic in self._nics
        }
        return VmFirewall(self._cluster, self._guest, nics, problems)

    def _why_unfiltered(self, nic: NicConfig) -> Problem | None:
        cause, fix = f"{nic.name} lacks `firewall=1`", f"add firewall=1 to {nic.name}"
        unflagged = None if nic.firewall else Problem("unfiltered", nic.line, cause, fix)
        return self._datacenter_off or unflagged or self._guest_off

    def _compile_each_nic(self, compile_nic: Callable[[NicConfig], T | Problem]) -> dict[str, T | Problem]:
        """Compile each filtered NIC in order. As in Proxmox, once one fails, all later ones get its Problem too."""
        compiled: dict[str, T | Problem] = {}
        failure = None
        for nic in self._nics:
            if reason := self._why_unfiltered(nic) or failure:
                compiled[nic.name] = reason
            else:
                compiled[nic.name] = result = compile_nic(nic)
                failure = result if isinstance(result, Problem) else None
        return compiled

    def _compile_chains(self, family: Family, nic: NicConfig) -> Chains | Problem:
        try:
            return {direction: tuple(self._compile_chain(nic, direction, family)) for direction in DIRECTIONS}
        except _AbortedError as error:
            return error.problem

    def _compile_chain(self, nic: NicConfig, direction: Direction, family: Family) -> Iterator[KernelRule]:
        for rule in self._guest.rules:
            if rule.parameters.get("i", "0") not in ("0", nic.name):
                continue
            if rule.kind == "group":
                yield from self._compile_group(rule, direction, family)
            elif rule.kind == direction:
                try:
                    yield from self._compile_rule(rule, family, self._guest)
                except SkippedLineError as error:
                    cause = f"Proxmox skips line {rule.line.number}: {error.cause}"
                    self._problems.append(Problem("skipped-line", rule.line, cause, error.fix))

    def _compile_group(self, call: ParsedRule, direction: Direction, family: Family) -> Iterator[KernelRule]:
        name = call.action
        if len(name) > MAX_GROUP_NAME_LENGTH:
            cause = f"a group's name of over {MAX_GROUP_NAME_LENGTH} characters makes Proxmox give up on the guest"
            raise _AbortedError(Problem("unfiltered", call.line, cause, "shorten the name, here and in cluster.fw"))
        if name not in self._cluster.groups:
            fix = f"write {name.lower()}" if name.lower() in self._cluster.groups else "define it in cluster.fw"
            cause = f"there is no group {quote(name)}, so Proxmox treats it as empty"
            self._problems.append(Problem("skipped-line", call.line, cause, fix))
        for rule in self._cluster.groups.get(name, ()):
            try:
                yield from self._compile_rule(rule, family, None) if rule.kind == direction else ()
            except SkippedLineError as error:
                cause = f"{error.cause}, which in a group makes Proxmox give up on the guest"
                raise _AbortedError(Problem("unfiltered", rule.line, cause, error.fix)) from None

    def _compile_rule(self, rule: ParsedRule, family: Family, guest: ParsedFile | None) -> list[KernelRule]:
        try:
            return compile_rule(rule, family, LookupScope(self._cluster, guest), self._sets)
        except UnloadableError as error:
            self._problems.append(error.as_problem(rule.line))
            return []


def _why_disabled(config: ParsedFile, whose: str) -> Problem | None:
    enable = config.option("enable", "0")
    value = parse_digits(enable.value)
    if value == 1 or value > _PAST_TIMESTAMP:
        return None
    explanation = "an `enable` above 1 is a time, and lapses a minute after it" if value else enable.explanation
    skipped = config.skipped_options.get("enable") if "enable" not in config.options else None
    fix = skipped[1].fix if skipped else f"set `enable: 1` under [OPTIONS] in {whose} file"
    return Problem("unfiltered", enable.line, f"{whose} firewall is off: {explanation}", fix)


def _options_that_halt_updates(cluster: ParsedFile, guest: ParsedFile) -> Iterator[Problem]:
    enable = cluster.option("enable", "0")
    if parse_digits(enable.value) > _PAST_TIMESTAMP:
        cause = "an `enable` above 1 is a time, and the firewall goes off a minute after it"
        yield Problem("halts-update", enable.line, cause, "set `enable: 1`")

    limit = cluster.option("log_ratelimit", "1")
    items = limit.value.split(",")
    keys = [item.partition("=")[0] if "=" in item else "enable" for item in items]
    if not all(map(_RATE_LIMIT.fullmatch, items)) or "enable" not in keys or len(set(keys)) < len(keys):
        fix = "write enable=1,rate=1/second,burst=5"
        yield UnloadableError("this `log_ratelimit` is not known to load", fix).as_problem(limit.line)

    queues = guest.option("ips_queues", "0")
    ends = [parse_digits(end) for end in queues.value.split(":")]
    if guest.option("ips", "0").value == "1" and (ends != sorted(set(ends)) or ends[-1] > 65535):
        yield UnloadableError("iptables refuses these queues", "write LOW:HIGH, up to 65535").as_problem(queues.line)
