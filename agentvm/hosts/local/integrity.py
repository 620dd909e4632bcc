"""Detects truncated images by checking recorded file sizes. QEMU would open such a disk, and read zeros from it.

A changed byte goes unnoticed. A guest's backing image is a hard link to the cached one, so damage affects both.
"""

import json
from pathlib import Path

from agentvm import formats
from agentvm.hosts.local import qemu

SIZES = "sizes.json"


def write(image: Path) -> None:
    """Record the size of each file in the image's directory."""
    sizes = {path.name: path.stat().st_size for path in image.iterdir()}
    (image / SIZES).write_text(json.dumps({"version": formats.VERSION, "sizes": sizes}))


def damaged(image: Path, disk: str = qemu.DISK) -> Path | None:
    """Return a file of the image that is missing or damaged, or None. `disk` is the disk's file name."""
    if not (image / disk).exists():
        return image / disk
    try:
        sizes = json.loads(formats.read(image / SIZES))["sizes"]
    except (FileNotFoundError, ValueError):
        return image / SIZES
    paths = {image / (disk if name == qemu.DISK else name): size for name, size in sizes.items()}
    return next((path for path, size in paths.items() if not path.exists() or path.stat().st_size != size), None)
