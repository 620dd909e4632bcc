"""Where guests run. `connect` is the one place that chooses."""

from agentvm.hosts.protocol import BASE_SNAPSHOT, Finding, Host, Images, Power, Readback
from agentvm.project import StackFiles
from agentvm.spec import HostSpec, LocalHostSpec

__all__ = ["BASE_SNAPSHOT", "Finding", "Host", "Images", "Power", "Readback", "connect"]


def connect(stack: StackFiles, spec: HostSpec, token: str | None = None) -> Host:
    """Contacts nothing yet. Each host is imported only when chosen: the local one is for Linux alone."""
    if isinstance(spec, LocalHostSpec):
        from agentvm.hosts.local import LocalHost

        return LocalHost(stack, spec)
    from agentvm.hosts.proxmox import ProxmoxHost

    return ProxmoxHost(stack, spec, token)
