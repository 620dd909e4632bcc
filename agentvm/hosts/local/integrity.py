"""Detection of truncated images, by their files' recorded sizes. A truncated disk still opens, and reads as zeros."""

import json
from pathlib import Path

from agentvm import formats, process
from agentvm.hosts.local import qemu

_SIZES = "sizes.json"
_SOUND = (0, 3)  # Of `qemu-img check`. 3 is for clusters that are merely wasted.


def write(image: Path) -> None:
    """Record the size of each file in the image's directory."""
    sizes = {path.name: path.stat().st_size for path in image.iterdir()}
    (image / _SIZES).write_text(json.dumps({"version": formats.VERSION, "sizes": sizes}))


def damaged(image: Path, disk: str = qemu.DISK) -> Path | None:
    """Return a file of the image that is missing or has changed size, or None. `disk` is the disk's file name."""
    if not (image / disk).exists():
        return image / disk
    try:
        sizes = json.loads(formats.read(image / _SIZES))["sizes"]
    except (FileNotFoundError, ValueError):  # It is older than seals.
        checked = process.run(["qemu-img", "check", "--force-share", "-f", "qcow2", image / disk], check=False)
        return None if checked.returncode in _SOUND else image / disk
    paths = {image / (disk if name == qemu.DISK else name): size for name, size in sizes.items()}
    return next((path for path, size in paths.items() if not path.exists() or path.stat().st_size != size), None)
