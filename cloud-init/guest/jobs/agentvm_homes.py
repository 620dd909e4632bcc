"""Keeps a home directory, with a user id of its own, for each run's checkout.

/var/lib/agentvm-homes/NAME/ holds `home`, which only that user can reach, and root's notes about it.
"""

import fcntl
import grp
import os
import pwd
import re
import subprocess
from pathlib import Path

import agentvm_handover
from agentvm_account import Account
from agentvm_sandbox import Sandbox

TESTING = ".testing"  # The home in which a run's result is tested.

_NAME = re.compile(r"\w[\w.-]{0,99}", re.ASCII)
_IDS = range(10_000, 24_000)  # An id over 65535 would fail in a container, as in `docker run --user $UID`.


class Homes:
    def __init__(self, root: Path, dev: pwd.struct_passwd) -> None:
        self._root, self._dev = root, dev
        self._directory = root / "var/lib/agentvm-homes"

    def note(self, name: str, note: str) -> Path:
        """Return the path of one of root's files about a home."""
        if name != TESTING and not _NAME.fullmatch(name):
            raise ValueError(f"{name!r} cannot name a home")
        return self._directory / name / note

    def visit(self, name: str, *, is_online: bool = False) -> Sandbox:
        """Return a sandbox for a short command. Even git needs one, as a checkout's settings can start programs."""
        return Sandbox(self._dev, self.note(name, "home"), scratch=None, is_online=is_online)

    def occupy(self, name: str) -> Sandbox:
        """Return the sandbox for a job. There is only one at a time."""
        return Sandbox(self._dev, self.note(name, "home"), scratch=self._directory / ".scratch", is_online=True)

    def create(self, name: str) -> None:
        """Make a home that has the guest's tools and dotfiles, and an empty ~/work."""
        self._make_empty(name)
        try:
            with self.visit(name) as box:
                agentvm_handover.furnish(self._root, Account(self._dev), box)
        except BaseException:
            self.remove(name)
            raise

    def adopt(self, name: str) -> None:
        """Make a home from a checkout and its conversation that release 0.1.0 left in dev's own. Those stay there."""
        dev, slug = Account(self._dev), re.sub("[^A-Za-z0-9]", "-", f"{self._dev.pw_dir}/work/{name}")
        if not (dev.home / "work" / name).exists():
            raise OSError(f"~/work/{name} is no longer there")
        self.create(name)
        paths = [path for path in (f"work/{name}", f".claude/projects/{slug}") if (dev.home / path).exists()]
        try:
            with self.visit(name) as box:
                agentvm_handover.copy(dev, box, paths)
        except BaseException:
            self.remove(name)
            raise
        self.note(name, "used").touch()

    def keep_untouched(self, name: str, box: Sandbox) -> None:
        """Keep a copy of the home as it is before any agent has run, for `create_for_testing`."""
        with (draft := self.note(name, "untouched.new")).open("wb") as archive:
            # Status 1 means that a file changed meanwhile, as a server that the set-up started can make it.
            box.run("sh", "-c", "tar --create --ignore-failed-read . || [ $? = 1 ]", stdout=archive)
        draft.rename(self.note(name, "untouched.tar"))

    def create_for_testing(self, name: str) -> None:
        self.remove(TESTING)
        self._make_empty(TESTING)
        with self.visit(TESTING) as box, self.note(name, "untouched.tar").open("rb") as archive:
            box.run("tar", "--extract", stdin=archive)

    def remove(self, name: str) -> None:
        if not (directory := self.note(name, "")).exists():
            return
        # It is renamed first, so that half a home is never taken for a whole one.
        directory.rename(self._directory / f".removed-{os.urandom(4).hex()}")
        subprocess.run(["rm", "-rf", "--one-file-system", *self._directory.glob(".removed-*")])

    def _make_empty(self, name: str) -> None:
        self._directory.mkdir(parents=True, exist_ok=True)
        self._directory.chmod(0o711)
        uid, home = self._new_id(), self.note(name, "home")
        home.parent.mkdir()
        os.chown(home.parent, -1, uid)
        home.parent.chmod(0o710)
        home.mkdir(0o700)
        os.chown(home, uid, uid)

    def _new_id(self) -> int:
        """Return the user id that has been free for longest. The kernel keeps some state, such as keys, by id."""
        with (self._directory / ".ids").open("ab") as counter:  # It grows by a byte for each id.
            fcntl.flock(counter, fcntl.LOCK_EX)
            taken = {home.lstat().st_uid for home in self._directory.glob("*/home")}
            taken |= {user.pw_uid for user in pwd.getpwall()} | {group.gr_gid for group in grp.getgrall()}
            for _ in _IDS:
                counter.write(b".")
                counter.flush()
                if (uid := _IDS[counter.tell() % len(_IDS)]) not in taken:
                    return uid
        raise OSError("there are too many runs' homes")
