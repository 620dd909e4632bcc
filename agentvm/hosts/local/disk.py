"""Operations on a qcow2 disk, through qemu-img. Only `snapshots` is safe while QEMU has the disk open."""

import json
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from agentvm import process


def create(disk: Path, backing: str) -> None:
    """Create an empty disk as an overlay on `backing`, which is a file in the same directory."""
    process.run(["qemu-img", "create", "-f", "qcow2", "-F", "qcow2", "-b", backing, disk])


def convert(source: Path, source_format: str, disk: Path) -> None:
    """Copy an image to a qcow2 disk that has no backing file."""
    process.run(["qemu-img", "convert", "-f", source_format, "-O", "qcow2", source, disk])


def grow(disk: Path, mebibytes: int) -> None:
    if _info(disk)["virtual-size"] < mebibytes << 20:
        process.run(["qemu-img", "resize", "-f", "qcow2", disk, f"{mebibytes}M"])


def snapshots(disk: Path) -> dict[str, datetime]:
    return {each["name"]: datetime.fromtimestamp(each["date-sec"], UTC) for each in _info(disk).get("snapshots", [])}


def snapshot(disk: Path, name: str) -> None:
    _edit_snapshots(disk, "-c", name)


def delete_snapshot(disk: Path, name: str) -> None:
    _edit_snapshots(disk, "-d", name)


def revert(disk: Path, name: str) -> None:
    _edit_snapshots(disk, "-a", name)


def _edit_snapshots(disk: Path, option: str, name: str) -> None:
    # In its own session, qemu-img finishes even if the terminal closes. Killing it midway could corrupt the disk.
    process.run(["qemu-img", "snapshot", option, name, disk], own_session=True)


def _info(disk: Path) -> Any:
    return json.loads(process.run(["qemu-img", "info", "--force-share", "--output=json", "-f", "qcow2", disk]).stdout)
