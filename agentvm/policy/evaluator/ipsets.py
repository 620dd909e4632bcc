"""IPSETs, as the kernel gets them."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass

from agentvm.policy.evaluator.addresses import ALIAS_REFERENCE, Cidr
from agentvm.policy.evaluator.config import Config, ParsedSet, Scope
from agentvm.policy.evaluator.names import FAMILIES, Family
from agentvm.policy.evaluator.nic import Nic
from agentvm.policy.evaluator.source import Flaw, Line, UnloadableError, quoted

_LINK_LOCAL = Cidr(6, 0xFE80 << 112, "10")


@dataclass(frozen=True, eq=False)
class IpSet:
    """The entry with the longest prefix decides whether an address is in it."""

    line: Line
    networks: Mapping[Family, Mapping[tuple[int, int], bool]]  # By first address and length. False is `nomatch`.
    partial: bool = False  # The node adds members that are in neither file.


def sdn_set(line: Line) -> IpSet:
    return IpSet(line, {4: {}, 6: {}}, partial=True)


def compile_sets(scope: Scope, nics: Iterable[Nic], flaws: list[Flaw]) -> dict[tuple[str, str], IpSet]:
    """Every set, by file and name. All are loaded, so one that no rule uses can still halt the update."""
    cluster, guest = scope
    implied = {("guest", f"ipfilter-{nic.name}"): _link_local(nic) for nic in nics if nic.firewall}
    node_network = cluster.aliases.get("local_network")
    implied["cluster", "management"] = [(node_network, True)] if node_network else []

    sets: dict[tuple[str, str], IpSet] = {}
    for config in scope.files():
        own_scope = Scope(cluster, guest if config is guest else None)
        for name, parsed in _declared(config, implied).items():
            key = config.file, name
            members = {cidr: (wanted, line) for cidr, wanted, line in _members(parsed, own_scope, flaws)}
            members |= {cidr: (wanted, parsed.line) for cidr, wanted in implied.get(key, ())}
            partial = key == ("cluster", "management") and not node_network
            sets[key] = IpSet(parsed.line, _load(members, flaws), partial)
    return sets


def _declared(config: Config, implied: Iterable[tuple[str, str]]) -> dict[str, ParsedSet]:
    """A file's sets, and an empty one for each that Proxmox makes unasked."""
    if config.file == "cluster":
        return {"management": ParsedSet(config.options_line)} | config.ipsets
    ipfilter = config.option("ipfilter", "0")
    empty = {name: ParsedSet(ipfilter.line) for file, name in implied if file == "guest" and ipfilter.value == "1"}
    return empty | config.ipsets


def _link_local(nic: Nic) -> list[tuple[Cidr, bool]]:
    return [(Cidr(6, nic.link_local, ""), True), (_LINK_LOCAL, False)]


def _members(parsed: ParsedSet, scope: Scope, flaws: list[Flaw]) -> Iterator[tuple[Cidr, bool, Line]]:
    for entry in parsed.entries:
        if not entry.valid:
            continue
        alias = None if entry.cidr else ALIAS_REFERENCE.fullmatch(entry.text)
        if cidr := scope.alias(alias[1], alias[2]) if alias else entry.cidr:
            yield cidr, not entry.nomatch, entry.line
        else:
            cause = f"Proxmox skips line {entry.line.number}: a datacenter set cannot hold {quoted(entry.text)}"
            flaws.append(Flaw("skipped-line", entry.line, cause, "write dc/ for guest/"))


def _load(members: Mapping[Cidr, tuple[bool, Line]], flaws: list[Flaw]) -> dict[Family, dict[tuple[int, int], bool]]:
    networks: dict[Family, dict[tuple[int, int], bool]] = {family: {} for family in FAMILIES}
    for cidr, (wanted, line) in members.items():
        try:
            network = cidr.network()
            if network[1] == 0:
                raise UnloadableError("ipset refuses the /0 behind this alias", "write two /1 networks")
            if network in networks[cidr.family]:
                raise UnloadableError("ipset refuses a second entry for one network", "keep one of the two")
            networks[cidr.family][network] = wanted
        except UnloadableError as error:
            flaws.append(error.flaw(line))
    return networks
