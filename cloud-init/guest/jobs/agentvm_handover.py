"""Gives a job copies of the few things of dev's that it needs: tools, dotfiles and a deploy key."""

import contextlib
import os
import subprocess
from collections.abc import Iterator, Sequence
from pathlib import Path

from agentvm_account import Account, memory_file, time_limit
from agentvm_agents import is_private

_SET_UP, _COPIED = ".local/state/agentvm/set-up", ".local/state/agentvm/copied"
_KEYS = ".ssh/agentvm"
_NEVER = ("work/", f"{_KEYS}/", ".local/share/docker/", _SET_UP, _COPIED)
_LIST_HOME = rf"find . ! -type d -printf '%s %C@ %P\0' >{_SET_UP}"


def furnish(root: Path, dev: Account, job: Account) -> None:
    """Give a new home what the template and the guest's `setup` installed for dev, and the `home` files."""
    if not (dotfiles := root / "etc/agentvm/home").exists():
        raise OSError("the guest is as an older agentvm left it")
    listings = dev.home / _SET_UP, root / "etc/agentvm/template-home"
    with dev.as_effective_user():
        installed = [path for listing in listings for path in _unchanged(dev.home, listing)]
    if installed := [path for path in installed if not (path.startswith(_NEVER) or is_private(path))]:
        copy(dev, job, [*dict.fromkeys(installed), _COPIED])
    program, copies = (dotfiles / "settle.py").read_text(), (dotfiles / "copies.json").read_bytes()
    job.run("python3", "-I", "-S", "-c", program, content=copies)
    job.run("sh", "-c", _LIST_HOME)  # The search for unfetched work passes over these while they are unchanged.


def copy(source: Account, target: Account, paths: Sequence[str]) -> None:
    """Copy files from one user's home to another's. Each end has only its own user's rights."""
    pack = ["tar", "--create", "--ignore-failed-read", "--null", "--files-from=-"]
    with (
        time_limit(),
        memory_file(b"".join(os.fsencode(path) + b"\0" for path in paths)) as names,
        source.popen(pack, stdin=names, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as packing,
    ):
        target.run("tar", "--extract", stdin=packing.stdout)
    if packing.returncode not in (0, 1):
        raise OSError(f"tar could not read {paths[0]}")


def give_keys(dev: Account, job: Account, aliases: Sequence[str]) -> None:
    if os.path.lexists(job.home / _KEYS):
        job.run("rm", "-rf", _KEYS)
    for alias in aliases:
        job.write(f"{_KEYS}/{alias}", dev.read(f"{_KEYS}/{alias}"))


def lend(dev: Account, job: Account, paths: Sequence[str]) -> None:
    for path in paths:
        if content := dev.read(path):
            job.write(path, content)


def _unchanged(home: Path, listing: Path) -> Iterator[str]:
    """Yield the files of a listing of sizes, ctimes and paths that nobody has changed since."""
    for entry in os.fsdecode(listing.read_bytes()).split("\0")[:-1] if listing.is_file() else ():
        with contextlib.suppress(OSError, ValueError):
            size, changed, path = entry.split(" ", 2)
            state = (home / path).lstat()
            if (size, changed) == (str(state.st_size), "{}.{:09}0".format(*divmod(state.st_ctime_ns, 10**9))):
                yield path
