"""rclone's commands. It shows only files and directories, and gives them all the same owner and mode.

Debian's rclone 1.60 cannot run OpenSSH, so its own SSH client logs in, through a tunnel to the guest's sshd.

A change in the guest sends no event to programs that watch files, and `chmod` has no effect.
"""

import io
import json
import os
import sys
from dataclasses import dataclass
from pathlib import Path

from agentvm import files, process
from agentvm.guest.ssh.connection import DEV
from agentvm.work.mounting import hidden

FILE_SYSTEMS = ("fuse.rclone", "nfs")
NOT_FOUND_STATUS = 3
MOST_MEMORY = 2 << 30  # Bytes. rclone holds a whole listing in memory, and a guest can send one that never ends.

_CHECK_TIMEOUT = 120  # Seconds.


@dataclass(frozen=True)
class Login:
    port: int
    key: Path
    certificate: Path | None
    known_hosts: Path


@dataclass(frozen=True)
class Rclone:
    login: Login
    path: str  # In the guest, from dev's home.
    cache: Path

    def variables(self) -> dict[str, str]:
        """Return the settings that go in the environment. An older rclone ignores those that it does not know."""
        settings = {
            "config": os.devnull,
            "cache_dir": self.cache,
            "sftp_host": "127.0.0.1",
            "sftp_port": self.login.port,
            "sftp_user": DEV,
            "sftp_key_file": self.login.key,
            "sftp_pubkey_file": self.login.certificate or "",
            "sftp_known_hosts_file": self.login.known_hosts,
            "sftp_skip_links": "true",  # This leaves out devices, pipes and sockets too.
            "sftp_shell_type": "none",
            "sftp_disable_hashcheck": "true",
            "inplace": "true",  # Replacing a file would lose its mode in the guest.
            "contimeout": "30s",
            "timeout": "1m",
            "retries": 1,
            "low_level_retries": 2,
        }
        return {f"RCLONE_{name.upper()}": str(value) for name, value in settings.items()}

    def check(self) -> process.Result:
        """Log in and look the path up. The result's output says whether it is a directory."""
        own_settings = dict.fromkeys(name for name in os.environ if name.startswith("RCLONE_"))
        command, reply = [*self._limits(), "rclone", "lsjson", "--stat", self._remote], io.BytesIO()
        env = own_settings | self.variables()
        result = process.bounded(command, b"", reply, limit=1 << 16, timeout=_CHECK_TIMEOUT, env=env)
        result.stdout = reply.getvalue()
        return result

    def mount_command(self, directory: Path, *, writable: bool, everything: bool) -> list[str]:
        # Homebrew's rclone has no FUSE, and macOS can mount NFS with no driver and no root.
        verb = ["nfsmount", "--option=nosuid,nodev,noexec,soft,nolocks"] if sys.platform == "darwin" else ["mount"]
        # With no delay, the upload would race the rename by which editors save, and the edit could be lost.
        caching = ["--vfs-cache-mode=writes", "--vfs-write-back=1s", "--vfs-cache-max-age=1m"]
        return [
            *self._limits(),
            *("rclone", *verb, self._remote, str(directory)),
            *(caching if writable else ["--read-only"]),
            *hidden.filter_options(everything=everything),
            *("--file-perms=0600", "--dir-perms=0700", "--dir-cache-time=2s", "--poll-interval=0"),
            "--vfs-case-insensitive=false",
            "--log-level=CRITICAL",  # Lesser errors quote the guest, which could fill the disk with them.
        ]

    def _limits(self) -> list[str]:
        """Return a prefix that bounds rclone's memory and the size of a file in its cache. macOS has no prlimit."""
        largest_file = files.guest_write_limit(self.cache.parent)
        return [] if sys.platform == "darwin" else ["prlimit", f"--data={MOST_MEMORY}", f"--fsize={largest_file}"]

    @property
    def _remote(self) -> str:
        return f":sftp:{self.path}"


def is_directory(checked: process.Result) -> bool:
    return json.loads(checked.stdout)["IsDir"] is True


def programs() -> dict[str, str]:
    """Return the Debian package of each program that a mount needs on Linux."""
    return {"rclone": "rclone", "fusermount3": "fuse3"}


def unmount_command(directory: Path) -> list[str]:
    """Return the command that detaches a mount, even if it is in use or its rclone has gone."""
    return ["umount", "-f", str(directory)] if sys.platform == "darwin" else ["fusermount3", "-uz", str(directory)]


def unsent_files(cache: Path) -> list[Path]:
    """Return the cached files with edits that the guest may lack: all but those that rclone has marked as sent."""

    def is_sent(file: Path) -> bool:
        try:
            return json.loads((cache / "vfsMeta" / file.relative_to(cache / "vfs")).read_bytes())["Dirty"] is False
        except (OSError, ValueError, KeyError):
            return not file.exists()

    return sorted(file for file in cache.glob("vfs/**/*") if file.is_file() and not is_sent(file))
