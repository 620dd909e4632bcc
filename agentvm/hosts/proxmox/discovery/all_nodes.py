"""Proposing a stack for each node of a cluster, and one file of the settings that they share."""

import itertools
import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from ipaddress import IPv4Address
from pathlib import Path
from typing import Any

from agentvm import templates
from agentvm.errors import AgentvmError
from agentvm.hosts.proxmox.api import Api
from agentvm.hosts.proxmox.discovery import attachments
from agentvm.hosts.proxmox.discovery.attachments import UNTAGGED
from agentvm.hosts.proxmox.discovery.proposal import NO_JUMP, Proposal, propose_on
from agentvm.hosts.proxmox.discovery.questions import Answers
from agentvm.hosts.proxmox.node import declared_ids
from agentvm.hosts.proxmox.storages import content_of
from agentvm.hosts.proxmox.survey import Survey
from agentvm.project import shared_settings
from agentvm.spec import Network, ProxmoxHostSpec, Stack, parse_stack, read_settings
from agentvm.spec.document import SHARED
from agentvm.spec.parse import parse_section

FIRST_BLOCK, BLOCK_SIZE = 10_000, 100
TEMPLATE_OFFSET = 50  # The gateway has a block's first id. The guests follow it, and the templates start here.

_NETWORK_FLAGS = ("--bridge", "--vlan", "--subnet", "--router")


@dataclass(frozen=True)
class Member:
    """One node's proposed stack."""

    content: str
    stack: Stack
    notes: Sequence[str]


