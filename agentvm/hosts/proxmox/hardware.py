"""A machine's devices on Proxmox: the one description that VMs are made from and checked against."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from agentvm.spec import Machine
from agentvm.spec.machine import mac_of
from agentvm.spec.slots import first_slots

DISK = "scsi0"
SEED = "scsi1"  # Several cloud images miss an IDE drive at their first boot.
CONTROLLER = "virtio-scsi-single"
CPU = "host"
NO_NESTING = "-nested-virt"  # Or root in a guest reaches the node's VMX or SVM code.
OS = "l26"
SERIAL = "socket"  # Debian's and Ubuntu's images panic without one after a resize.

# Given a CD and a boot order that lacks it in one call, Proxmox appends the CD or not, by Perl's hash order.
BOOT_ORDER = (DISK, SEED)
BOOT = f"order={';'.join(BOOT_ORDER)}"

DISK_OPTIONS = {"discard": "on", "iothread": "1", "ssd": "1"}
NIC_OPTIONS = ("virtio", "bridge", "tag", "trunks", "firewall")

# The first pve-manager that requires a qemu-server with the flag, which came in 9.0.27. An older one refuses it.
_NESTING_FLAG_SINCE = (9, 0, 17)
_MIB = {"": 2**-20, "K": 2**-10, "M": 1, "G": 2**10, "T": 2**20}


@dataclass(frozen=True)
class Nic:
    """Always virtio."""

    bridge: str
    mac: str
    vlan: int | None
    firewall: bool = True

    @property
    def settings(self) -> dict[str, str]:
        tag = {"tag": str(self.vlan)} if self.vlan else {}
        return {"virtio": self.mac, "bridge": self.bridge, "firewall": str(int(self.firewall))} | tag

    def __str__(self) -> str:
        return spelt(self.settings)


def nics(machine: Machine) -> dict[str, Nic]:
    """By their keys in a VM's configuration, in order."""
    found = {"net0": Nic(machine.bridge, machine.mac, machine.vlan)}
    for slot in first_slots(machine.slots):
        assert machine.inner_bridge
        # A VM has one set of rules for all its NICs. The gateway filters these itself, and the guest's end is filtered.
        found[f"net{slot.number}"] = Nic(machine.inner_bridge, mac_of(slot.gateway), slot.vlan, firewall=False)
    return found


def settings(machine: Machine) -> dict[str, Any]:
    """What the plugin gives a guest, less its drives, as the API spells it."""
    return {
        "name": machine.name,
        "cores": machine.cores,
        "sockets": 1,
        "cpu": f"cputype={CPU}",
        "memory": machine.memory,
        "balloon": 0,
        "onboot": False,
        "agent": "enabled=1,fstrim_cloned_disks=0,type=virtio",
        "ostype": OS,
        "scsihw": CONTROLLER,
        "serial0": SERIAL,
        "boot": f"order={DISK}",
        **{key: str(nic) for key, nic in nics(machine).items()},
    }


def cpu_flags(version: str) -> list[str]:
    """Return the flags for a node that has this version of Proxmox VE."""
    return [NO_NESTING] if tuple(map(int, re.findall(r"\d+", version))) >= _NESTING_FLAG_SINCE else []


def boot_order(config: Mapping[str, Any]) -> str:
    return BOOT if SEED in config else f"order={DISK}"


def disk_size(config: Mapping[str, Any]) -> int:
    """In MiB, or 0 where there is no disk."""
    size = properties(config.get(DISK)).get("size", "0")
    number = size.rstrip("KMGT")
    return int(float(number) * _MIB[size.removeprefix(number)])


def is_backed_up(config: Mapping[str, Any]) -> bool:
    return DISK in config and properties(config[DISK]).get("backup") != "0"


def is_on(bridge: str, config: Mapping[str, Any]) -> bool:
    """Of a VM's or a container's configuration."""
    return any(properties(value).get("bridge") == bridge for key, value in config.items() if key.startswith("net"))


def nic_faults(machine: Machine, config: Mapping[str, Any]) -> list[str]:
    wanted = nics(machine)
    faults = [f"{key} is not in the stack" for key in config if key.startswith("net") and key not in wanted]
    for key, nic in wanted.items():
        found = {"firewall": "0"} | properties(config.get(key, ""))
        if key not in config:
            faults.append(f"{key} is missing")
        elif nic.firewall and found["firewall"] != "1":
            faults.append(f"{key} has its firewall switched off")
        elif any(found.get(name) != nic.settings.get(name) for name in NIC_OPTIONS):
            faults.append(f"{key} is not `{nic}`")
    return faults


def properties(value: object, *, first: str | None = None) -> dict[str, str]:
    """The key=value parts of one of Proxmox's property strings. `first` names the part that may come without a key."""
    parts = [part if "=" in part or not first else f"{first}={part}" for part in str(value).split(",") if part]
    return dict(part.split("=", 1) for part in parts if "=" in part)


def spelt(options: Mapping[str, str]) -> str:
    """Return the property string. A drive's volume has no key in it, as Proxmox writes it."""
    return ",".join(value if key == "file" else f"{key}={value}" for key, value in options.items())
