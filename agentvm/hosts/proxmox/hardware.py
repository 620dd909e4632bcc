"""A machine's devices on Proxmox: the one description that VMs are made from and checked against."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from agentvm.spec import Machine

DISK = "scsi0"
SEED = "scsi1"  # Several cloud images miss an IDE drive at their first boot.
CONTROLLER = "virtio-scsi-single"
CPU = "host"
OS = "l26"
SERIAL = "socket"  # Debian's and Ubuntu's images panic without one after a resize.


@dataclass(frozen=True)
class Nic:
    """Always virtio, and always behind the firewall."""

    bridge: str
    mac: str
    vlan: int | None

    @property
    def settings(self) -> dict[str, str]:
        tag = {"tag": str(self.vlan)} if self.vlan else {}
        return {"virtio": self.mac, "bridge": self.bridge, "firewall": "1"} | tag

    def __str__(self) -> str:
        return ",".join(f"{key}={value}" for key, value in self.settings.items())


def nics(machine: Machine) -> dict[str, Nic]:
    """By their keys in a VM's configuration, in order."""
    return {"net0": Nic(machine.bridge, machine.mac, machine.vlan)}


def nic_faults(machine: Machine, config: Mapping[str, Any]) -> list[str]:
    wanted = nics(machine)
    faults = [f"{key} is not in the stack" for key in config if key.startswith("net") and key not in wanted]
    for key, nic in wanted.items():
        found = properties(config.get(key, ""))
        if found.get("firewall") != "1":
            faults.append(f"{key} has its firewall switched off")
        elif any(found.get(name) != nic.settings.get(name) for name in ("virtio", "bridge", "tag", "trunks")):
            faults.append(f"{key} is not `{nic}`")
    return faults


def properties(value: object) -> dict[str, str]:
    """The key=value parts of one of Proxmox's property strings."""
    return dict(part.split("=", 1) for part in str(value).split(",") if "=" in part)
