"""The local host: QEMU on a Linux workstation, with a user and network namespace for each stack."""

from agentvm.hosts.local.host import LocalHost

__all__ = ["LocalHost"]
