"""A VM's arguments for the plugin. Every block is spelt out: one that is left out gets the plugin's default,
even on a clone, and its default CD-ROM is the host's own drive."""

from typing import Any

import pulumi_proxmoxve as proxmox
from pulumi import Input

from agentvm.hosts.proxmox import hardware
from agentvm.spec import Machine
from agentvm.spec.values import MIB_PER_GIB

NO_SEED = "none"


def arguments(machine: Machine, *, seed: Input[str], datastore: str, **disk: Any) -> dict[str, Any]:
    return {
        "started": False,
        "on_boot": False,  # After a reboot the node would start it before its rules are in force.
        "reboot_after_update": False,
        "stop_on_destroy": True,
        "delete_unreferenced_disks_on_destroy": False,  # One that bears the id may be an earlier owner's.
        "operating_system": proxmox.VmLegacyOperatingSystemArgs(type=hardware.OS),
        "cpu": proxmox.VmLegacyCpuArgs(type=hardware.CPU, cores=machine.cores),
        "memory": proxmox.VmLegacyMemoryArgs(dedicated=machine.memory, floating=0),
        "scsi_hardware": hardware.CONTROLLER,
        "disks": [
            proxmox.VmLegacyDiskArgs(
                interface=hardware.DISK,
                datastore_id=datastore,
                size=machine.disk // MIB_PER_GIB,
                iothread=True,
                discard="on",
                ssd=True,
                **disk,
            )
        ],
        "cdrom": proxmox.VmLegacyCdromArgs(interface=hardware.SEED, file_id=seed),
        "boot_orders": [hardware.DISK],
        "serial_devices": [proxmox.VmLegacySerialDeviceArgs(device=hardware.SERIAL)],
        "agent": proxmox.VmLegacyAgentArgs(
            enabled=True,
            wait_for_ip=proxmox.VmLegacyAgentWaitForIpArgs(disabled=True),  # Or a hostile guest stalls each refresh.
        ),
    }


def network_devices(machine: Machine) -> list[proxmox.VmLegacyNetworkDeviceArgs]:
    return [
        proxmox.VmLegacyNetworkDeviceArgs(
            model="virtio", bridge=nic.bridge, mac_address=nic.mac, vlan_id=nic.vlan, firewall=nic.firewall
        )
        for nic in hardware.nics(machine).values()
    ]