class Proposer:
    """Proposes one stack after another. Each avoids the ids and addresses of the earlier ones, and of `siblings`."""

    def __init__(
        self, api: Api, answers: Answers, name: str, shared: Mapping[str, Any] | None, siblings: Sequence[Stack]
    ) -> None:
        """`name` and `shared` are the name and the settings of the shared file. Without one, the first node decides."""
        self._api, self._answers, self._name, self._shared = api, answers, name, shared
        self._stacks = list(siblings)
        self._surveys: dict[str, Survey] = {}
        self._held: dict[IPv4Address, str] = {}
        self.shared_content: str | None = None  # The text of the shared file, if it is new.

    def read_nodes(self, nodes: Sequence[str]) -> None:
        """Read every online node first, since a stack must also avoid the addresses of the other nodes."""
        self._surveys = {node: Survey(self._api, node) for node in nodes}
        first, *others = self._surveys.values()
        for survey in others:  # These are the same for the whole cluster, and take a call for each VM.
            survey.members, survey.guests, survey.configs = first.members, first.guests, first.configs
        self._held = {
            address: holder for each in (first, *others) for address, holder in each.address_holders().items()
        }

    def propose(self, node: str, endpoint: str, *, enable_firewall: bool | None) -> Member:
        survey = self._surveys[node]
        try:
            answers = self._answers.with_defaults(self._inherited(survey))
            block = self._free_block(survey)
            proposal = propose_on(
                survey, answers, self._stacks, (block + TEMPLATE_OFFSET, block, block + 1), self._held
            )
            proposal = replace(proposal, host=proposal.host.model_copy(update={"endpoint": endpoint}))
            if self._shared is None:
                cores = min(proposal.cores, *(each.status["cpuinfo"]["cpus"] for each in self._surveys.values()))
                self.shared_content = self._render("shared", proposal, cores=cores, enable_firewall=enable_firewall)
                self._shared = read_settings(self.shared_content.encode())
            content = self._render(
                "member", proposal, differences=self._differences(proposal), last_id=block + BLOCK_SIZE - 1
            )
            own = {key: value for key, value in read_settings(content.encode()).items() if key != SHARED}
            self._stacks.append(stack := parse_stack(shared_settings.merged(self._shared, own)))
        except AgentvmError as error:
            raise type(error)(f"{node}: {error.cause}", error.fix) from None
        return Member(content, stack, proposal.notes)

    def _render(self, template: str, proposal: Proposal, **values: object) -> str:
        values = vars(proposal) | {"name": self._name, "file": self._name + shared_settings.SUFFIX} | values
        return templates.render(Path(__file__).with_name(f"{template}.yaml.j2"), **values)

    def _free_block(self, survey: Survey) -> int:
        """Return the first id of a block in which no VM and no stack has any id."""
        used = {vmid // BLOCK_SIZE for vmid in (*survey.guests, *itertools.chain(*map(declared_ids, self._stacks)))}
        bridges = {*survey.interfaces, *survey.bridges, *(stack.network.inner_bridge for stack in self._stacks)}
        return next(
            block
            for block in itertools.count(FIRST_BLOCK, BLOCK_SIZE)
            if block // BLOCK_SIZE not in used and f"vmbr{block}" not in bridges
            # The listing leaves out the VMs that the token may not see.
            if all(survey.is_free(block + offset) for offset in (0, 1, TEMPLATE_OFFSET, TEMPLATE_OFFSET + 1))
        )

    def _shared_sections(self) -> tuple[ProxmoxHostSpec, Network | None]:
        """Return the shared host and network. The network is None if the user has moved some keys to the stacks."""
        shared = self._shared or {}
        keys = {"endpoint": self._api.endpoint, "node": "any"}
        host = parse_section(ProxmoxHostSpec, shared_settings.merged(shared.get("host"), keys), "host")
        network = shared.get("network")
        is_whole = isinstance(network, dict) and all(map(network.get, ("subnet", "router", "workstations")))
        return host, parse_section(Network, network, "network") if is_whole else None

    def _inherited(self, survey: Survey) -> dict[str, object]:
        """Return the shared settings that fit this node, as answers by flag. What does not fit is read or asked."""
        if self._shared is None:
            return {}
        host, network = self._shared_sections()
        found: dict[str, object] = {}
        for flag, name, content in (("--disks", host.disks, "images"), ("--files", host.files, "iso")):
            if (entry := survey.storages.get(name)) and entry.get("active") and content in content_of(entry):
                found[flag] = name
        if network and _has_network(survey, network):
            routed = [each.subnet for each in attachments.list_all(survey) if each.is_behind_node]
            if network.subnet not in routed:  # A network behind this node needs a way in of its own.
                found |= {"--jump": network.jump or NO_JUMP, "--workstation": network.workstations}
            values = (network.bridge, network.vlan or UNTAGGED, network.subnet, network.router)
            inherited = dict(zip(_NETWORK_FLAGS, values, strict=True))
            if all(self._answers.flag_value(flag) in (None, value) for flag, value in inherited.items()):
                found |= inherited
        return found

    def _differences(self, proposal: Proposal) -> dict[str, dict[str, str]]:
        """Return, by section, the keys in which this node differs from the shared file, with their values as YAML."""
        host, network = self._shared_sections()
        link = proposal.link
        own = {"bridge": link.bridge, "vlan": link.vlan, "subnet": str(link.subnet), "router": str(link.router)}
        own_network = own | {"jump": proposal.jump or None, "workstations": list(proposal.workstations)}
        wanted = parse_section(Network, own_network, "network")
        return {
            "host": {
                key: json.dumps(value)
                for key, value in proposal.host.model_dump(include={"disks", "files"}).items()
                if value != getattr(host, key)
            },
            "network": {
                key: json.dumps(value)
                for key, value in own_network.items()
                if not network or getattr(wanted, key) != getattr(network, key)
            },
        }


def _has_network(survey: Survey, network: Network) -> bool:
    """Return whether the node has this network's bridge, and shows no other subnet or router for its VLAN there."""
    on_bridge = [each for each in attachments.list_all(survey) if each.bridge.name == network.bridge]
    known = [each for each in on_bridge if each.vlan == (network.vlan or UNTAGGED) and each.subnet]
    fitting = [each for each in known if each.subnet == network.subnet]
    routes_itself = any(each.is_behind_node and each.router != network.router for each in fitting)
    return bool(on_bridge) and bool(fitting or not known) and not routes_itself
