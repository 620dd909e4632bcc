"""The remote that a run's work is pushed to. Git reaches it with the user's own credentials, and runs no hook."""

import os
import re
from dataclasses import dataclass
from pathlib import Path

from agentvm import process
from agentvm.errors import FailedError, InputError, UnreachableError
from agentvm.spec.values import BadValueError
from agentvm.spec.work import RepoUrl
from agentvm.text import tail
from agentvm.work.code import history, lfs
from agentvm.work.code.repository import FETCH_CHECKS, Repository

_TIMEOUT = 900
_SETTINGS = ("core.hooksPath=/dev/null", "core.fsmonitor=false", *FETCH_CHECKS)
_FETCH = ("fetch", "--quiet", "--no-tags", "--no-write-fetch-head", "--no-recurse-submodules", "--no-auto-gc")
_PUSH = ("push", "--porcelain", "--no-verify", "--no-follow-tags", "--recurse-submodules=no")
# If a git hook or alias started agentvm, these would point at the wrong repository.
_UNSET = dict.fromkeys(("GIT_DIR", "GIT_WORK_TREE", "GIT_COMMON_DIR", "GIT_INDEX_FILE", "GIT_OBJECT_DIRECTORY"))
_NO_PROMPTS = {
    "GIT_TERMINAL_PROMPT": "0",
    "GIT_ASKPASS": "",
    "SSH_ASKPASS_REQUIRE": "never",
    "GCM_INTERACTIVE": "never",
}


@dataclass(frozen=True)
class Branches:
    commits: dict[str, str]  # By the branch's name.
    default: str | None


@dataclass(frozen=True)
class Remote:
    repository: Repository
    name: str  # The remote's name, or the URL for agentvm's own copy of one.
    url: RepoUrl
    may_prompt: bool

    @classmethod
    def of(cls, source: str, path: Path, branch: str | None = None, *, may_prompt: bool = False) -> "Remote":
        """Return the URL that a run was given, or else the remote of `branch` in the repository at `path`."""
        repository = Repository(path)
        if RepoUrl.looks_like_url(source):
            return cls(repository, source, RepoUrl.parse(source), may_prompt)
        tracked = branch and repository.text("config", f"branch.{branch}.remote", missing_ok=True)
        name = tracked if tracked in repository.text("remote").split() else history.remote_name(repository)
        if not name:
            raise InputError(f"{path} has no remote to push to", "add one there with `git remote add origin URL`")
        # The first has the user's `insteadOf` applied, which may also lead to a mirror in a directory.
        written = repository.text("config", f"remote.{name}.url", missing_ok=True)
        if not (url := _parse(repository.text("remote", "get-url", "--", name)) or _parse(written)):
            raise InputError(
                f"the remote {name} of {path} is not on GitHub or GitLab", "use `agentvm runs merge`, and push yourself"
            )
        pushed_to = _parse(repository.text("remote", "get-url", "--push", "--", name))
        if pushed_to and pushed_to.path != url.path:
            raise InputError(
                f"the remote {name} fetches from {url.identity}, but pushes to {pushed_to.identity}",
                "give each of them a remote of its own",
            )
        return cls(repository, name, url, may_prompt)

    def branches(self) -> Branches:
        listing = self._git("ls-remote", "--symref", "--", self.name, "HEAD", "refs/heads/*")
        commits = {name: commit for commit, name in re.findall(r"^([0-9a-f]+)\trefs/heads/(.+)$", listing, re.M)}
        default = re.search(r"^ref: refs/heads/(.+)\tHEAD$", listing, re.M)
        return Branches(commits, default[1] if default else None)

    def fetch(self, branches: dict[str, str]) -> None:
        """Fetch those of these branches whose commits are not here. No ref moves."""
        here = self.repository.commits_among(branches.values())
        if missing := [f"refs/heads/{name}" for name, commit in branches.items() if commit not in here]:
            self._git(*_FETCH, "--no-prune", "--refmap=", "--", self.name, *missing)

    def push(self, commit: str, branch: str, replacing: str | None) -> None:
        """Push with the LFS content, provided that the branch is still at `replacing`, or still does not exist."""
        if lfs.is_used(self.repository, [commit]):
            self._git("lfs", "push", self.name, commit)
        ref = f"refs/heads/{branch}"
        self._git(*_PUSH, f"--force-with-lease={ref}:{replacing or ''}", "--", self.name, f"{commit}:{ref}")

    def _git(self, *arguments: str) -> str:
        settings = [word for each in _SETTINGS for word in ("-c", each)]
        result = process.run(
            ["git", "-C", self.repository.root, *settings, *arguments],
            check=False,
            timeout=_TIMEOUT,
            env={**_UNSET, **({} if self.may_prompt else _NO_PROMPTS)},
            own_session=not self.may_prompt,  # Without a terminal, ssh cannot ask for a passphrase.
        )
        output = os.fsdecode(result.stdout)
        if not result.returncode:
            return output
        reason = " ".join(tail(result.stderr, 6).split())
        if refusal := re.search(r"^!\t.*\t(.*)$", output, re.M):
            raise FailedError(
                f"{self.url.identity} refused the branch: {tail(refusal[1])} {reason}",
                "check that you may push new branches there, and run the command again",
            )
        raise UnreachableError(
            f"`git {arguments[0]}` failed for {self.url.identity}: {reason}",
            "check that `git push` reaches it from this computer, and run the command again",
        )


def _parse(text: str) -> RepoUrl | None:
    """Parse a remote's URL, which unlike a `--repo` may hold credentials or lack SSH's user."""
    text = re.sub(r"^(https?://)[^/]*@", r"\1", text)
    try:
        return RepoUrl.parse(f"git@{text}" if re.match(r"[^/@]+:(?!//)", text) else text)
    except BadValueError:
        return None
