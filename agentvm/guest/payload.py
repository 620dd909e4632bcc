"""Sends a payload, which is a script and its files, to a machine and runs it as root.

Settings travel as files, so that no shell ever parses them.
"""

import hashlib
import io
import tarfile
from collections.abc import Mapping
from functools import cache
from pathlib import Path

from agentvm import data
from agentvm.errors import FailedError
from agentvm.guest.ssh.connection import Ssh
from agentvm.text import tail

Payload = Mapping[str, bytes]

UNPACK = ("sudo", "tar", "--extract", "--touch", "--directory", "/")

_DIRECTORY = "/run/agentvm"  # A tmpfs, so that keys in a payload never reach the disk.


def shipped(name: str) -> dict[str, bytes]:
    """Return the files in a directory of cloud-init/, except its Jinja templates."""
    return dict(_read_directory(data.CLOUD_INIT / name))


@cache  # Every guest of a stack gets the same files.
def _read_directory(root: Path) -> Payload:
    paths = [path for path in root.rglob("*") if path.is_file() and "__pycache__" not in path.parts]
    return {path.relative_to(root).as_posix(): path.read_bytes() for path in paths if path.suffix != ".j2"}


def digest(payload: Payload) -> str:
    return hashlib.sha256(repr(sorted(payload.items())).encode()).hexdigest()[:16]


def deliver(ssh: Ssh, payload: Payload, script: str, log: Path, *, timeout: float) -> None:
    """Unpack the payload in the machine and run its `script` as root, appending the output to `log`."""
    if (
        ssh.run(UNPACK, stdin=archive(payload, _DIRECTORY), log=log).returncode
        or ssh.run(["sudo", "bash", f"{_DIRECTORY}/{script}"], log=log, timeout=timeout).returncode
    ):
        raise FailedError(
            f"{script} failed in {ssh.alias}. Its log ends:\n{tail(log.read_bytes(), 20)}",
            f"correct the error that the log shows, then run `agentvm up` again; the whole log is {log}",
        )


def archive(payload: Payload, private_directory: str = "") -> bytes:
    """Return a tar archive for `UNPACK`. Files go under /, or under a `private_directory` that only root can read."""
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w") as tar:
        if private_directory:
            top = tarfile.TarInfo(private_directory.lstrip("/"))
            top.type, top.mode = tarfile.DIRTYPE, 0o700
            tar.addfile(top)
        for name, content in payload.items():
            entry = tarfile.TarInfo(f"{private_directory}/{name}".lstrip("/"))
            entry.size, entry.mode = len(content), 0o755 if content.startswith(b"#!") else 0o644
            tar.addfile(entry, io.BytesIO(content))
    return buffer.getvalue()
