"""Which network a new stack's gateway joins. What the node does not make evident is asked, and never guessed."""

from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass
from ipaddress import IPv4Address, IPv4Network
from typing import TypeVar

from agentvm.errors import AgentvmError, FailedError, InputError
from agentvm.hosts.proxmox import attachments
from agentvm.hosts.proxmox.attachments import UNTAGGED, Attachment, Bridge
from agentvm.hosts.proxmox.questions import Answers, Question
from agentvm.hosts.proxmox.survey import Survey, address_on, gateway_on
from agentvm.spec import slots

T = TypeVar("T")

HIDDEN = "Proxmox hides what a token may not use: see `agentvm init --print-token-commands`"


@dataclass(frozen=True)
class Link:
    """The network that the gateway and the builder will be on."""

    bridge: str
    vlan: int | None
    subnet: IPv4Network
    router: IPv4Address
    node: IPv4Address | None  # The node's own address there.
    notes: tuple[str, ...]

    @property
    def is_behind_node(self) -> bool:
        return self.router == self.node


def choose(cluster: Survey, answers: Answers, taken: Collection[IPv4Address]) -> Link:
    """`taken` are the addresses that are known to be in use."""
    if not (every := attachments.read(cluster)):
        raise _no_bridge(cluster)
    bridge = _bridge(cluster, every, answers, taken)
    here = [one for one in every if one.bridge == bridge]
    vlan = _vlan(bridge, here, answers)
    here = [one for one in here if one.vlan == vlan]
    where = bridge.name + (f", VLAN {vlan}" if vlan else "")
    subnet = _subnet(cluster, where, here, answers)
    chosen = next((one for one in here if one.subnet == subnet), Attachment(bridge, vlan))
    router = _router(cluster, subnet, chosen, answers)
    notes = (f"Network: {subnet} on {where}, with the router {router}.", *_notes(cluster, chosen, router, every))
    return Link(bridge.name, vlan or None, subnet, router, chosen.node.ip if chosen.node else None, notes)


def _bridge(cluster: Survey, every: list[Attachment], answers: Answers, taken: Collection[IPv4Address]) -> Bridge:
    bridges = {one.bridge.name: one.bridge for one in every}

    def check(name: str) -> None:
        if name not in bridges:
            raise InputError(
                f"{cluster.node} has no bridge {name} that the token sees and a stack can use",
                f"name one of: {', '.join(bridges)}. An SDN vnet is seen only with SDN.Use on its zone",
            )

    evident = _evident(cluster, every, taken)
    # The subnet that a flag names is on the evident bridge only if it is a VLAN there, or that bridge shows none.
    if _names_a_network(answers):
        may_be_there = evident and (answers.given("--vlan") is not None or not evident.subnet)
        evident = _only(_named(every, answers)) or (evident if may_be_there else None)
    question = Question(
        "--bridge",
        "Bridge for the gateway",
        "The gateway needs a network with a router and two free addresses, and which bridge has one is not evident."
        f"{_way_out(cluster)}\nThe bridges of {cluster.node}",
        choices={name: attachments.describe(bridge, every) for name, bridge in bridges.items()},
        usage="--bridge NAME, with --subnet CIDR and --router ADDRESS where the list does not show them",
        check=check,
    )
    return bridges[answers.settle(question, evident.bridge.name if evident else None)]


def _evident(cluster: Survey, every: list[Attachment], taken: Collection[IPv4Address]) -> Attachment | None:
    """The node's own network if that will do; failing that, the one private network behind the node."""
    fit = [one for one in every if not (one.fault or one.is_providers or _is_full(one, taken))]
    if own := [one for one in fit if one.gateway]:
        return own[0] if _only((one.bridge, one.vlan) for one in own) else None
    if not any(gateway_on(entry) for entry in cluster.interfaces.values()):
        # No router is written down, so the node's own network is the one with its lease or its cluster address.
        known_as = {member.get("ip") for member in cluster.members if member["name"] == cluster.node}
        if own := [one for one in fit if one.dhcp or (one.node and str(one.node.ip) in known_as)]:
            return _only(own)
        if not cluster.sees_every_bridge:
            return None
    # A bridge with a port may well be on the owner's LAN, which would suit better than a network behind the node.
    if any(one.bridge.ports and not (one.is_providers or one.node_routes) for one in every):
        return None
    behind = [one for one in fit if one.node_routes]
    return _only([one for one in behind if one.masquerades] or behind)


