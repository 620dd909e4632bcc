"""The base image from which the template is built. It is either made here with mmdebstrap or downloaded."""

import getpass
import hashlib
import json
import os
import platform
import shutil
from pathlib import Path

from agentvm import data, process, progress
from agentvm.agents import AGENTS
from agentvm.errors import InputError
from agentvm.hosts.local import disk, qemu
from agentvm.hosts.local.netns import unshare
from agentvm.project import pins, web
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
    if os.getuid() and process.run([*_as_namespace_root(), "true"], check=False).returncode:
        return f"{getpass.getuser()} cannot use a range of subordinate ids"
    return None


def cache_name(recipe: Recipe) -> str:
    """Return the base image's name in the cache: a hash of only those parts of the recipe that affect it."""
    if recipe.stock:
        return hashlib.sha256(recipe.stock.checksum.encode()).hexdigest()[:16]
    sources = [*_SCRIPT.parent.iterdir(), *(_TEMPLATE / "packages").iterdir(), _TEMPLATE / "masked-units"]
    sources += (_TEMPLATE / "root" / "etc" / "cloud" / "cloud.cfg.d").iterdir()
    sources += _TEMPLATE.glob("unpack-*.sh")
    used = {"disk", "packages", "agents", "node", "patched", "tools"}
    inputs = [recipe.model_dump_json(include=used, exclude_none=True)]
    inputs += [path.read_text() for path in sorted(sources)]
    return hashlib.sha256(repr(inputs).encode()).hexdigest()[:16]


def make(recipe: Recipe, image: Path, work: Path, log: Path) -> None:
    """Write the recipe's base image into the directory `image`, using `work` as scratch space."""
    delete_scratch(work)  # An interrupted build may have left files there.
    work.mkdir()
    try:
        if recipe.stock:
            progress.status("template", f"downloading {recipe.stock.url}")
            web.save(recipe.stock, work / "disk")
        else:
            _build(recipe, work, log)
            for name in (qemu.KERNEL, qemu.INITRD):
                shutil.copyfile(work / name, image / name)
        disk.convert(work / "disk", _checked_format(work / "disk"), image / qemu.DISK)
    finally:
        delete_scratch(work)


def _build(recipe: Recipe, work: Path, log: Path) -> None:
    """Build a Debian image with all of the template's software, so that the builder VM needs no internet access."""
    (work / "agents").mkdir()
    for name, release in (recipe.agents or {}).items():
        progress.status("template", f"downloading {AGENTS[name].title} {release.version}")
        web.save(release, work / "agents" / f"{name}.tgz")
        (work / "agents" / f"{name}.program").write_text(release.program)
    if recipe.node:
        progress.status("template", f"downloading {recipe.node.url}")
        web.save(recipe.node, work / "node.tgz")
    (work / "tools").mkdir()
    for name, download in (recipe.tools or {}).items():
        progress.status("template", f"downloading {download.url}")
        shutil.copyfile(pins.cached(download), work / "tools" / name)
    progress.status("template", f"building Debian, which takes a few minutes; the log is {log}")
    # A pid namespace makes every process and mount of the build end when agentvm does.
    isolated = ["setpriv", "--pdeathsig=KILL", "unshare", "--pid", "--kill-child", "--mount-proc"]
    process.run(
        [*_as_namespace_root(), *isolated, "bash", _SCRIPT, f"{recipe.disk}M", *recipe.packages], cwd=work, log=log
    )


def delete_scratch(work: Path) -> None:
    command: process.Command = ["rm", "-rf", "--one-file-system", work]
    if process.run(command, check=False).returncode:
        # A build's files belong to subordinate user ids, so only the root of a user namespace can delete them.
        process.run([*_as_namespace_root(), *command])


def _as_namespace_root() -> list[str]:
    return unshare("--map-auto") if os.getuid() else []


def _checked_format(image: Path) -> str:
    info = json.loads(process.run(["qemu-img", "info", "--output=json", image]).stdout)
    # An image can name any file on this computer as its data. Converting it would copy that file into the guest.
    names_other_file = "backing-filename" in info or "data-file" in info.get("format-specific", {}).get("data", {})
    if names_other_file or info["format"] not in ("qcow2", "raw"):
        raise InputError("template.image: is not a self-contained qcow2 or raw disk", "use a cloud image")
    return str(info["format"])
