"""A VM's arguments for the plugin. Every block is spelt out: one that is left out gets the plugin's default,
even on a clone, and its default CD-ROM is the host's own drive."""

from typing import Any

import pulumi_proxmoxve as proxmox
from pulumi import Input, Output, Resource

from agentvm.hosts.proxmox import hardware
from agentvm.hosts.proxmox.node import Node
from agentvm.spec import Machine
from agentvm.spec.values import MIB_PER_GIB

NO_SEED = "none"

# Given at a VM's birth, and after that the business of our steps or of the admin. The plugin would want a restart for
# some, and fail with no advice on others, which only root@pam may change.
LEFT_ALONE = (
    *("description", "bootOrders", "serialDevices"),
    *(f"cpu.{name}" for name in ("flags", "affinity", "architecture", "limit", "units")),
    *(f"memory.{name}" for name in ("hugepages", "keepHugepages", "shared")),
)


class CloneQueue:
    """Has the plugin make one full clone at a time.

    Side by side they time out on the storage's lock, and the plugin does not retry a task that failed. `depends_on`
    would go into the state, where it would tie each guest to the one before it.
    """

    def __init__(self) -> None:
        self._last: Resource | None = None

    def in_turn(self, value: str) -> Output[str]:
        """Return an input that is known only once the VM that was added last has been made."""
        last = self._last

        async def wait() -> str:
            if last:
                await last.urn.future()
            return value

        return Output.from_input(wait())

    def add(self, vm: Resource) -> None:
        self._last = vm


def arguments(node: Node, machine: Machine, *, seed: Input[str], **disk: Any) -> dict[str, Any]:
    assert machine.id
    return {
        "description": node.note(machine.id),
        "started": False,
        "on_boot": False,  # After a reboot the node would start it before its rules are in force.
        "reboot_after_update": False,
        "stop_on_destroy": True,
        "purge_on_destroy": False,  # A purge takes the id out of the admin's backup jobs and their `exclude` lists.
        "delete_unreferenced_disks_on_destroy": False,  # One that bears the id may be an earlier owner's.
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
            wait_for_ip=proxmox.VmLegacyAgentWaitForIpArgs(disabled=True),  # Or a hostile guest stalls each refresh.
        ),
    }


def network_devices(machine: Machine, *, is_cut: bool) -> list[proxmox.VmLegacyNetworkDeviceArgs]:
    """A link that was cut stays so. The plugin would reconnect it before the guest's rules are in force."""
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
