"""Lists a commit's submodules, and finds the repository on this computer that holds each of them.

Work in a submodule that the user has no copy of goes to a bare repository in .git/modules/.agentvm/.
"""

import hashlib
import os
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from agentvm import progress
from agentvm.errors import FailedError
from agentvm.text import escaped
from agentvm.work.code import history, public_https
from agentvm.work.code.repository import Repository

MAX_SUBMODULES = 500


@dataclass(frozen=True)
class Submodule:
    """One submodule of a commit. The top repository is described in the same way, with an empty `key` and `path`."""

    key: str  # Its git directory in the guest, relative to the top repository's, such as modules/a/modules/b.
    path: str  # Its work tree, relative to the top repository's.
    commit: str
    url: str  # Where its anonymous fetches go, or "" if it has no HTTPS URL.
    repository: Repository | None  # None if no repository on this computer holds the commit.
    has_work_tree: bool = False

    @property
    def label(self) -> str:
        return escaped(os.fsencode(self.path))


def top(repository: Repository, commit: str) -> Submodule:
    url = public_https.https_url(history.remote_url(repository))
    return Submodule("", "", commit, url, repository, not repository.is_bare)


def children(root: Repository, parent: Submodule, commit: str) -> Iterator[Submodule]:
    """Yield the direct submodules of one of `parent`'s commits. `root` is the top repository."""
    assert parent.repository
    entries = (entry.partition("\t") for entry in parent.repository.text("ls-tree", "-r", "-z", commit).split("\0"))
    links = {path: fields.split()[2] for fields, _, path in entries if fields.startswith("160000 ")}
    settings = parent.repository.committed_config(commit, ".gitmodules") if links else {}
    names = {path: key[len("submodule.") : -len(".path")] for key, path in settings.items() if key.endswith(".path")}
    for path, linked in links.items():
        name = names.get(path, path)
        if not _is_plain(path) or not _is_plain(name):
            cause = f"the submodule {escaped(os.fsencode(path))} has a name or a path that leads elsewhere"
            raise FailedError(cause, "correct it in .gitmodules, and commit that")
        key = f"{parent.key}/modules/{name}".removeprefix("/")
        url = public_https.https_url(settings.get(f"submodule.{name}.url", ""), parent.url)
        places = [(Repository.at(parent.repository.git_path("modules") / name), False), (_own(root, key), False)]
        if parent.has_work_tree and _is_checked_out(directory := parent.repository.root / path):
            places.insert(0, (Repository(directory), True))
        found = next((place for place in places if _holds(place[0], linked)), (None, False))
        yield Submodule(key, f"{parent.path}/{path}".removeprefix("/"), linked, url, *found)


def by_key(root: Repository, commit: str) -> dict[str, Submodule]:
    """Return the commit's submodules at every depth, as far as this computer holds them. Nothing is fetched."""
    found: dict[str, Submodule] = {}
    waiting = [top(root, commit)] if commit else []
    while waiting and len(found) <= MAX_SUBMODULES:
        parent = waiting.pop()
        with suppress(FailedError):  # A submodule that cannot be pushed must not keep other work from being pulled.
            for child in children(root, parent, parent.commit):
                found[child.key] = child
                waiting += [child] if child.repository else []
    return found


def fetch(root: Repository, submodule: Submodule) -> Repository:
    """Fetch a submodule anonymously into agentvm's own copy of it, and return that copy."""
    if not submodule.url:
        raise FailedError("it has no HTTPS URL", "run `git submodule update --init --recursive`")
    progress.say(f"Fetching the submodule {submodule.label} from {submodule.url}, anonymously.")
    copy = own_copy(root, submodule.key, submodule.commit)
    public_https.fetch_commit(copy, submodule.url, submodule.commit)
    if not copy.commits_among([submodule.commit]):
        raise FailedError(f"{submodule.commit[:12]} is not a commit", "correct the submodule, and commit that")
    return copy


def own_copy(root: Repository, key: str, commit: str) -> Repository:
    """Return agentvm's bare repository for a submodule, creating it for ids like `commit` if it is missing."""
    copy = _own(root, key)
    if not (copy.root / "objects").exists():  # `git init` creates this directory last.
        copy.root.mkdir(parents=True, exist_ok=True)
        object_format = "sha1" if len(commit) == 40 else "sha256"
        Repository(copy.root).read("init", "--quiet", "--bare", "--template=", f"--object-format={object_format}")
    return copy


def _own(root: Repository, key: str) -> Repository:
    # The key can come from a guest, so only its hash is used in the path.
    # It is under `modules`, where the jail keeps an agent from editing a git config.
    return Repository.at(root.store / "modules/.agentvm" / hashlib.sha256(os.fsencode(key)).hexdigest()[:16])


def _is_plain(path: str) -> bool:
    return {"", ".", "..", ".git"}.isdisjoint(path.lower().replace("\\", "/").split("/"))


def _is_checked_out(directory: Path) -> bool:
    return os.path.exists(directory / ".git") and directory.resolve() == directory  # noqa: PTH110 (it never raises)


def _holds(repository: Repository, commit: str) -> bool:
    """Return whether the repository exists, and has the commit with all of its objects."""
    try:
        if not os.path.isdir(repository.root) or not repository.commits_among([commit]):  # noqa: PTH112
            return False
        repository.read("rev-list", "--objects", "--quiet", commit, "--not", "--all")
        return not history.missing_objects(repository, [commit])
    except FailedError:
        return False
