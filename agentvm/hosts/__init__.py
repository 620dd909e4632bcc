"""Where guests run. `connect` is the one place that chooses."""

from agentvm.engine import renames
from agentvm.errors import InputError
from agentvm.hosts.host import Host
from agentvm.hosts.vm import BASE_SNAPSHOT, Power, Readback, Vm, is_known_off
from agentvm.project import StackFiles
from agentvm.spec import HostSpec, LocalHostSpec

__all__ = ["BASE_SNAPSHOT", "Host", "Power", "Readback", "Vm", "connect", "is_known_off"]


def connect(stack: StackFiles, spec: HostSpec, token: str | None = None) -> Host:
    """Contacts nothing yet. Each host is imported only when chosen: the local one is for Linux alone."""
    renames.require_own_name(stack)
    _require_same_kind(stack, spec)
    if isinstance(spec, LocalHostSpec):
        from agentvm.hosts.local import LocalHost

        return LocalHost(stack, spec)
    from agentvm.hosts.proxmox import ProxmoxHost

    return ProxmoxHost(stack, spec, token)


def _require_same_kind(stack: StackFiles, spec: HostSpec) -> None:
    """On another kind of host, machines that run would seem to be absent."""
    if not stack.has_made_machines:
        return
    made_on = "local" if any(stack.private("vms").glob("*")) else "proxmox" if stack.roster_file.exists() else None
    if made_on and made_on != spec.kind:
        raise InputError(
            f"host.kind: {stack.name} has machines on a {made_on} host, and its file now says {spec.kind}",
            "put the key back, and make a second stack for the other host",
        )
