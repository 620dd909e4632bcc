"""A Proxmox VE node, reached with an API token alone."""

from agentvm.hosts.proxmox.host import ProxmoxHost

__all__ = ["ProxmoxHost"]