def _vlan(bridge: Bridge, here: list[Attachment], answers: Answers) -> int:
    if _names_a_network(answers):
        known = _named(here, answers)
    else:
        known = [one for one in here if one.gateway] or [one for one in here if one.dhcp or one.masquerades]
        known = known or [one for one in here if one.node_routes]
    evident = _only(one.vlan for one in known)
    uses_vlans = any(one.vlan for one in here)
    may_be_trunk = bridge.takes_tags and not any(one.node for one in here) and not _names_a_network(answers)
    if evident is None and not uses_vlans and not may_be_trunk:
        evident = UNTAGGED
    question = Question(
        "--vlan",
        "VLAN tag, or `none`",
        f"{bridge.name} can carry several VLANs, and which of them to join is not known",
        choices={str(one.vlan or "none"): str(one) for one in here if one.node or one.dhcp},
        default=None if uses_vlans else UNTAGGED,
        usage="--vlan TAG, or --vlan none",
    )
    return int(answers.settle(question, evident))


def _subnet(cluster: Survey, where: str, here: list[Attachment], answers: Answers) -> IPv4Network:
    def check(subnet: IPv4Network) -> None:
        if subnet.overlaps(slots.SERVICES) or subnet.overlaps(slots.LINKS):
            raise InputError(f"{subnet} overlaps the addresses behind the gateway", "choose another network")

    known = _named(here, answers) if _names_a_network(answers) else [one for one in here if one.gateway] or here
    facts = "; ".join(map(str, here)) or "the node has no IPv4 address"
    question = Question(
        "--subnet",
        "Subnet, such as 192.168.1.0/24",
        f"Proxmox does not show which subnet to use on {where}, where {facts}.{_way_out(cluster)}".removesuffix("."),
        usage="--subnet CIDR and --router ADDRESS",
        check=check,
    )
    subnet: IPv4Network = answers.settle(question, _only(one.subnet for one in known if one.subnet))
    check(subnet)
    return subnet


def _router(cluster: Survey, subnet: IPv4Network, chosen: Attachment, answers: Answers) -> IPv4Address:
    def check(router: IPv4Address) -> None:
        check_inside(router, subnet)

    gateways = [gateway for entry in cluster.interfaces.values() if (gateway := gateway_on(entry))]
    question = Question(
        "--router",
        "Router",
        f"Proxmox does not show the router of {subnet} on {chosen.bridge.name}",
        default=_only(gateway for gateway in gateways if subnet[0] < gateway < subnet[-1]),
        usage="--router ADDRESS",
        check=check,
    )
    router: IPv4Address = answers.settle(question, chosen.router)
    return router


def check_inside(address: IPv4Address, subnet: IPv4Network) -> None:
    if not subnet[0] < address < subnet[-1]:
        raise InputError(f"{address} is not an address in {subnet}", f"give one from {subnet[1]} to {subnet[-2]}")


def _notes(cluster: Survey, chosen: Attachment, router: IPv4Address, every: list[Attachment]) -> Iterator[str]:
    page = f"{cluster.node} > System > Network"
    if others := {one.bridge.name: one.bridge for one in every if one.bridge != chosen.bridge}:
        yield "  --bridge takes another:"
        yield from (f"    {name}: {attachments.describe(bridge, every)}" for name, bridge in others.items())
    if chosen.fault:
        yield f"Before `up`: {chosen.fault}. Change that under {'Datacenter > SDN' if chosen.bridge.is_vnet else page}."
    if chosen.node and router == chosen.node.ip and not chosen.masquerades:
        yield f"Before `up`: see that the node forwards and masquerades for {chosen.subnet}. No such rule was seen."
    if cluster.network_is_pending:
        yield f"Before `up`: apply or revert the edits under {page}. They were read as if they were applied."


def _way_out(cluster: Survey) -> str:
    """A sentence on the node's default route, where that is on no bridge and so in no list of choices."""
    for name, entry in sorted(cluster.interfaces.items()):
        if name not in cluster.bridges and (gateway := gateway_on(entry)) and (address := address_on(entry)):
            return f"\nThe node's own address is {address} on {name}, with the router {gateway}."
    return ""


def _no_bridge(cluster: Survey) -> AgentvmError:
    if not cluster.sees_every_bridge:
        return FailedError(f"the token sees no bridge on {cluster.node}", HIDDEN)
    return FailedError(
        f"{cluster.node} has no bridge for a VM to join",
        f"create a Linux Bridge under {cluster.node} > System > Network, and apply it",
    )


def _names_a_network(answers: Answers) -> bool:
    return bool(answers.given("--subnet") or answers.given("--router"))


def _named(candidates: list[Attachment], answers: Answers) -> list[Attachment]:
    """Those on the network that --subnet or --router names."""
    subnet, router = answers.given("--subnet"), answers.given("--router")
    return [one for one in candidates if one.subnet and (one.subnet == subnet if subnet else router in one.subnet)]


def _is_full(attachment: Attachment, taken: Collection[IPv4Address]) -> bool:
    """A stack takes two addresses, and a subnet's first and last are nobody's."""
    subnet = attachment.subnet
    return subnet is not None and subnet.num_addresses - 2 - sum(address in subnet for address in taken) < 2


def _only(candidates: Iterable[T]) -> T | None:
    distinct = set(candidates)
    return distinct.pop() if len(distinct) == 1 else None
