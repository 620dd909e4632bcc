"""The image that a bake starts from: built here with mmdebstrap, or a publisher's."""

import getpass
import hashlib
import json
import os
import platform
import shutil
from pathlib import Path

from agentvm import data, process, progress
from agentvm.errors import InputError
from agentvm.hosts.local import disk, qemu
from agentvm.hosts.local.netns import unshare
from agentvm.project import web
from agentvm.spec import Recipe

BUILDABLE = "debian-13"

_SCRIPT = data.CLOUD_INIT / "base" / "build.sh"
_TEMPLATE = data.CLOUD_INIT / "template"
KEYRING = Path("/usr/share/keyrings/debian-archive-keyring.gpg")


def build_obstacle() -> str | None:
    if platform.machine() != "x86_64":
        return "this is not an x86-64 machine"
    for program in ("mmdebstrap", "mke2fs"):
        if not shutil.which(program, path=process.search_path()):
            return f"{program} is not installed"
    if not KEYRING.exists():
        return "debian-archive-keyring is not installed"
    if os.getuid() and process.run([*_as_root(), "true"], check=False).returncode:
        return f"{getpass.getuser()} cannot use a range of subordinate ids"
    return None


def name_of(recipe: Recipe) -> str:
    """Differs only where the base image would. A new `setup` script, for one, needs no new base."""
    if recipe.stock:
        return hashlib.sha256(recipe.stock.checksum.encode()).hexdigest()[:16]
    used = [*_SCRIPT.parent.iterdir(), *(_TEMPLATE / "packages").iterdir(), _TEMPLATE / "masked-units"]
    used += (_TEMPLATE / "root" / "etc" / "cloud" / "cloud.cfg.d").iterdir()
    inputs = [recipe.model_dump_json(include={"disk", "packages", "claude", "node", "patched"}, exclude_none=True)]
    inputs += [path.read_text() for path in sorted(used)]
    return hashlib.sha256(repr(inputs).encode()).hexdigest()[:16]


def make(recipe: Recipe, image: Path, work: Path, log: Path) -> None:
    """`work` is scratch space, which an interrupted run may have left full."""
    _clear(work, recipe)
    work.mkdir()
    try:
        if recipe.stock:
            progress.say(f"downloading {recipe.stock.url}")
            web.save(recipe.stock, work / "disk")
        else:
            _build(recipe, work, log)
            for name in (qemu.KERNEL, qemu.INITRD):
                shutil.copyfile(work / name, image / name)
        disk.convert(work / "disk", _format_of(work / "disk"), image / qemu.DISK)
    finally:
        _clear(work, recipe)


def _build(recipe: Recipe, work: Path, log: Path) -> None:
    """The workstation fetches all that the bake would, so a builder with no uplink has nothing to fetch."""
    progress.say(f"downloading Claude Code {recipe.claude_version}")
    web.save(recipe.claude, work / "claude.tgz")
    if recipe.node:
        progress.say(f"downloading {recipe.node.url}")
        web.save(recipe.node, work / "node.tgz")
    progress.say(f"building Debian, which takes a few minutes; the log is {log}")
    # In a namespace of processes, so that all of the build ends with us, and its mounts with it.
    contained = ["setpriv", "--pdeathsig=KILL", "unshare", "--pid", "--kill-child", "--mount-proc"]
    process.run([*_as_root(), *contained, "bash", _SCRIPT, f"{recipe.disk}M", *recipe.packages], cwd=work, log=log)


def _clear(work: Path, recipe: Recipe) -> None:
    # A build's files belong to ids that only its root can remove.
    process.run([*([] if recipe.stock else _as_root()), "rm", "-rf", "--one-file-system", work])


def _as_root() -> list[str]:
    return unshare("--map-auto") if os.getuid() else []


def _format_of(image: Path) -> str:
    info = json.loads(process.run(["qemu-img", "info", "--output=json", image]).stdout)
    # Converting such an image would copy the workstation's file that it names into the guest.
    outside = "backing-filename" in info or "data-file" in info.get("format-specific", {}).get("data", {})
    if outside or info["format"] not in ("qcow2", "raw"):
        raise InputError("template.image: is not a self-contained qcow2 or raw disk", "use a cloud image")
    return str(info["format"])
