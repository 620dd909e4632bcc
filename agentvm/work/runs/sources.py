"""Resolves `--repo`, which is a name from the stack, a path or a URL, to a local repository."""

import hashlib
import os
import re
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from agentvm import process, progress
from agentvm.errors import InputError, UnreachableError
from agentvm.project import Project
from agentvm.spec import Repo, Stack
from agentvm.spec.work import RepoUrl
from agentvm.text import tail
from agentvm.work.code.repository import FETCH_CHECKS, TIMEOUT, Repository


@dataclass(frozen=True)
class Source:
    name: str
    url: RepoUrl | None
    path: Path  # The user's repository, or agentvm's bare copy of the URL.
    declared: Repo | None = None  # The repository's entry in the stack, if it has one.

    @property
    def text(self) -> str:
        return self.url.text if self.url else str(self.path)

    @property
    def test(self) -> str:
        return self.declared.test.strip() if self.declared else ""

    @property
    def repository(self) -> Repository:
        return Repository(self.path)

    def is_same(self, other: "Source") -> bool:
        if self.url or other.url:
            return self.path == other.path
        return self.repository.store == other.repository.store


def resolve(project: Project, stack: Stack, typed: str, relative_to: Path) -> Source:
    """Resolve a `--repo` value. A path or URL that matches an entry in the stack file gets that entry's settings."""
    if declared := stack.repos.get(typed):
        source = _locate(project, declared.source, project.root)
        return Source(typed, source.url, source.path, declared)
    source = _locate(project, typed, relative_to)
    for name, declared in stack.repos.items():
        with suppress(InputError):  # Skip a `repos` entry whose path does not exist on this computer.
            if source.is_same(_locate(project, declared.source, project.root)):
                return Source(name, source.url, source.path, declared)
    return source


def create_local_copy(source: Source) -> None:
    """For a repository given by URL, create the local bare repository that runs' work is pulled into, if missing."""
    if source.url and not (source.path / "objects").exists():  # `git init` creates this directory last.
        source.path.mkdir(parents=True, exist_ok=True)
        source.repository.read("init", "--quiet", "--bare", "--template=", "--initial-branch=main")


def fetch(source: Source, branch: str | None) -> str:
    """Fetch the named branch, the default branch and the tags with the user's git credentials.

    Return the name of the branch to work on.
    """
    assert source.url
    create_local_copy(source)
    progress.say(f"Fetching {source.url.text}.")
    listing = _run_git_remote(source, ["ls-remote", "--symref"], ["HEAD"])
    match = re.search(r"^ref: refs/heads/(\S+)\tHEAD$", listing, re.M)
    default = match[1] if match else None
    if not (branch := branch or default):
        raise InputError(f"{source.url.text} has no default branch", "name one with --branch")
    refs = [f"refs/heads/{name}" for name in dict.fromkeys([branch, default or branch])]
    for ref in refs:
        _delete_conflicting_refs(source.repository, ref)
    _run_git_remote(source, ["fetch", "--no-tags", "--prune"], [f"+{ref}:{ref}" for ref in (*refs, "refs/tags/*")])
    # A push finds the base branch, and resolves the relative URLs of submodules, as it does in an ordinary clone.
    source.repository.read("config", "remote.origin.url", source.text)
    if default:
        source.repository.read("symbolic-ref", "refs/remotes/origin/HEAD", f"refs/heads/{default}")
    return branch


def select(source: Source, branch: str) -> None:
    """Point HEAD in agentvm's copy of the repository at a fetched branch, so that a push sends that branch."""
    source.repository.read("symbolic-ref", "HEAD", f"refs/heads/{branch}")


def author_of(source: Source) -> str | None:
    """Return the user's git identity in this repository as "Name <address>", if it is configured."""
    name, address = (source.repository.text("config", f"user.{key}", missing_ok=True) for key in ("name", "email"))
    return f"{name} <{address}>" if name and address else None


def _delete_conflicting_refs(copy: Repository, wanted: str) -> None:
    """Delete old branches whose names clash with the wanted ref: git cannot hold both `fix` and `fix/login`."""
    known = copy.text("for-each-ref", "--format=%(refname)", "refs/heads/").splitlines()
    # Case is ignored, as it is by macOS's file system.
    prefix = f"{wanted.lower()}/"
    folded = {ref: f"{ref.lower()}/" for ref in known}
    clashing = [ref for ref in known if folded[ref].startswith(prefix) or prefix.startswith(folded[ref])]
    copy.update_refs([f"delete {ref}" for ref in clashing if ref != wanted])
    (copy.root / f"{wanted}.lock").unlink(missing_ok=True)  # A killed fetch may have left this lock.


def _run_git_remote(source: Source, arguments: list[str], refs: list[str]) -> str:
    settings = [
        word
        for each in ("core.hooksPath=/dev/null", "fetch.recurseSubmodules=false", *FETCH_CHECKS)
        for word in ("-c", each)
    ]
    command = ["git", "--git-dir", str(source.path), *settings, *arguments, "--", source.text, *refs]
    result = process.run(command, check=False, timeout=TIMEOUT)
    if result.returncode:
        raise UnreachableError(
            f"{source.text} cannot be fetched: {tail(result.stderr, 10)}",
            "check the URL and the branch, and that `git ls-remote` reads it on this computer",
        )
    return os.fsdecode(result.stdout)


def _locate(project: Project, text: str, relative_to: Path) -> Source:
    if RepoUrl.looks_like_url(text):
        url = RepoUrl.parse(text)
        name = _safe_name(url.name)
        place = f"{name}-{hashlib.sha256(url.identity.encode()).hexdigest()[:8]}.git"
        return Source(name, url, project.private("repos", place))
    root = Repository.find(relative_to / os.path.expanduser(text)).root  # noqa: PTH111 (pathlib raises for ~nobody)
    return Source(_safe_name(root.name), None, root)


def _safe_name(name: str) -> str:
    return re.sub(r"[^\w-]+", "-", name, flags=re.ASCII).strip("-")[:60] or "repo"
