"""What `--repo` names: an entry of the stack, a path or a URL."""

import hashlib
import os
import re
from dataclasses import dataclass
from pathlib import Path

from agentvm import process, progress
from agentvm.errors import InputError, UnreachableError
from agentvm.project import Project
from agentvm.spec import Repo, Stack
from agentvm.spec.work import RepoUrl
from agentvm.text import tail
from agentvm.work.code.repository import TIMEOUT, Repository


@dataclass(frozen=True)
class Source:
    name: str
    url: RepoUrl | None
    path: Path  # The user's repository, or our own copy of the URL's.
    declared: Repo | None = None

    @property
    def text(self) -> str:
        return self.url.text if self.url else str(self.path)

    @property
    def repository(self) -> Repository:
        return Repository(self.path)

    def is_same(self, other: "Source") -> bool:
        if self.url or other.url:
            return self.path == other.path
        return self.repository.store == other.repository.store


def resolve(project: Project, stack: Stack, typed: str, relative_to: Path) -> Source:
    """A declared repository has its settings, however it is named."""
    if declared := stack.repos.get(typed):
        source = _located(project, declared.source, project.root)
        return Source(typed, source.url, source.path, declared)
    source = _located(project, typed, relative_to)
    for name, declared in stack.repos.items():
        try:
            if source.is_same(_located(project, declared.source, project.root)):
                return Source(name, source.url, source.path, declared)
        except InputError:
            continue  # It is not on this computer, so it is not this one.
    return source


def prepare(source: Source) -> None:
    """See that there is a repository to pull into."""
    if source.url and not (source.path / "objects").exists():  # git makes it last.
        source.path.mkdir(parents=True, exist_ok=True)
        source.repository.read("init", "--quiet", "--bare", "--template=", "--initial-branch=main")


def fetch(source: Source, branch: str | None) -> str:
    """With the user's own git credentials, and no checkout. Returns the branch."""
    assert source.url
    prepare(source)
    progress.say(f"Fetching {source.url.text}.")
    if not branch:
        found = re.search(r"^ref: refs/heads/(\S+)\tHEAD$", _remote(source, "ls-remote", "--symref", "HEAD"), re.M)
        if not found:
            raise InputError(f"{source.url.text} has no default branch", "name one with --branch")
        branch = found[1]
    _clear_way(source.repository, f"refs/heads/{branch}")
    _remote(source, "fetch", "--no-tags", f"+refs/heads/{branch}:refs/heads/{branch}")
    return branch


def select(source: Source, branch: str) -> None:
    """Make a fetched branch the one that is sent."""
    source.repository.read("symbolic-ref", "HEAD", f"refs/heads/{branch}")


def author_of(source: Source) -> str | None:
    """Who the user commits as."""
    name, address = (source.repository.text("config", f"user.{key}", may_miss=True) for key in ("name", "email"))
    return f"{name} <{address}>" if name and address else None


def _clear_way(copy: Repository, wanted: str) -> None:
    """A ref is a file, so a branch that the origin once had can be in a new one's way: `fix` in `fix/login`'s."""
    known = copy.text("for-each-ref", "--format=%(refname)", "refs/heads/").splitlines()
    # macOS takes `Fix` for `fix`.
    folded = {ref: f"{ref.lower()}/" for ref in (*known, wanted)}
    clashing = [
        ref for ref in known if folded[ref].startswith(folded[wanted]) or folded[wanted].startswith(folded[ref])
    ]
    if stale := [f"delete {ref}" for ref in clashing if ref != wanted]:
        copy.read("update-ref", "--no-deref", "--stdin", lines=stale)
    (copy.root / f"{wanted}.lock").unlink(missing_ok=True)  # Of a fetch that was killed.


def _remote(source: Source, order: str, option: str, what: str) -> str:
    settings = ["-c", "core.hooksPath=/dev/null", "-c", "transfer.fsckObjects=true"]
    command = ["git", "--git-dir", str(source.path), *settings, order, option, "--", source.text, what]
    result = process.run(command, check=False, timeout=TIMEOUT)
    if result.returncode:
        raise UnreachableError(
            f"{source.text} cannot be fetched: {tail(result.stderr, 10)}",
            "check the URL and the branch, and that `git ls-remote` reads it on this computer",
        )
    return os.fsdecode(result.stdout)


def _located(project: Project, text: str, relative_to: Path) -> Source:
    if RepoUrl.is_meant(text):
        url = RepoUrl.parse(text)
        name = _fit(url.name)
        place = f"{name}-{hashlib.sha256(url.identity.encode()).hexdigest()[:8]}.git"
        return Source(name, url, project.private("repos", place))
    root = Repository.find(relative_to / os.path.expanduser(text)).root  # noqa: PTH111 (Path's raises for ~nobody.)
    return Source(_fit(root.name), None, root)


def _fit(name: str) -> str:
    return re.sub(r"[^\w-]+", "-", name, flags=re.ASCII).strip("-")[:60] or "repo"
