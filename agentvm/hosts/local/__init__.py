"""QEMU on a Linux workstation, in a user and network namespace of the stack's own."""

from agentvm.hosts.local.host import LocalHost

__all__ = ["LocalHost"]
