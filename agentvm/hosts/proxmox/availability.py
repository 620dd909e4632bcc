"""Whether a node is up, as the cluster sees it."""

from agentvm.errors import UnreachableError
from agentvm.hosts.proxmox.api import Api


def require_online(api: Api, node: str, *, for_changes: bool) -> None:
    """Raise if the node is down. With `for_changes`, also raise if the cluster is read-only for lack of quorum."""
    members = api.get("/cluster/status")
    if any(member["type"] == "node" and member["name"] == node and not member.get("online") for member in members):
        raise UnreachableError(f"the node {node} is offline", "start it")
    if for_changes and any(member.get("quorate") == 0 for member in members):
        raise UnreachableError(f"{node} has no quorum, so it is read-only", "start the cluster's other nodes")
