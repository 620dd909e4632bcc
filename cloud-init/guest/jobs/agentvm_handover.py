"""Gives a job copies of the few things of dev's that it needs: tools, dotfiles, a deploy key and the sign-in."""

import contextlib
import json
import os
import subprocess
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

from agentvm_account import Account, memory_file, time_limit

_SET_UP, _COPIED = ".local/state/agentvm/set-up", ".local/state/agentvm/copied"
_KEYS, _CREDENTIALS, _ACCOUNT = ".ssh/agentvm", ".claude/.credentials.json", ".claude.json"
_SERVED_SETTINGS = (".claude/remote-settings.json", ".claude/policy-limits.json")
_NEVER = ("work/", f"{_KEYS}/", _CREDENTIALS, _ACCOUNT, ".claude/projects/", ".local/share/docker/", _SET_UP, _COPIED)
_RENEWAL_SECONDS = 240  # Claude Code renews a sign-in that has under five minutes left.
_LIST_HOME = rf"find . ! -type d -printf '%s %C@ %P\0' >{_SET_UP}"


def furnish(root: Path, dev: Account, job: Account) -> None:
    """Give a new home what the template and the guest's `setup` installed for dev, and the `home` files."""
    if not (dotfiles := root / "etc/agentvm/home").exists():
        raise OSError("the guest is as an older agentvm left it")
    listings = dev.home / _SET_UP, root / "etc/agentvm/template-home"
    with dev.as_effective_user():
        installed = [path for listing in listings for path in _unchanged(dev.home, listing)]
    if installed := [path for path in installed if not path.startswith(_NEVER)]:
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


def give_served_settings(dev: Account, job: Account) -> None:
    """The workstation chose the job's options by the organisation's settings that dev has."""
    for name in _SERVED_SETTINGS:
        if content := dev.read(name):
            job.write(name, content)


class SignIn:
    """Lends a job dev's sign-in, without the token that renews it.

    That token works once. If a job used it, dev and every later job would be signed out. So dev renews the sign-in.
    """

    def __init__(self, dev: Account, job: Account, renew: Callable[[], object]) -> None:
        self._dev, self._job, self._renew = dev, job, renew
        self._lent: dict[str, Any] = {}
        self._next_look = 0.0

    def lend(self) -> None:
        account = _parse(self._dev.read(_ACCOUNT))
        if fields := {name: account[name] for name in ("oauthAccount", "primaryApiKey") if account.get(name)}:
            self._job.write(_ACCOUNT, json.dumps(_parse(self._job.read(_ACCOUNT)) | fields).encode())
        self._update()

    def keep_fresh(self) -> None:
        if self._lent and time.monotonic() > self._next_look:
            with contextlib.suppress(OSError):  # The job can make its own copy unwritable.
                self._update()

    def _update(self) -> None:
        self._next_look = time.monotonic() + _RENEWAL_SECONDS / 4
        expiry = (tokens := self._tokens()).get("expiresAt")
        if isinstance(expiry, int | float) and expiry / 1000 < time.time() + _RENEWAL_SECONDS:
            self._renew()
            tokens = self._tokens()
        if tokens and tokens != self._lent:
            self._job.write(_CREDENTIALS, json.dumps({"claudeAiOauth": tokens | {"refreshToken": None}}).encode())
            self._lent = tokens

    def _tokens(self) -> dict[str, Any]:
        tokens = _parse(self._dev.read(_CREDENTIALS)).get("claudeAiOauth")
        return tokens if isinstance(tokens, dict) else {}


def _unchanged(home: Path, listing: Path) -> Iterator[str]:
    """Yield the files of a listing of sizes, ctimes and paths that nobody has changed since."""
    for entry in os.fsdecode(listing.read_bytes()).split("\0")[:-1] if listing.is_file() else ():
        with contextlib.suppress(OSError, ValueError):
            size, changed, path = entry.split(" ", 2)
            state = (home / path).lstat()
            if (size, changed) == (str(state.st_size), "{}.{:09}0".format(*divmod(state.st_ctime_ns, 10**9))):
                yield path


def _parse(content: bytes) -> dict[str, Any]:
    with contextlib.suppress(ValueError, RecursionError):
        if isinstance(value := json.loads(content), dict):
            return value
    return {}
