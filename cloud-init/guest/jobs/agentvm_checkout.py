"""Tells the guard hook which checkout belongs to the running job, and which .env files in it the job did not write.

The job's processes can read this information but not change it, because root writes it.
"""

import contextlib
import hashlib
import json
import os
from collections.abc import Iterator
from pathlib import Path

from agentvm_account import Account, files_below

Digests = dict[str, str]

# These prefixes cover every name that the guard takes for a .env file.
ENV_PREFIXES = (".env", ".dev.vars")

_UNSEARCHED = (".git", "node_modules")
_HASHED_BYTES = 1 << 20


class Checkout:
    def __init__(self, job: Account, directory: str, record: Path) -> None:
        """`record` lasts as long as the checkout, since a resumed run may come after a reboot."""
        self._job, self._record = job, record
        self._seen_by_root, self._seen_by_job = job.home / directory, Path(job.user.pw_dir, directory)

    @contextlib.contextmanager
    def claimed(self, run_directory: Path) -> Iterator[None]:
        """Name the checkout in the job's own /run. After a failure, the job runs under the stricter rules."""
        given = None
        with contextlib.suppress(OSError):
            given = self._begin(run_directory / "agentvm-run.json")
        try:
            yield
        finally:
            with contextlib.suppress(OSError):
                if given is not None:
                    _write(self._record, {"given": given, "written": self._env_files()})

    def _begin(self, run_file: Path) -> Digests:
        """Write the run file. Return the files that were given to the job: all but those that an earlier job left."""
        earlier: dict[str, Digests] = {"given": {}, "written": {}}
        with contextlib.suppress(FileNotFoundError, ValueError):
            earlier = json.loads(self._record.read_bytes())
        found = self._env_files()
        given = earlier["given"] | {path: each for path, each in found.items() if earlier["written"].get(path) != each}
        _write(self._record, earlier | {"given": given})
        _write(run_file, {"checkout": str(self._seen_by_job), "given": given, "unsearched": _UNSEARCHED}, 0o644)
        return given

    def _env_files(self) -> Digests:
        """Map the path of each .env file to a hash of its contents, or to "" if it is empty or cannot be read."""
        found: Digests = {}
        with self._job.as_effective_user():
            if not self._is_in_home(self._seen_by_root):
                raise OSError("the checkout is not in the home")
            for path in files_below(self._seen_by_root, _UNSEARCHED):
                if path.name.startswith(ENV_PREFIXES):
                    name = str(self._seen_by_job / path.relative_to(self._seen_by_root))
                    found[name] = _digest(path) if self._is_in_home(path) else ""
        return found

    def _is_in_home(self, path: Path) -> bool:
        """Links are followed outside the sandbox here, where they could lead to files that the job must not see."""
        return os.path.exists(path) and path.resolve().is_relative_to(self._job.home.resolve())  # noqa: PTH110


def _digest(path: Path) -> str:
    # Without O_NONBLOCK, a named pipe would hold up the queue.
    with contextlib.suppress(OSError), os.fdopen(os.open(path, os.O_RDONLY | os.O_NONBLOCK), "rb") as file:
        if path.is_file() and (content := file.read(_HASHED_BYTES)):
            return hashlib.sha256(content).hexdigest()
    return ""


def _write(path: Path, value: object, mode: int = 0o600) -> None:
    draft = path.with_name(f"{path.name}.new")
    draft.write_text(json.dumps(value))
    draft.chmod(mode)
    draft.rename(path)
