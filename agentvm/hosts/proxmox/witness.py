"""The witness VM, which tests that the node applies firewall rules. It is made on demand, outside Pulumi's state.

The test uses a marker: a rule and an IP set that let the VM's second NIC send only frames that carry a certain number.
agentvm stores a new number, and if frames with that number then get through, the node has loaded the newest rules.
Proxmox loads IP sets, iptables, ip6tables and ebtables in that order, and stops at the first failure. To test all four,
the number is both a port in the rule and part of an address in the IP set from which Proxmox builds its ARP filter.
"""

import hashlib
import secrets
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace

from pydantic import BaseModel, ValidationError

from agentvm import readings
from agentvm.errors import AgentvmError, FailedError, UnreachableError
from agentvm.hosts.proxmox import hardware, removal, tags, templates
from agentvm.hosts.proxmox.access import pool
from agentvm.hosts.proxmox.connection import Connection
from agentvm.hosts.proxmox.firewall import rule_fields
from agentvm.hosts.proxmox.node import Node
from agentvm.hosts.proxmox.node_vm import NodeVm
from agentvm.hosts.proxmox.origin import FIRST_WITNESS_ID, WITNESS_NAME
from agentvm.hosts.witness import (
    CONTROL_NUMBER,
    MARKER_NUMBERS,
    SENDER_IPV6,
    Diagnosis,
    WitnessKeys,
    marked_address,
    sender_mac,
)
from agentvm.policy import Ruleset, format_network
from agentvm.policy.model import SET_PREFIX
from agentvm.spec import Machine, Stack, builder_machine

_ID_RANGE = 100_000_000

MARKER_NIC = "net1"

_MARKER_IPSET = f"ipfilter-{MARKER_NIC}"
_MARKER_COMMENT = "exception: the marker"


def witness_id(node: Node) -> int:
    """Return the witness's VMID. It is far above those that people choose, and the same on every workstation."""
    return FIRST_WITNESS_ID + int.from_bytes(hashlib.sha256(node.tag.encode()).digest()[:8]) % _ID_RANGE


class _Description(BaseModel):
    """The JSON in the witness VM's description field. It tells every computer that shares the stack how to log in."""

    about: str = "agentvm asks this VM whether the node applies its firewall. If it is deleted, another is made."
    link: str
    keys: WitnessKeys


def describe_witness(machine: Machine, keys: WitnessKeys) -> str:
    return _Description(link=_describe_link(machine), keys=keys).model_dump_json()


