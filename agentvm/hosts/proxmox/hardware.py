"""A VM's devices in Proxmox's terms: the hardware that agentvm gives a machine, and how to read a configuration."""

import re
from collections.abc import Mapping
from dataclasses import dataclass

from agentvm.hosts.proxmox.api import Entry
from agentvm.spec import Machine
from agentvm.spec.machine import mac_of
from agentvm.spec.slots import first_slots

DISK = "scsi0"
SEED = "scsi1"  # The seed ISO's drive. It is SCSI because several cloud images miss an IDE drive at first boot.
CONTROLLER = "virtio-scsi-single"
CPU = "host"
NO_NESTING = "-nested-virt"  # Turns off nested virtualisation, whose code in the node's kernel a guest could attack.
OS = "l26"
SERIAL = "socket"  # Without a serial port, Debian's and Ubuntu's images panic after a disk resize.

# Proxmox may append the seed ISO's drive to the boot order by itself. Listing it here keeps the order predictable.
BOOT_ORDER = (DISK, SEED)
BOOT = f"order={';'.join(BOOT_ORDER)}"

DISK_OPTIONS = {"discard": "on", "iothread": "1", "ssd": "1"}
NIC_OPTIONS = ("virtio", "bridge", "tag", "trunks", "firewall")
LINK_DOWN = "link_down"  # The option that disconnects a NIC.

# The first Proxmox VE version whose qemu-server package (9.0.27) accepts the NO_NESTING flag.
_NESTING_FLAG_SINCE = (9, 0, 17)
_MIB_PER_UNIT = {"": 2**-20, "K": 2**-10, "M": 1, "G": 2**10, "T": 2**20}

_DETACHED_DISK_KEY = re.compile(r"unused\d+")
# Finds the VMID in a volume's name: `local:100/disk.qcow2` on a directory storage, `lvm:vm-100-disk-0` on the others.
_VOLUME_OWNER = re.compile(r"[:/](\d+)/[^/]+$|[:/](?:vm|base)-(\d+)-[^/]+$")


@dataclass(frozen=True)
class Nic:
    bridge: str
    mac: str
    vlan: int | None
    firewall: bool = True

    @property
    def settings(self) -> dict[str, str]:
        tag = {"tag": str(self.vlan)} if self.vlan else {}
        return {"virtio": self.mac, "bridge": self.bridge, "firewall": str(int(self.firewall))} | tag

    def __str__(self) -> str:
        return format_properties(self.settings)


def nics(machine: Machine) -> dict[str, Nic]:
    """Return the NICs that the machine should have, by configuration key (net0, net1 and so on)."""
    found = {"net0": Nic(machine.bridge, machine.mac, machine.vlan)}
    for slot in first_slots(machine.slots):
        assert machine.inner_bridge
        # Proxmox has one ruleset for all of a VM's NICs, so the gateway filters its guest-facing NICs itself instead.
        found[f"net{slot.number}"] = Nic(machine.inner_bridge, mac_of(slot.gateway), slot.vlan, firewall=False)
    return found


def settings(machine: Machine) -> dict[str, object]:
    """Return, as API parameters, the settings that Pulumi's Proxmox plugin gives a guest, apart from its drives."""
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
    """Return the CPU flags that a VM gets on this version of Proxmox VE."""
    return [NO_NESTING] if tuple(map(int, re.findall(r"\d+", version))) >= _NESTING_FLAG_SINCE else []


def boot_order(config: Entry) -> str:
    return BOOT if SEED in config else f"order={DISK}"


def disk_size(config: Entry) -> int:
    """Return the size of the VM's disk in MiB, or 0 if it has none."""
    size = parse_properties(config.get(DISK)).get("size", "0")
    number = size.rstrip("KMGT")
    return int(float(number) * _MIB_PER_UNIT[size.removeprefix(number)])


def is_backed_up(config: Entry) -> bool:
    """Return whether backups include the disk. They should not, since a guest's holds whatever the user gave it."""
    return DISK in config and parse_properties(config[DISK]).get("backup") != "0"


def configured_nics(config: Entry) -> dict[str, dict[str, str]]:
    """Return the options of each NIC in a VM's or a container's configuration, by key."""
    return {key: parse_properties(value) for key, value in config.items() if is_nic_key(key)}


def is_nic_key(key: str) -> bool:
    return bool(re.fullmatch(r"net\d+", key))


def has_nic_on(bridge: str, config: Entry) -> bool:
    return any(nic.get("bridge") == bridge for nic in configured_nics(config).values())


def has_link_down(config: Entry) -> bool:
    return any(nic.get(LINK_DOWN) == "1" for nic in configured_nics(config).values())


def unfiltered_nics(machine: Machine, config: Entry) -> dict[str, str]:
    """Return the key of each NIC that the machine's firewall rules do not cover, with the reason."""
    declared, reasons = nics(machine), {}
    for key, nic in configured_nics(config).items():
        if key not in declared:
            reasons[key] = f"{key} is not in the stack"
        elif declared[key].firewall and nic.get("firewall") != "1":
            reasons[key] = f"{key} has its firewall switched off"
    return reasons


def nic_faults(machine: Machine, config: Entry) -> list[str]:
    faults = unfiltered_nics(machine, config)
    for key, nic in nics(machine).items():
        actual = {"firewall": "0"} | parse_properties(config.get(key, ""))
        if key not in config:
            faults[key] = f"{key} is missing"
        elif any(actual.get(name) != nic.settings.get(name) for name in NIC_OPTIONS):
            faults.setdefault(key, f"{key} is not `{nic}`")
    return list(faults.values())


def parse_properties(value: object, *, first: str | None = None) -> dict[str, str]:
    """Parse a property string, `a=1,b=2`. A bare value, with no `=`, is given the key `first`."""
    parts = [part if "=" in part or not first else f"{first}={part}" for part in str(value).split(",") if part]
    return dict(part.split("=", 1) for part in parts if "=" in part)


def format_properties(options: Mapping[str, str]) -> str:
    """Return the options as a property string. A drive's volume is written without its key, as Proxmox does."""
    return ",".join(value if key == "file" else f"{key}={value}" for key, value in options.items())


def is_drive_key(key: str) -> bool:
    return bool(re.fullmatch(r"(ide|sata|scsi|virtio|efidisk|tpmstate)\d+", key))


def volume_of(drive: object) -> str:
    parts = parse_properties(drive, first="file")
    return parts.get("file") or parts.get("volume", "")


def is_cd(drive: object) -> bool:
    return parse_properties(drive).get("media") == "cdrom"


def is_seed(drive: object, owner_tag: str, name: str) -> bool:
    """Return whether the drive holds the seed ISO of the machine with this name."""
    pattern = rf"[^:/]+:iso/{re.escape(owner_tag)}-{re.escape(name)}(-[0-9a-f]{{12}})?\.iso"
    return bool(re.fullmatch(pattern, volume_of(drive)))


def belongs_elsewhere(name: str, vmid: int) -> bool:
    """Return whether a volume is a path on the node or another VM's disk, and so survives the deletion of VM `vmid`."""
    owner = _VOLUME_OWNER.search(name)
    return name.startswith("/") or bool(owner and int(owner[1] or owner[2]) != vmid)


def added_disks(config: Entry) -> dict[str, str]:
    """Return the volume of each disk that agentvm did not make, attached or not, by its key."""
    return {
        key: volume_of(drive)
        for key, drive in sorted(config.items())
        if (is_drive_key(key) or _DETACHED_DISK_KEY.fullmatch(key)) and key != DISK and not is_cd(drive)
    }
