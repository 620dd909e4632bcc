"""A first stack, from what the API knows. Nothing on the network is probed."""

import itertools
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from ipaddress import IPv4Address, IPv4Interface, IPv4Network
from pathlib import Path

from agentvm import templates
from agentvm.errors import FailedError, InputError
from agentvm.hosts.proxmox import reach
from agentvm.hosts.proxmox.api import Api
from agentvm.hosts.proxmox.node import declared_addresses, declared_ids, online_node
from agentvm.hosts.proxmox.storages import content_of, snapshots_by_qcow2, snapshots_natively
from agentvm.hosts.proxmox.survey import Entry, Survey, address_on
from agentvm.spec import ProxmoxHostSpec, Stack, Template

FIRST_ID = 200  # Proxmox hands ids out from 100, so the admin's next VM will not want this one.

_TEMPLATE = Path(__file__).with_name("stack.yaml.j2")
_HIDDEN = "Proxmox hides what a token may not use: see `agentvm init --print-token-commands`"


@dataclass(frozen=True)
class Link:
    """The network that the node itself is on."""

    bridge: str
    vlan: int | None
    node: IPv4Interface
    router: IPv4Address | None


@dataclass(frozen=True)
class Proposal:
    host: ProxmoxHostSpec
    link: Link
    workstations: Sequence[str]
    template_id: int
    template_address: IPv4Address
    gateway_id: int
    gateway_address: IPv4Address
    guest_id: int
    cores: int

    def render(self, *, enable_firewall: bool | None) -> str:
        """`enable_firewall` is None where the firewall is on, so that there was nothing to ask."""
        return templates.render(_TEMPLATE, **vars(self), enable_firewall=enable_firewall)


def propose(
    api: Api, *, node: str | None = None, workstations: Sequence[IPv4Network] = (), siblings: Sequence[Stack] = ()
) -> Proposal:
    """`siblings` are the project's other stacks, whose ids and addresses are taken even before their `up`."""
    cluster = Survey(api, online_node(api, node))
    link = _link(cluster)
    workstations = workstations or [_workstation(link)]

    claimed = {vmid for stack in siblings for vmid in declared_ids(stack)}

    def free(*ids: int) -> bool:
        return claimed.isdisjoint(ids) and all(map(cluster.is_free, ids))

    # The stack's own bridge is named after the gateway's id.
    gateway_id = next(n for n in itertools.count(FIRST_ID) if f"vmbr{n}" not in cluster.interfaces and free(n))
    guest_id = next(vmid for vmid in itertools.count(gateway_id + 1) if free(vmid))
    first = Template.model_fields["id"].default
    template_id = next(vmid for vmid in itertools.count(first, 2) if free(vmid, vmid + 1))

    taken = {*cluster.holders(), *(entry[0] for entry in workstations), link.router or link.node.network[1]}
    for stack in siblings:
        taken |= declared_addresses(stack).keys()
    addresses = list(itertools.islice(_candidates(link.node.network, taken, workstations), 2))
    if len(addresses) < 2:
        raise FailedError(f"{link.node.network} has no two free addresses", "free some, or write the stack by hand")

    return Proposal(
        host=ProxmoxHostSpec(endpoint=api.endpoint, node=cluster.node, disks=_disks(cluster), files=_files(cluster)),
        link=link,
        workstations=[str(entry).removesuffix("/32") for entry in workstations],
        template_id=template_id,
        template_address=addresses[0],
        gateway_id=gateway_id,
        gateway_address=addresses[1],
        guest_id=guest_id,
        cores=min(cluster.status["cpuinfo"]["cpus"], 4),
    )


def _link(cluster: Survey) -> Link:
    bridges = [name for name, entry in cluster.interfaces.items() if entry["type"] in ("bridge", "OVSBridge")]
    links = []
    for name, entry in sorted(cluster.interfaces.items()):
        bridge, vlan = (name, None) if name in bridges else _vlan_of(entry)
        if bridge in bridges and (address := address_on(entry)):
            router = IPv4Address(entry["gateway"]) if entry.get("gateway") else None
            links.append(Link(bridge, vlan, address, router))
    if not links:
        raise FailedError(f"no bridge of {cluster.node} is seen to have an IPv4 address", _HIDDEN)
    return max(links, key=lambda link: link.router is not None)


def _vlan_of(entry: Entry) -> tuple[str, int | None]:
    """A node's address may be on a VLAN of its bridge: `vmbr0.10`, `vlan10`, or a port of an OVS bridge."""
    spelt = re.search(r"(?:\.|^vlan)(\d+)$", entry["iface"])
    tag = entry.get("vlan-id") or entry.get("ovs_tag") or (spelt[1] if spelt else None)
    bridge = entry.get("vlan-raw-device") or entry.get("ovs_bridge") or entry["iface"].partition(".")[0]
    return bridge, int(tag) if tag else None


def _workstation(link: Link) -> IPv4Network:
    if not (address := reach.own_address(link.node.ip)):
        raise InputError(
            f"this computer has no route to {link.node.network}", "name the address to let in, with --workstation"
        )
    return IPv4Network(address)


def _candidates(subnet: IPv4Network, taken: set[IPv4Address], shunned: Sequence[IPv4Network]) -> Iterator[IPv4Address]:
    """From the top, which DHCP reaches last. The very last few are left to routers and switches where possible.

    A range of workstations is most likely DHCP's own, so its addresses come only after all the others.
    """
    top = subnet.num_addresses - 2
    shunned = [entry for entry in shunned if not subnet.subnet_of(entry)]
    for is_shunned in (False, True):
        for offset in itertools.chain(range(top - 4, 0, -1), range(top - 3, top + 1)):
            if (address := subnet[offset]) not in taken and any(address in entry for entry in shunned) == is_shunned:
                yield address


def _disks(cluster: Survey) -> str:
    def merit(entry: Entry) -> tuple[bool, ...]:
        return snapshots_natively(entry), snapshots_by_qcow2(entry), not entry.get("shared")

    return str(max(_taking(cluster, "images"), key=lambda entry: (*merit(entry), entry.get("avail", 0)))["storage"])


def _files(cluster: Survey) -> str:
    def merit(entry: Entry) -> tuple[bool, ...]:
        # The token is granted `local`, and a missing content type is one line to add.
        return entry["storage"] == "local", "import" in content_of(entry), not entry.get("shared")

    return str(max(_taking(cluster, "iso"), key=merit)["storage"])


def _taking(cluster: Survey, content: str) -> Iterable[Entry]:
    storages = [entry for _, entry in sorted(cluster.storages.items())]
    if not (fit := [entry for entry in storages if entry.get("active") and content in content_of(entry)]):
        raise FailedError(f"no active storage of {cluster.node} is seen to take `{content}` content", _HIDDEN)
    return fit
