"""What must hold between a stack's values."""

from collections.abc import Hashable, Iterable
from ipaddress import IPv4Address

from agentvm.errors import InputError
from agentvm.spec.stack import Network, ProxmoxHostSpec, Stack
from agentvm.spec.values import format_size


def check(stack: Stack) -> None:
    _check_network(stack.network)
    _check_addresses(stack)
    _check_ids(stack)
    for name, guest in stack.guests.items():
        if guest.disk < stack.template.disk:
            raise InputError(
                f"guests.{name}.disk: is smaller than the template's disk, and a disk cannot shrink",
                f"write {format_size(stack.template.disk)} or more",
            )


def _check_network(network: Network) -> None:
    if network.topology == "vlan" and network.vlan is None:
        raise InputError("network.vlan: is missing", "add the VLAN's tag, such as `vlan: 99`")
    if network.topology != "vlan" and network.vlan is not None:
        raise InputError(
            f"network.vlan: has no effect under `{network.topology}`", "write `topology: vlan`, or remove it"
        )
    if not network.workstations:
        raise InputError("network.workstations: is empty", "list the addresses that you will connect from")
    if not network.dns:
        raise InputError("network.dns: is empty", "list a resolver, or leave the key out")


def _check_addresses(stack: Stack) -> None:
    network = stack.network
    machines = [
        ("network.router", network.router),
        ("template.address", stack.template.address),
        *((f"guests.{name}.address", guest.address) for name, guest in stack.guests.items()),
    ]
    for key, address in machines:
        if not network.subnet[0] < address < network.subnet[-1]:
            raise InputError(
                f"{key}: {address} is not an address in the subnet {network.subnet}",
                f"write one from {network.subnet[1]} to {network.subnet[-2]}, or correct network.subnet",
            )
    # These may coincide with each other: a router is often the resolver too.
    taken: dict[IPv4Address, str] = dict.fromkeys(network.dns, "network.dns")
    taken |= {entry[0]: "network.workstations" for entry in network.workstations if entry.num_addresses == 1}
    if isinstance(stack.host, ProxmoxHostSpec) and stack.host.address:
        taken[stack.host.address] = "host.endpoint"
    taken[network.router] = "network.router"
    _check_distinct([*((key, address) for address, key in taken.items()), *machines[1:]], "address")


def _check_ids(stack: Stack) -> None:
    ids = [("template.id", stack.template.id), ("the builder (template.id + 1)", stack.template.builder_id)]
    for name, guest in stack.guests.items():
        if guest.id is not None:
            ids.append((f"guests.{name}.id", guest.id))
        elif isinstance(stack.host, ProxmoxHostSpec):
            raise InputError(f"guests.{name}.id: is missing", "add a VM id that is free on the cluster")
    _check_distinct(ids, "id")


def _check_distinct(claims: Iterable[tuple[str, Hashable]], what: str) -> None:
    holders: dict[Hashable, str] = {}
    for key, value in claims:
        if holders.setdefault(value, key) != key:
            raise InputError(f"{key}: {value} is already used by {holders[value]}", f"give it an {what} of its own")
