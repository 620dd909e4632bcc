"""From cluster.fw, a guest's .fw and its NICs to what filters each NIC."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from agentvm.policy.evaluator.config import Config, ParsedRule, Scope, Setting
from agentvm.policy.evaluator.ipsets import IpSet, compile_sets
from agentvm.policy.evaluator.link import LinkFilter, compile_link
from agentvm.policy.evaluator.names import DIRECTIONS, FAMILIES, Direction, Family
from agentvm.policy.evaluator.nic import Nic, parse_nic
from agentvm.policy.evaluator.parser import LONGEST_GROUP, parse_cluster, parse_guest
from agentvm.policy.evaluator.source import Flaw, RefusedError, Text, UnloadableError, number, quoted
from agentvm.policy.evaluator.steps import Step, compile_rule

ENABLED_CLUSTER = "[OPTIONS]\nenable: 1\n"

# What the compiler does where an option is absent. For `dhcp` the API's schema says otherwise.
_DEFAULTS = {
    "dhcp": "1",
    "ndp": "1",
    "radv": "0",
    "macfilter": "1",
    "ipfilter": "0",
    "policy_in": "DROP",
    "policy_out": "ACCEPT",
}
_LONG_AGO = 1_700_000_000
_RATE_LIMIT = re.compile(
    r"(enable=)?(0|1|on|off|yes|no|true|false)|rate=[1-9][0-9]{0,3}/(second|minute|hour|day)|burst=(0|[1-9][0-9]{0,3})"
)

Chains = Mapping[Direction, tuple[Step, ...]]


@dataclass(frozen=True)
class NicFirewall:
    nic: Nic
    tracked: bool  # The datacenter's firewall is on, so conntrack sees all that is bridged.
    doubt: Flaw | None  # Why nothing is known about what is loaded.
    options: Mapping[str, Setting]
    blacklist: IpSet | None
    ipfilter: IpSet | None
    chains: Mapping[Family, Chains | Flaw]  # A flaw says why the NIC has no chains in that family.
    link: LinkFilter | Flaw

    @property
    def bridged(self) -> bool:
        """Whether its packets cross a firewall bridge, where the datacenter's own filters are."""
        return self.tracked and self.nic.firewall


@dataclass(frozen=True)
class Firewall:
    cluster: Config
    guest: Config
    nics: Mapping[str, NicFirewall]
    flaws: tuple[Flaw, ...]


def compile_firewall(cluster: Text, guest: Text, nics: Mapping[str, str]) -> Firewall:
    """`nics` is all of the VM's, such as {"net0": "virtio=...,firewall=1"}: a fault in one can undo the next.

    No text is an error, since none is to Proxmox. A NIC that is not one raises InputError.
    """
    datacenter = parse_cluster(cluster)
    compiler = _Compiler(datacenter, parse_guest(guest, datacenter), [parse_nic(*nic) for nic in sorted(nics.items())])
    return compiler.compile()


class _AbandonedError(Exception):
    """Proxmox gives up on the VM in one family: this NIC and those after it get no chains."""

    def __init__(self, flaw: Flaw) -> None:
        self.flaw = flaw


