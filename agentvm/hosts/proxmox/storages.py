"""What a Proxmox storage can hold, and how it takes snapshots."""

import re
from typing import Any

from agentvm.hosts.proxmox.api import Api, Entry

_NATIVE_SNAPSHOT_TYPES = ("lvmthin", "zfspool", "zfs", "rbd", "btrfs")
_FILE_BASED_TYPES = ("dir", "nfs", "cifs")
_VOLUME_CHAIN = "snapshot-as-volume-chain"


def settings(api: Api) -> dict[str, dict[str, Any]]:
    """Return each storage's settings, by name. They come from /storage, since a node's own listing lacks them."""
    return {entry["storage"]: entry for entry in api.get("/storage")}


def content_of(storage: Entry) -> list[str]:
    return re.findall(r"[^,\s]+", storage.get("content", ""))


def needs_qcow2(storage: Entry) -> bool:
    """Return whether the storage can snapshot a disk only if the disk is qcow2."""
    return storage.get("type") in _FILE_BASED_TYPES or bool(storage.get(_VOLUME_CHAIN))


def can_snapshot(storage: Entry) -> bool:
    return has_native_snapshots(storage) or needs_qcow2(storage)


def has_native_snapshots(storage: Entry) -> bool:
    return storage.get("type") in _NATIVE_SNAPSHOT_TYPES


def disk_format(storage: Entry) -> str:
    return "qcow2" if needs_qcow2(storage) else "raw"


def reverts_only_to_newest(storage: Entry) -> bool:
    """Return whether a rollback on this storage requires deleting all later snapshots first."""
    return storage.get("type") in ("zfspool", "zfs") or bool(storage.get(_VOLUME_CHAIN))
