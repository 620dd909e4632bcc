"""Pull requests on GitHub and merge requests on GitLab, through `gh api` and `glab api`, which hold the tokens."""

import json
import os
import re
import shutil
import tempfile
from abc import ABC, abstractmethod
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, ClassVar, TypeVar
from urllib.parse import quote, urlencode

from pydantic import AliasChoices, BaseModel, Field, TypeAdapter, ValidationError

from agentvm import process
from agentvm.errors import FailedError, InputError, UnreachableError
from agentvm.spec.work import RepoUrl
from agentvm.text import tail

T = TypeVar("T")

_TIMEOUT = 120
_QUIET = {"GH_NO_UPDATE_NOTIFIER": "1", "GLAB_CHECK_UPDATE": "false", "NO_COLOR": "1"}
_UNSET = dict.fromkeys(("CLICOLOR_FORCE", "GH_FORCE_TTY"))  # These would colour the JSON.
_SSH_HOSTS = {"ssh.github.com": "github.com", "altssh.gitlab.com": "gitlab.com"}
_LASTING_REFUSAL = re.compile(r"HTTP 4(?!08|29)\d\d")


class PullRequest(BaseModel):
    """An open pull request, in either forge's words."""

    number: int = Field(validation_alias=AliasChoices("iid", "number"))
    url: Annotated[str, Field(validation_alias=AliasChoices("html_url", "web_url"), pattern=r"^https?://[!-~]{1,500}$")]
    body: str | None = Field(None, validation_alias=AliasChoices("body", "description"))
    draft: bool = False
    source_project_id: int | None = None  # Only GitLab has these two.
    target_project_id: int | None = None


@dataclass(frozen=True)
class Forge(ABC):
    program: ClassVar[str]

    host: str
    path: str

    @abstractmethod
    def is_signed_in(self) -> bool:
        """Return whether the user has set the program up for this very host. No other host is contacted."""

    @abstractmethod
    def find(self, branch: str) -> PullRequest | None:
        """Return the open pull request from this branch of the repository itself, and not of a fork."""

    @abstractmethod
    def open_draft(self, branch: str, base: str, title: str, body: str) -> PullRequest: ...

    @abstractmethod
    def set_body(self, request: PullRequest, body: str) -> PullRequest: ...

    @property
    def is_installed(self) -> bool:
        return bool(shutil.which(self.program, path=process.search_path()))

    def _call(self, reply: type[T], method: str, endpoint: str, **fields: object) -> T:
        arguments = ["api", "--hostname", self.host, "--method", method, endpoint]
        arguments += ["--header", "Content-Type: application/json", "--input", "-"] if fields else []
        result = self._run(*arguments, stdin=json.dumps(fields).encode())
        if result.returncode:
            reason = " ".join(f"{tail(result.stderr, 5)} {tail(result.stdout, 5)}".split())
            kind = FailedError if _LASTING_REFUSAL.search(reason) else UnreachableError
            raise kind(
                f"{self.program} failed for {self.host}/{self.path}: {reason}",
                f"check `{self.program} auth status --hostname {self.host}`, and run the command again",
            )
        try:
            return TypeAdapter(reply).validate_json(result.stdout)
        except ValidationError:
            cause = f"{self.host} did not answer {self.program} with a pull request"
            raise UnreachableError(cause, "check this computer's connection, and run the command again") from None

    def _run(self, *arguments: str, stdin: bytes = b"") -> process.Result:
        # Both programs take settings from the repository that they are in, so they run outside any.
        with tempfile.TemporaryDirectory() as empty:
            command, env = [self.program, *arguments], {**_QUIET, **_UNSET}
            return process.run(command, stdin=stdin, check=False, timeout=_TIMEOUT, env=env, cwd=Path(empty))


class GitHub(Forge):
    program = "gh"

    def is_signed_in(self) -> bool:
        user = self._run("config", "get", "--host", self.host, "user").stdout.strip()
        return bool(user) or os.environ.get("GH_HOST") == self.host

    def find(self, branch: str) -> PullRequest | None:
        query = urlencode({"state": "open", "head": f"{self.path.partition('/')[0]}:{branch}"})
        return next(iter(self._call(list[PullRequest], "GET", f"repos/{self.path}/pulls?{query}")), None)

    def open_draft(self, branch: str, base: str, title: str, body: str) -> PullRequest:
        endpoint = f"repos/{self.path}/pulls"
        return self._call(PullRequest, "POST", endpoint, head=branch, base=base, title=title, body=body, draft=True)

    def set_body(self, request: PullRequest, body: str) -> PullRequest:
        return self._call(PullRequest, "PATCH", f"repos/{self.path}/pulls/{request.number}", body=body)


class GitLab(Forge):
    program = "glab"

    def is_signed_in(self) -> bool:
        return not self._run("auth", "status", "--hostname", self.host).returncode

    def find(self, branch: str) -> PullRequest | None:
        query = urlencode({"state": "opened", "source_branch": branch})
        found = self._call(list[PullRequest], "GET", f"{self._endpoint}?{query}")
        return next((each for each in found if each.source_project_id == each.target_project_id), None)

    def open_draft(self, branch: str, base: str, title: str, body: str) -> PullRequest:
        fields = {"source_branch": branch, "target_branch": base, "title": f"Draft: {title}", "description": body}
        return self._call(PullRequest, "POST", self._endpoint, **fields)

    def set_body(self, request: PullRequest, body: str) -> PullRequest:
        return self._call(PullRequest, "PUT", f"{self._endpoint}/{request.number}", description=body)

    @property
    def _endpoint(self) -> str:
        return f"projects/{quote(self.path, safe='')}/merge_requests"


def of(url: RepoUrl) -> Forge:
    """Return the forge that hosts this repository, or raise if no program here can open a pull request on it."""
    hosts = _possible_hosts(url)
    for host in hosts:
        if kind := {"github.com": GitHub, "gitlab.com": GitLab}.get(host):
            if not (forge := kind(host, url.path)).is_installed:
                cause = f"{kind.program} is not installed, and a pull request on {host} needs it"
                raise InputError(cause, f"install it, and run `{kind.program} auth login`")
            return forge
    # Any other host must be one that the user signed in to, or a token from the environment would be sent to it.
    for forge in (kind(host, url.path) for host in hosts for kind in (GitHub, GitLab)):
        if forge.is_installed and forge.is_signed_in():
            return forge
    raise InputError(
        f"neither gh nor glab can sign in to {hosts[-1]}",
        f"run `gh auth login --hostname {hosts[-1]}` if it is GitHub, or the same with `glab` if it is GitLab",
    )


def _possible_hosts(url: RepoUrl) -> list[str]:
    """Return the URL's host, and the host that it stands for if it is an alias in the user's SSH config."""
    hosts = [url.host]
    if url.scheme == "ssh":
        settings = process.run(["ssh", "-G", url.host], check=False, timeout=_TIMEOUT).stdout.decode(errors="replace")
        hosts += re.findall(r"^hostname ([\w.-]+)$", settings, re.M)
    return list(dict.fromkeys(_SSH_HOSTS.get(host, host) for host in hosts))
