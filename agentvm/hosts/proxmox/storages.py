"""What a Proxmox storage can hold, and how it takes snapshots."""

import re
from typing import Any

from agentvm.errors import AgentvmError
from agentvm.hosts.proxmox.api import Api, Entry

_NATIVE_SNAPSHOT_TYPES = ("lvmthin", "zfspool", "zfs", "rbd", "btrfs")
_FILE_BASED_TYPES = ("dir", "nfs", "cifs")
_VOLUME_CHAIN = "snapshot-as-volume-chain"
# On these a linked clone is a snapshot in its own right, which outlives the disk that it was made from.
_INDEPENDENT_CLONE_TYPES = ("lvmthin", "btrfs")


def settings(api: Api) -> dict[str, dict[str, Any]]:
    """Return each storage's settings, by name. They come from /storage, since a node's own listing lacks them."""
    return {entry["storage"]: entry for entry in api.get("/storage")}


def stored_bytes(api: Api, node_path: str, volume: str) -> int | None:
    """Return the space that a volume takes with its snapshots, or None unless they are all in one file.

    On other storages, the API's `used` is missing or leaves the snapshots out.
    """
    name = volume.partition(":")[0]
    try:
        storage = settings(api).get(name, {})
        if storage.get("type") not in _FILE_BASED_TYPES or storage.get(_VOLUME_CHAIN):
            return None
        listed = api.get(f"{node_path}/storage/{name}/content", content="images")
    except AgentvmError:
        return None
    used = next((entry.get("used") for entry in listed if entry["volid"] == volume), None)
    return used if isinstance(used, int) else None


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


def has_linked_clones(storage: Entry) -> bool:
    """Return whether a template's disk can be cloned without copying it. Thick LVM cannot, nor an unknown storage."""
    return has_native_snapshots(storage) or storage.get("type") in _FILE_BASED_TYPES


def clones_need_template(storage: Entry) -> bool:
    """Return whether Proxmox refuses to delete a template on this storage while it has a linked clone."""
    return has_linked_clones(storage) and storage["type"] not in _INDEPENDENT_CLONE_TYPES


def reverts_only_to_newest(storage: Entry) -> bool:
    """Return whether a rollback on this storage requires deleting all later snapshots first."""
    return storage.get("type") in ("zfspool", "zfs") or bool(storage.get(_VOLUME_CHAIN))
