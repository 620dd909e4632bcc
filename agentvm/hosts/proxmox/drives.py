"""The drives in a VM's configuration, and which of them somebody else put there."""

import re
from collections.abc import Mapping
from typing import Any

from agentvm.hosts.proxmox import hardware

_ATTACHED = re.compile(r"(ide|sata|scsi|virtio|efidisk|tpmstate)\d+")
_UNUSED = re.compile(r"unused\d+")
# A directory storage keeps a VM's disks under its id, and the others put the id in the name.
_OWNER = re.compile(r"[:/](\d+)/[^/]+$|[:/](?:vm|base)-(\d+)-[^/]+$")


def is_attached(key: str) -> bool:
    return bool(_ATTACHED.fullmatch(key))


def volume(drive: object) -> str:
    parts = hardware.properties(drive, first="file")
    return parts.get("file") or parts.get("volume", "")


def is_cd(drive: object) -> bool:
    return hardware.properties(drive).get("media") == "cdrom"


def is_seed(drive: object, owner_tag: str, name: str) -> bool:
    """Say whether the drive holds the ISO that was written for the machine of this name."""
    pattern = rf"[^:/]+:iso/{re.escape(owner_tag)}-{re.escape(name)}(-[0-9a-f]{{12}})?\.iso"
    return bool(re.fullmatch(pattern, volume(drive)))


def belongs_elsewhere(name: str, vmid: int) -> bool:
    """Say whether a volume is known to be the node's or another VM's. Proxmox deletes no such volume with this VM."""
    owner = _OWNER.search(name)
    return name.startswith("/") or bool(owner and int(owner[1] or owner[2]) != vmid)


def added(config: Mapping[str, Any]) -> dict[str, str]:
    """Return the volume of each disk that agentvm did not make, attached or not, by its key."""
    return {
        key: volume(drive)
        for key, drive in sorted(config.items())
        if (is_attached(key) or _UNUSED.fullmatch(key)) and key != hardware.DISK and not is_cd(drive)
    }
