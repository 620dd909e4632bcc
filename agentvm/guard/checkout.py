"""A run's own checkout, in which the agent may discard changes and read the .env files that the run wrote.

The guest's job runner, which is root, names the checkout in a file that only the job's sandbox has. So no variable,
working directory or file of the agent's can choose it.
"""

import json
import os
from contextlib import suppress
from pathlib import Path

from agentvm.guard import policy
from agentvm.guard.denial import UNKNOWN

_HASHED_BYTES = 1 << 20


class OwnCheckout:
    def __init__(self, root: str, given: dict[str, str], unsearched: list[str]) -> None:
        """`given` maps each .env file that the run did not write to its hash. It omits the `unsearched` directories."""
        self.root, self._given, self._unsearched = root, given, set(unsearched)

    def contains(self, path: str) -> bool:
        """Return whether a path, whose links are resolved, is in the checkout.

        The root is not resolved, so if the agent replaces it with a link, nothing is in the checkout.
        """
        return UNKNOWN not in path and f"{path}/".startswith(f"{self.root}/")

    def wrote(self, path: str) -> bool:
        """Return whether the .env file is the run's own, or would be if the command created it."""
        inside = path.removeprefix(self.root)
        # With a colon, the path may be on another host, as in `scp host:app/.env`.
        if not self.contains(path) or ":" in inside or path in self._given or self._unsearched & set(inside.split("/")):
            return False
        return not os.path.isfile(path) or (os.stat(path).st_nlink == 1 and not self._is_copy_of_given(path))

    def has_given_file_in(self, directory: str) -> bool:
        return any(path.startswith(f"{directory}/") and policy.is_env_file(Path(path).name) for path in self._given)

    def holds_repository_of(self, directory: str) -> bool:
        """Return whether git, run in the directory, would use a work tree and a repository inside the checkout."""
        import subprocess  # This import is slow, and most calls do not need it.

        question = ["git", "rev-parse", "--path-format=absolute", "--show-toplevel", "--git-dir", "--git-common-dir"]
        with suppress(OSError, ValueError, subprocess.CalledProcessError):
            places = subprocess.run(question, cwd=directory, capture_output=True, text=True, check=True).stdout
            return [self.contains(os.path.realpath(place)) for place in places.splitlines()] == [True] * 3
        return False

    def _is_copy_of_given(self, path: str) -> bool:
        import hashlib

        with open(path, "rb") as file:
            digest = hashlib.sha256(file.read(_HASHED_BYTES)).hexdigest()
        return any(digest == known and policy.is_env_file(Path(name).name) for name, known in self._given.items())


def find() -> OwnCheckout | None:
    """Return the checkout of the run that this process belongs to, or None if it belongs to no run."""
    if policy.IN_GUEST:
        with suppress(OSError, ValueError, LookupError):
            run = json.loads(policy.RUN_FILE.read_bytes())
            return OwnCheckout(run["checkout"], run["given"], run["unsearched"])
    return None
