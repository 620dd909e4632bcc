"""Proposing a first stack from the API's data and the user's answers. Nothing on the network is probed."""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from ipaddress import IPv4Address, IPv4Network
from pathlib import Path
from urllib.parse import urlsplit

from agentvm import templates
from agentvm.errors import InputError
from agentvm.hosts.proxmox import route
from agentvm.hosts.proxmox.api import Api
from agentvm.hosts.proxmox.discovery import choose_network, choose_storage
from agentvm.hosts.proxmox.discovery.attachments import is_private
from agentvm.hosts.proxmox.discovery.choose_network import Uplink
from agentvm.hosts.proxmox.discovery.questions import Answers, Question
from agentvm.hosts.proxmox.node import declared_addresses, declared_ids, online_node
from agentvm.hosts.proxmox.survey import Survey, parse_ipv4
from agentvm.spec import ProxmoxHostSpec, Stack, Template

FIRST_ID = 200  # Proxmox assigns VMIDs from 100 up, so the admin's next VM is unlikely to want this one.
NO_JUMP = ""

_TEMPLATE = Path(__file__).with_name("stack.yaml.j2")

Networks = Sequence[IPv4Network]


@dataclass(frozen=True)
class Proposal:
    host: ProxmoxHostSpec
    link: Uplink
    jump: str
    workstations: Sequence[str]
    template_id: int
    template_address: IPv4Address
    gateway_id: int
    gateway_address: IPv4Address
    guest_id: int
    cores: int
    notes: Sequence[str]  # Lines for the user: what was chosen, the alternatives, and what is left to do.

    def render(self, *, enable_firewall: bool | None) -> str:
        """Return the stack file's text. `enable_firewall` is None if the firewall is on and needs no consent."""
        return templates.render(_TEMPLATE, **vars(self), enable_firewall=enable_firewall)


def propose(
    api: Api, answers: Answers | None = None, *, node: str | None = None, siblings: Sequence[Stack] = ()
) -> Proposal:
    """Propose a stack. It avoids the ids and addresses that the project's other stacks, `siblings`, declare."""
    cluster = Survey(api, online_node(api, node))
    return propose_on(cluster, answers or Answers(), siblings, _choose_ids(cluster, siblings), {})


def propose_on(
    cluster: Survey,
    answers: Answers,
    siblings: Sequence[Stack],
    ids: tuple[int, int, int],
    held_elsewhere: Mapping[IPv4Address, str],
) -> Proposal:
    """Propose a stack with these ids for its template, gateway and guest. It also avoids the addresses given."""
    holders = {**held_elsewhere, **_address_holders(cluster, siblings)}
    link = choose_network.choose(cluster, answers, holders)
    jump = _choose_jump(link, answers)
    workstations = _choose_workstations(cluster, link, jump, answers)
    holders |= {entry[0]: "a workstation" for entry in workstations if entry.num_addresses == 1}
    holders[link.router] = "the router"
    template_address, gateway_address = _choose_addresses(link, holders, workstations, answers)
    template_id, gateway_id, guest_id = ids
    disks, about_disks = choose_storage.for_disks(cluster, answers)
    files, about_files = choose_storage.for_files(cluster, answers)

    notes = [*about_disks, *about_files, *link.notes]
    if link.is_behind_node and not jump:
        notes.append(f"Before `up`: give this computer a route to {link.subnet} through the node, or set network.jump.")
    return Proposal(
        host=ProxmoxHostSpec(endpoint=cluster.api.endpoint, node=cluster.node, disks=disks, files=files),
        link=link,
        jump=jump,
        workstations=[str(entry).removesuffix("/32") for entry in workstations],
        template_id=template_id,
        template_address=template_address,
        gateway_id=gateway_id,
        gateway_address=gateway_address,
        guest_id=guest_id,
        cores=min(cluster.status["cpuinfo"]["cpus"], 4),
        notes=notes,
    )


def _address_holders(cluster: Survey, siblings: Sequence[Stack]) -> dict[IPv4Address, str]:
    holders = dict.fromkeys(parse_ipv4(urlsplit(cluster.api.endpoint).hostname), "the endpoint")
    for stack in siblings:
        network = stack.network
        single = [entry[0] for entry in network.workstations if entry.num_addresses == 1]
        named = [*declared_addresses(stack), network.router, *network.dns, *single]
        holders |= dict.fromkeys(named, "another stack of this project")
    return holders | cluster.address_holders()


