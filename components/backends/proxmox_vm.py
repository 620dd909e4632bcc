"""The arguments for the VM resource of Pulumi's Proxmox plugin.

Every group of settings is given, since the plugin applies its own default to a missing one, even on a clone. For
example, its default CD-ROM is the host's physical drive.
"""

from typing import Any

import pulumi_proxmoxve as proxmox
from pulumi import Input, Output, Resource

from agentvm.hosts.proxmox import hardware
from agentvm.hosts.proxmox.node import Node
from agentvm.spec import Machine
from agentvm.spec.values import MIB_PER_GIB

NO_SEED = "none"

# Pulumi sets these only when it creates a VM; later, agentvm or the admin manages them. If Pulumi's Proxmox plugin
# changed them, it would restart the VM, or fail with an unclear error on those that only root@pam may set.
IGNORED_AFTER_CREATION = (
    *("description", "bootOrders", "serialDevices"),
    *(f"cpu.{name}" for name in ("flags", "affinity", "architecture", "limit", "units")),
    *(f"memory.{name}" for name in ("hugepages", "keepHugepages", "shared")),
)


class CloneQueue:
    """A queue that makes Pulumi's Proxmox plugin clone one VM at a time.

    Concurrent clones time out on the storage's lock, and the plugin does not retry. `depends_on` is not used because it
    is stored in the state, where it would tie each guest to the one before it.
    """

    def __init__(self) -> None:
        self._last: Resource | None = None

    def after_previous(self, value: str) -> Output[str]:
        """Return the value as an Output that resolves only once the resource that was added last has been created."""
        last = self._last

        async def wait() -> str:
            if last:
                await last.urn.future()
            return value

        return Output.from_input(wait())

    def add(self, cloning: Resource) -> None:
        self._last = cloning


def arguments(node: Node, machine: Machine, *, seed: Input[str], **disk: Any) -> dict[str, Any]:
    assert machine.id
    return {
        "description": node.origin_note(machine.id),
        "started": False,
        "on_boot": False,  # After a reboot, the node would start the VM before its firewall rules are in force.
        "reboot_after_update": False,
        "stop_on_destroy": True,
        "purge_on_destroy": False,  # A purge would remove the VMID from the admin's backup jobs and `exclude` lists.
        "delete_unreferenced_disks_on_destroy": False,  # Such a disk may belong to an earlier VM with this VMID.
        "operating_system": proxmox.VmLegacyOperatingSystemArgs(type=hardware.OS),
        "cpu": proxmox.VmLegacyCpuArgs(type=hardware.CPU, cores=machine.cores, flags=node.vm(machine.id).cpu_flags()),
        "memory": proxmox.VmLegacyMemoryArgs(dedicated=machine.memory, floating=0),
        "scsi_hardware": hardware.CONTROLLER,
        "disks": [
            proxmox.VmLegacyDiskArgs(
                interface=hardware.DISK,
                datastore_id=node.spec.disks,
                size=machine.disk // MIB_PER_GIB,
                iothread=True,
                discard="on",
                ssd=True,
                backup=False,
                **disk,
            )
        ],
        "cdrom": proxmox.VmLegacyCdromArgs(interface=hardware.SEED, file_id=seed),
        "boot_orders": list(hardware.BOOT_ORDER),
        "serial_devices": [proxmox.VmLegacySerialDeviceArgs(device=hardware.SERIAL)],
        "agent": proxmox.VmLegacyAgentArgs(
            enabled=True,
            wait_for_ip=proxmox.VmLegacyAgentWaitForIpArgs(disabled=True),  # A hostile guest could stall each refresh.
        ),
    }


def clone(template_id: int, copy_to: str | None) -> proxmox.VmLegacyCloneArgs:
    """Return the arguments for a full clone onto a storage, or for a linked one, which Proxmox allows no storage."""
    return proxmox.VmLegacyCloneArgs(vm_id=template_id, full=bool(copy_to), datastore_id=copy_to)


def network_devices(machine: Machine, *, is_cut: bool) -> list[proxmox.VmLegacyNetworkDeviceArgs]:
    """Return the VM's NICs. `is_cut` keeps an unplugged VM unplugged, as its firewall may not be in force yet."""
    return [
        proxmox.VmLegacyNetworkDeviceArgs(
            model="virtio",
            bridge=nic.bridge,
            mac_address=nic.mac,
            vlan_id=nic.vlan,
            firewall=nic.firewall,
            disconnected=is_cut or None,
        )
        for nic in hardware.nics(machine).values()
    ]