class ProxmoxWitness:
    def __init__(self, connection: Connection) -> None:
        self._connection = connection

    def machine(self, stack: Stack) -> Machine:
        """Return the witness VM's `Machine`. It has the image builder VM's address, so the two cannot run at once."""
        overrides = {"name": WITNESS_NAME, "id": witness_id(self._node), "cores": 1, "memory": 512}
        return builder_machine(stack).model_copy(update=overrides)

    @readings.shared()
    def keys(self, machine: Machine, stack: Stack) -> WitnessKeys | None:
        if not (vm := self._node.own_vm(machine.id)):
            return None
        try:
            description = _Description.model_validate_json(vm.config().get("description", ""))
        except ValidationError:
            return None
        source = self._clone_source(stack)
        is_outdated = source and tags.recipe_of(source.tags()) != tags.recipe_of(vm.tags())
        return None if is_outdated or description.link != _describe_link(machine) else description.keys

    @contextmanager
    def creating(self, machine: Machine, stack: Stack, seed: bytes, keys: WitnessKeys) -> Iterator[None]:
        if (builder := self._node.own_vm(stack.template.builder_id)) and tags.BUILDER in builder.tags():
            raise UnreachableError(
                "the witness cannot run during a bake, since the builder has its address",
                "wait for the bake; if it was interrupted, run `agentvm up`",
            )
        if not (source := self._clone_source(stack)):
            raise FailedError("there is no template to make the witness from", "run `agentvm up`")
        self.remove()
        vm = self._node.vm_of(machine)
        try:
            self._create(vm, machine, source, seed)
            yield
            # Eject the seed ISO, to delete it below: it holds the private SSH host key, which others could read.
            vm.configure(description=describe_witness(machine, keys), **{hardware.SEED: "none,media=cdrom"})
        except BaseException:
            with suppress(AgentvmError):  # The original error is the one to report.
                self.remove()
            raise
        self._node.delete_seed(tags.WITNESS)

    def marker(self, machine: Machine) -> int | None:
        # This is polled, so it does not ask whose VM that is. A number counts only if our VM sees it take effect.
        return stored_marker(self._node.vm_of(machine))

    @readings.shared()
    def mark(self, machine: Machine, rules: Ruleset) -> None:
        """Write the VM's firewall rules, plus a marker: a test rule that allows a new UDP port number each time."""
        vm = self._node.vm_of(machine)
        firewall, last = vm.firewall, stored_marker(vm)
        # Count up: a random number might repeat an old one, and a node stuck on old rules would then pass the test.
        number = last + 1 if last and last + 1 in MARKER_NUMBERS else secrets.choice(MARKER_NUMBERS)
        if MARKER_NIC not in vm.config():
            vm.configure(**{MARKER_NIC: str(replace(hardware.nics(machine)["net0"], mac=sender_mac(machine)))})
        if not firewall.has_required_options():
            firewall.set_required_options()
        senders = [str(machine.address), str(SENDER_IPV6)]
        # Another agentvm process that sees the rule's number change uses this marker instead of writing its own.
        # So write the rule before the number's IP set entry: neither write then predates the change that it sees.
        if last and firewall.has_rules(_marker_rules(last, rules)):
            firewall.change_rule(0, dport=number)
        else:
            for name, entries in rules.ipsets.items():
                firewall.fill_ipset(name, map(format_network, entries))
            firewall.fill_ipset(_MARKER_IPSET, senders)
            firewall.delete_rules()
            firewall.prepend_rules(_marker_rules(number, rules))
        firewall.fill_ipset(_MARKER_IPSET, [*senders, str(marked_address(number))])

    def diagnose(self) -> Diagnosis:
        return self._connection.datacenter.diagnose()

    def stop(self) -> None:
        if vm := self._node.own_vm(witness_id(self._node)):
            vm.stop(graceful=True)

    def remove(self) -> None:
        if vm := self._node.own_vm(witness_id(self._node)):
            removal.destroy(vm)
        self._node.delete_seed(tags.WITNESS)

    @property
    def _node(self) -> Node:
        return self._connection.node

    def _clone_source(self, stack: Stack) -> NodeVm | None:
        """Return the baked image, or the template if a failed bake has removed the image."""
        if (vm := self._node.own_vm(stack.template.builder_id)) and tags.IMAGE in vm.tags():
            return vm
        return next(iter(templates.in_service(self._node)), None)

    def _create(self, vm: NodeVm, machine: Machine, source: NodeVm, seed: bytes) -> None:
        # Link only to the image, which each bake deletes after the witness. An old template would be kept for it.
        is_linked = tags.IMAGE in source.tags() and vm.api.get(f"{source.path}/feature", feature="clone")["hasFeature"]
        vm.api.post(
            f"{source.path}/clone", newid=vm.id, name=WITNESS_NAME, full=not is_linked, pool=pool.usable_name(vm.api)
        )
        vm.retag(vm.tags() - {tags.IMAGE, tags.TEMPLATE, tags.UNUSED} | {tags.WITNESS})
        vm.configure(**{hardware.SEED: self._node.upload_seed(tags.WITNESS, seed)})
        vm.configure(**hardware.settings(machine))


def _describe_link(machine: Machine) -> str:
    """Return the network settings that the witness's seed and NICs depend on, as text to compare."""
    return f"{machine.address}/{machine.subnet.prefixlen} via {machine.router} on {machine.bridge}.{machine.vlan or 0}"


def stored_marker(vm: NodeVm) -> int | None:
    """Return the port number that the VM's marker (its firewall test rule) allows, or None if it has no marker."""
    first = next(iter(vm.firewall.rules()), {})
    number = str(first.get("dport"))
    return int(number) if first.get("comment") == _MARKER_COMMENT and number.isdigit() else None


def _marker_rules(number: int, ruleset: Ruleset) -> list[dict[str, str]]:
    """Return the test rules for this marker number, followed by the ordinary rules in `ruleset`."""
    # The test rules match on an IP set, so that each one covers both IPv4 and IPv6.
    ipset, numbers = SET_PREFIX + _MARKER_IPSET, f"{CONTROL_NUMBER},{MARKER_NUMBERS[0]}:{MARKER_NUMBERS[-1]}"
    marked = {"proto": "udp", "dest": ipset, "dport": str(number), "comment": _MARKER_COMMENT}
    received = {"proto": "udp", "source": ipset, "dport": numbers, "comment": "what got past the marker"}
    return [
        {"type": "out", "action": "ACCEPT", "iface": MARKER_NIC, **marked},
        # DROP, not REJECT: the node would otherwise answer the control frame (a test packet that must be blocked).
        {"type": "out", "action": "DROP", "iface": MARKER_NIC, "comment": "all but the marker"},
        {"type": "in", "action": "ACCEPT", "iface": "net0", **received},
        *map(rule_fields, ruleset.rules),
    ]