class _Compiler:
    def __init__(self, cluster: Config, guest: Config, nics: list[Nic]) -> None:
        self._cluster, self._guest, self._nics = cluster, guest, nics
        self._flaws = [*cluster.flaws, *guest.flaws, *_doubtful_options(cluster, guest)]
        self._sets = compile_sets(Scope(cluster, guest), nics, self._flaws)
        self._datacenter_off = _switched_off(cluster, "the datacenter's")
        self._guest_off = _switched_off(guest, "the guest's")

    def compile(self) -> Firewall:
        chains = {family: dict(self._chains(family)) for family in FAMILIES}
        links = dict(self._links())
        flaws = tuple(dict.fromkeys(self._flaws))
        doubt = next((flaw for flaw in flaws if flaw.kind == "halts-update"), None)
        nics = {
            nic.name: NicFirewall(
                nic,
                tracked=not self._datacenter_off,
                doubt=doubt if nic.firewall and not self._datacenter_off else None,
                options={name: self._guest.option(name, default) for name, default in _DEFAULTS.items()},
                blacklist=self._sets.get(("cluster", "blacklist")),
                ipfilter=self._sets.get(("guest", f"ipfilter-{nic.name}")),
                chains={family: chains[family][nic.name] for family in FAMILIES},
                link=links[nic.name],
            )
            for nic in self._nics
        }
        return Firewall(self._cluster, self._guest, nics, flaws)

    def _off(self, nic: Nic) -> Flaw | None:
        cause, fix = f"{nic.name} lacks `firewall=1`", f"add firewall=1 to {nic.name}"
        unflagged = None if nic.firewall else Flaw("unfiltered", nic.line, cause, fix)
        return self._datacenter_off or unflagged or self._guest_off

    def _chains(self, family: Family) -> Iterator[tuple[str, Chains | Flaw]]:
        abandoned = None
        for nic in self._nics:
            if reason := self._off(nic) or abandoned:
                yield nic.name, reason
                continue
            try:
                yield nic.name, {direction: tuple(self._chain(nic, direction, family)) for direction in DIRECTIONS}
            except _AbandonedError as error:
                abandoned = error.flaw
                yield nic.name, abandoned

    def _links(self) -> Iterator[tuple[str, LinkFilter | Flaw]]:
        abandoned = None
        for nic in self._nics:
            if reason := self._off(nic) or abandoned:
                yield nic.name, reason
                continue
            link = compile_link(self._cluster, self._guest, nic.name, self._flaws)
            abandoned = link if isinstance(link, Flaw) else None
            yield nic.name, link

    def _chain(self, nic: Nic, direction: Direction, family: Family) -> Iterator[Step]:
        for rule in self._guest.rules:
            if rule.parameters.get("i", "0") not in ("0", nic.name):
                continue
            if rule.kind == "group":
                yield from self._group(rule, direction, family)
            elif rule.kind == direction:
                try:
                    yield from self._steps(rule, family, self._guest)
                except RefusedError as error:
                    cause = f"Proxmox skips line {rule.line.number}: {error.cause}"
                    self._flaws.append(Flaw("skipped-line", rule.line, cause, error.fix))

    def _group(self, call: ParsedRule, direction: Direction, family: Family) -> Iterator[Step]:
        name = call.action
        if len(name) > LONGEST_GROUP:
            cause = f"a group's name of over {LONGEST_GROUP} characters makes Proxmox give up on the guest"
            raise _AbandonedError(Flaw("unfiltered", call.line, cause, "shorten the name, here and in cluster.fw"))
        if name not in self._cluster.groups:
            fix = f"write {name.lower()}" if name.lower() in self._cluster.groups else "define it in cluster.fw"
            cause = f"there is no group {quoted(name)}, so Proxmox takes it for empty"
            self._flaws.append(Flaw("skipped-line", call.line, cause, fix))
        for rule in self._cluster.groups.get(name, ()):
            try:
                yield from self._steps(rule, family, None) if rule.kind == direction else ()
            except RefusedError as error:
                cause = f"{error.cause}, which in a group makes Proxmox give up on the guest"
                raise _AbandonedError(Flaw("unfiltered", rule.line, cause, error.fix)) from None

    def _steps(self, rule: ParsedRule, family: Family, guest: Config | None) -> list[Step]:
        try:
            return compile_rule(rule, family, Scope(self._cluster, guest), self._sets)
        except UnloadableError as error:
            self._flaws.append(error.flaw(rule.line))
            return []


def _switched_off(config: Config, whose: str) -> Flaw | None:
    enable = config.option("enable", "0")
    value = number(enable.value)
    if value == 1 or value > _LONG_AGO:
        return None
    why = "an `enable` above 1 is a time, and lapses a minute after it" if value else enable.why
    lost = config.lost_options.get("enable") if "enable" not in config.options else None
    fix = lost[1].fix if lost else f"set `enable: 1` under [OPTIONS] in {whose} file"
    return Flaw("unfiltered", enable.line, f"{whose} firewall is off: {why}", fix)


def _doubtful_options(cluster: Config, guest: Config) -> Iterator[Flaw]:
    enable = cluster.option("enable", "0")
    if number(enable.value) > _LONG_AGO:
        cause = "an `enable` above 1 is a time, and the firewall goes off a minute after it"
        yield Flaw("halts-update", enable.line, cause, "set `enable: 1`")

    limit = cluster.option("log_ratelimit", "1")
    items = limit.value.split(",")
    keys = [item.partition("=")[0] if "=" in item else "enable" for item in items]
    if not all(map(_RATE_LIMIT.fullmatch, items)) or "enable" not in keys or len(set(keys)) < len(keys):
        fix = "write enable=1,rate=1/second,burst=5"
        yield UnloadableError("this `log_ratelimit` is not known to load", fix).flaw(limit.line)

    queues = guest.option("ips_queues", "0")
    ends = [number(end) for end in queues.value.split(":")]
    if guest.option("ips", "0").value == "1" and (ends != sorted(set(ends)) or ends[-1] > 65535):
        yield UnloadableError("iptables refuses these queues", "write LOW:HIGH, up to 65535").flaw(queues.line)