def _choose_ids(cluster: Survey, siblings: Sequence[Stack]) -> tuple[int, int, int]:
    """Return free VM ids for the template, the gateway and the guest."""
    claimed = {vmid for stack in siblings for vmid in declared_ids(stack)}
    names = {*cluster.interfaces, *cluster.bridges, *(stack.network.inner_bridge for stack in siblings)}

    def are_free(*ids: int) -> bool:
        return claimed.isdisjoint(ids) and all(map(cluster.is_free, ids))

    # The stack's bridge will be named vmbr<the gateway's VMID>, so that name must be free too.
    gateway = next(vmid for vmid in itertools.count(FIRST_ID) if f"vmbr{vmid}" not in names and are_free(vmid))
    guest = next(vmid for vmid in itertools.count(gateway + 1) if are_free(vmid))
    first = Template.model_fields["id"].default
    return next(vmid for vmid in itertools.count(first, 2) if are_free(vmid, vmid + 1)), gateway, guest


def _choose_jump(link: Uplink, answers: Answers) -> str:
    question = Question(
        "--jump",
        "SSH host to go through, such as me@NODE, or `none` if there is a route",
        f"{link.subnet} is behind the node, so this computer needs a route to it, or an SSH login on the way",
        default=NO_JUMP,
    )
    return str(answers.resolve(question, None if link.is_behind_node else NO_JUMP))


def _choose_workstations(cluster: Survey, link: Uplink, jump: str, answers: Answers) -> Networks:
    if jump:
        reason = f"The guests see the address of the jump host {jump} on {link.subnet}, which is not known"
        address = _jump_address(cluster, link, jump.rpartition("@")[2].partition(":")[0])
    else:
        reason = f"This computer has no route to {link.subnet}, so its address there is not known"
        address = route.own_address(link.router)
    question = Question("--workstation", "Address to let in", reason, usage="--workstation ADDRESS")
    workstations: Networks = answers.resolve(question, [IPv4Network(address)] if address else None)
    return workstations


def _jump_address(cluster: Survey, link: Uplink, host: str) -> IPv4Address | None:
    """Return the jump host's address on the chosen network, if `host` is that address or is the node itself."""
    if host == cluster.node or any(host == entry.get("address") for entry in cluster.interfaces.values()):
        return link.node_address
    return next((address for address in parse_ipv4(host) if address in link.subnet), None)


def _choose_addresses(
    link: Uplink, holders: Mapping[IPv4Address, str], workstations: Networks, answers: Answers
) -> list[IPv4Address]:
    """Return addresses for the builder and the gateway. On a public subnet, the user must name them."""
    subnet, taken, chosen = link.subnet, dict(holders), []
    purposes = {"--template-address": "the builder", "--gateway-address": "the gateway"}
    if len(list(itertools.islice(_free_addresses(subnet, set(taken), ()), 2))) < 2:
        raise InputError(f"{subnet} has no two free addresses", "free two, or use --bridge for another network")

    def check(address: IPv4Address) -> None:
        choose_network.require_in_subnet(address, subnet)
        if address in taken:
            raise InputError(f"{address} is in use by {taken[address]}", "give a free address")

    for flag, purpose in purposes.items():
        question = Question(
            flag,
            f"Address for {purpose}",
            f"{subnet} is not a private network, so only you know which of its addresses {purpose} may take",
            usage="--template-address ADDRESS and --gateway-address ADDRESS",
            check=check,
        )
        free = _free_addresses(subnet, {*taken, *map(answers.flag_value, purposes)}, workstations)
        chosen.append(answers.resolve(question, next(free, None) if is_private(subnet) else None))
        taken[chosen[-1]] = purpose
    return chosen


def _free_addresses(subnet: IPv4Network, taken: set[IPv4Address], avoided: Networks) -> Iterator[IPv4Address]:
    """Yield free addresses, highest first, since a DHCP server usually hands those out last.

    The subnet's top four addresses come after the rest, since routers and switches often use them. Addresses in the
    `avoided` ranges come last of all: those are the workstations' ranges, which are probably the DHCP pool.
    """
    top = subnet.num_addresses - 2
    avoided = [entry for entry in avoided if not subnet.subnet_of(entry)]
    for is_avoided in (False, True):
        for offset in itertools.chain(range(top - 4, 0, -1), range(top - 3, top + 1)):
            if (address := subnet[offset]) not in taken and any(address in entry for entry in avoided) == is_avoided:
                yield address
