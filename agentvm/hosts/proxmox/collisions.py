"""Finds what two stacks of one cluster both claim. It reads only the project's files."""

from collections.abc import Iterator, Sequence, Set

from agentvm.errors import InputError
from agentvm.hosts.proxmox.node import declared_addresses, declared_ids
from agentvm.hosts.proxmox.trust import tls
from agentvm.hosts.proxmox.trust.destinations import Destination
from agentvm.project import StackFiles, shared_settings
from agentvm.spec import ProxmoxHostSpec, Stack

Loaded = tuple[StackFiles, Stack]


def require_none(checked: Sequence[Loaded], everything: Sequence[Loaded]) -> None:
    """Raise if one of the `checked` stacks has an id, an address or a bridge of another stack of its cluster."""
    claims = {files.name: (_cluster_marks(files, stack), dict(_claims(stack))) for files, stack in everything}
    for files, stack in checked:
        marks, own = _cluster_marks(files, stack), dict(_claims(stack))
        for other, (other_marks, theirs) in claims.items():
            if other != files.name and marks & other_marks and (both := [claim for claim in own if claim in theirs]):
                raise InputError(
                    f"{files.file.name}: {own[both[0]]}: {both[0]} is also {theirs[both[0]]} of the stack {other}",
                    "they are on one cluster, so change it in the one that is not up yet",
                )


def _cluster_marks(files: StackFiles, stack: Stack) -> Set[object]:
    """Return the facts of which two stacks need only one in common to count as being on the same cluster."""
    if not isinstance(stack.host, ProxmoxHostSpec):
        return set()
    authority = Destination.from_pin(stack.host.endpoint, tls.pinned_ca(files)).ca
    return {stack.host.endpoint, authority, shared_settings.named_by(files.file)} - {None}


def _claims(stack: Stack) -> Iterator[tuple[str, str]]:
    """Yield each thing that the stack needs for itself, with the key that sets it."""
    if not isinstance(stack.host, ProxmoxHostSpec):
        return
    network = stack.network
    yield from ((f"the id {vmid}", key) for vmid, key in declared_ids(stack).items())
    # Behind different jump hosts, the same subnet is a different network.
    behind = f" behind {network.jump}" if network.jump else ""
    yield from ((f"the address {address}{behind}", key) for address, key in declared_addresses(stack).items())
    if network.isolated:
        yield f"the bridge {network.inner_bridge} on {stack.host.node}", "network.gateway_bridge"
