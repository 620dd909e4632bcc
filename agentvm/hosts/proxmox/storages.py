"""What a storage can hold, and how it takes snapshots."""

import re
from collections.abc import Mapping
from typing import Any

from agentvm.hosts.proxmox.api import Api

Storage = Mapping[str, Any]

_NATIVE = ("lvmthin", "zfspool", "zfs", "rbd", "btrfs")
_OF_FILES = ("dir", "nfs", "cifs")
_VOLUME_CHAIN = "snapshot-as-volume-chain"


def settings(api: Api) -> dict[str, dict[str, Any]]:
    """By name. A node's own listing has each one's state, and not these."""
    return {entry["storage"]: entry for entry in api.get("/storage")}


def content_of(storage: Storage) -> list[str]:
    return re.findall(r"[^,\s]+", storage.get("content", ""))


def snapshots_natively(storage: Storage) -> bool:
    return storage.get("type") in _NATIVE


def snapshots_by_qcow2(storage: Storage) -> bool:
    """These take raw disks too, and cannot snapshot one."""
    return storage.get("type") in _OF_FILES or bool(storage.get(_VOLUME_CHAIN))


def disk_format(storage: Storage) -> str:
    return "qcow2" if snapshots_by_qcow2(storage) else "raw"


def reverts_only_to_newest(storage: Storage) -> bool:
    return storage.get("type") in ("zfspool", "zfs") or bool(storage.get(_VOLUME_CHAIN))
