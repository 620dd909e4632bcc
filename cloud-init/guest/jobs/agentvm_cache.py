"""Keeps what a repository's set-up downloaded, for its next job. agentvm_cache.sh says which files those are.

The cache is root's. It is read from a job's home after the set-up and before the agent, and each job gets a copy.
"""

import contextlib
import shutil
import subprocess
import time
from pathlib import Path

from agentvm_account import Account, time_limit
from agentvm_masking import Mask

MOST_SECONDS = 7 * 24 * 3600  # It then starts afresh, which drops unused packages and renews tags such as `latest`.

_KINDS = ("packages", "images")
_CHUNK = 1 << 20


class Cache:
    def __init__(self, root: Path, key: str, job: Account) -> None:
        self._directory, self._job = root / "var/cache/agentvm-jobs" / key, job
        self._script = ["bash", "-c", Path(__file__).with_suffix(".sh").read_text(), "cache"]
        self._restored = ["", ""]
        for other in self._directory.parent.glob("*"):
            if not (begun := other / "begun").exists() or time.time() - begun.stat().st_mtime > MOST_SECONDS:
                shutil.rmtree(other)

    def restore(self) -> list[str]:
        """Give the job a copy, and return a line for the log about each part."""
        lines = []
        for kind in _KINDS:
            if (path := self._directory / kind).exists():
                try:
                    with path.open("rb") as archive:
                        self._job.run(*self._script, f"unpack_{kind}", stdin=archive)
                    lines.append(f"{path.stat().st_size >> 20} MiB of {kind} came from the cache.")
                except OSError as error:
                    lines.append(f"The cache of {kind} could not be used: {error}")
        self._restored = self._fingerprints() if lines else self._restored
        return lines

    def save(self, mask: Mask) -> list[str]:
        """Keep each part that the set-up added to, and return a line for the log about each."""
        lines = []
        for kind, before, now in zip(_KINDS, self._restored, self._fingerprints(), strict=True):
            if now and now != before:
                try:
                    with time_limit():
                        self._save(kind, mask)
                    lines.append(f"The {kind} are cached for the next job.")
                except OSError as error:
                    lines.append(f"The {kind} are not cached: {error}")
        return lines

    def _fingerprints(self) -> list[str]:
        with contextlib.suppress(OSError, ValueError):
            packages, images = self._job.run(*self._script, "fingerprints").decode().splitlines()
            return [packages, images]
        return ["", ""]

    def _save(self, kind: str, mask: Mask) -> None:
        if not self._directory.exists():
            self._directory.mkdir(parents=True)
            (self._directory / "begun").touch()
        room, tail, draft = shutil.disk_usage(self._directory).free // 4, b"", self._directory / "draft"
        streams = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
        try:
            with self._job.popen([*self._script, f"pack_{kind}"], "", **streams) as packing, draft.open("wb") as file:
                while packing.stdout and (chunk := packing.stdout.read(_CHUNK)):
                    if mask.finds(tail := tail[len(tail) - mask.longest :] + chunk):
                        raise OSError("they hold one of the job's secrets")
                    if file.tell() + len(chunk) > room:
                        raise OSError("they would take over a quarter of the free disk space")
                    file.write(chunk)
            if packing.returncode:
                raise OSError(f"reading them ended with status {packing.returncode}")
            draft.rename(self._directory / kind)
        finally:
            draft.unlink(missing_ok=True)
