"""The node's bridges. A stack's own have its owner tag as their comment."""

from typing import Any

from agentvm.errors import InputError
from agentvm.hosts.proxmox.node import Node


class Bridges:
    def __init__(self, node: Node) -> None:
        self._node = node
        self._path = f"{node.path}/network"

    def own(self) -> list[str]:
        return [link["iface"] for link in self._links() if self._is_own(link)]

    def claim(self, name: str) -> bool:
        """Whether the stack has this bridge. Anybody else's is refused."""
        link = next((link for link in self._links() if link["iface"] == name), None)
        if link and not self._is_own(link):
            raise InputError(
                f"{self._node.spec.node} already has an interface {name}, which this stack did not make",
                "choose another name: removing that one later could cut the host off",
            )
        return bool(link)

    def refuse_pending_edits(self) -> None:
        """A reload applies every pending edit, whoever made it."""
        if self._node.api.envelope(self._path).get("changes"):
            raise InputError(
                f"{self._node.spec.node} has pending network changes, which a change of our bridge would apply",
                "apply or revert them under System > Network",
            )

    def remove(self, name: str) -> None:
        live = any(link["iface"] == name and link.get("active") for link in self._links())
        if live:
            self.refuse_pending_edits()
        self._node.api.delete(f"{self._path}/{name}")
        if live:
            self._node.api.put(self._path)

    def _links(self) -> list[dict[str, Any]]:
        links: list[dict[str, Any]] = self._node.api.get(self._path)
        return links

    def _is_own(self, link: dict[str, Any]) -> bool:
        return str(link.get("comments", "")).strip() == self._node.tag
