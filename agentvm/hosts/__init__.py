"""The hosts on which VMs run, Proxmox and local QEMU, behind one interface."""

from agentvm.engine import recovery
from agentvm.errors import InputError
from agentvm.hosts.host import Host
from agentvm.hosts.vm import BASE_SNAPSHOT, Power, Readback, Vm, is_known_off
from agentvm.project import StackFiles
from agentvm.spec import HostSpec, LocalHostSpec

__all__ = ["BASE_SNAPSHOT", "Host", "Power", "Readback", "Vm", "connect", "is_known_off"]


def connect(stack: StackFiles, spec: HostSpec, token: str | None = None) -> Host:
    """Return the host that the spec names, without contacting it."""
    recovery.require_own_name(stack)
    _require_same_kind(stack, spec)
    # Only the chosen host is imported, since the local one works on Linux alone.
    if isinstance(spec, LocalHostSpec):
        from agentvm.hosts.local import LocalHost

        return LocalHost(stack, spec)
    from agentvm.hosts.proxmox.host import ProxmoxHost

    return ProxmoxHost(stack, spec, token)


def _require_same_kind(stack: StackFiles, spec: HostSpec) -> None:
    """Raise if `host.kind` changed after the stack's machines were made: the new host would not find them."""
    if not stack.has_made_machines:
        return
    is_local = any(stack.private("vms").glob("*"))
    made_on = "local" if is_local else "proxmox"
    if (is_local or stack.roster_file.exists()) and made_on != spec.kind:
        raise InputError(
            f"host.kind: {stack.name} has machines on a {made_on} host, and its file now says {spec.kind}",
            f"set host.kind back to {made_on}, and make a second stack for the other host",
        )
