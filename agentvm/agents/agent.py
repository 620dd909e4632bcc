"""The protocol that each coding agent's module implements, and the plain values that go in and out of it."""

import json
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol

from agentvm.agents.events import Reader
from agentvm.agents.providers import Provider

UNATTENDED = (
    "You run unattended: nobody can answer a question, so decide and say what you decided. "
    "Commit your work on the current branch, and do not push. The owner fetches and reviews it afterwards."
)


@dataclass(frozen=True)
class Package:
    """The npm package that holds an agent's program for Linux on x64."""

    name: str
    version: str  # The one that agentvm is tested with, which a stack gets unless it names another.
    program: str  # Its path in the package. The whole package is installed, as a program may need its neighbours.
    version_suffix: str = ""  # What follows the agent's version in the package's own.


@dataclass(frozen=True)
class Places:
    """Where an agent writes. The paths are of files or directories, below a home directory."""

    conversation: tuple[str, ...]  # All that it needs to resume in another home. It holds no credential.
    sign_in: tuple[str, ...]  # These are never copied to a job, and never masked.
    logs: tuple[str, ...] = ()  # Where else a secret that it has seen may be left. Glob patterns, maybe from /tmp.
    settings: tuple[str, ...] = ()  # Patterns of the files among the logs that masking would break.


@dataclass(frozen=True)
class Extensions:
    """The files of a home or a repository that an agent would take code from, if the guest had `extensions`."""

    places: tuple[str, ...]  # Their top files and directories in a repository.
    files: str  # A regular expression for their paths.
    # Names what is in one, given its path, its content and the names of the guest's declared MCP servers.
    describe: Callable[[str, bytes, Collection[str]], Iterable[str]]


@dataclass(frozen=True)
class Server:
    """An MCP server that the stack declares. ${NAME} in its texts stands for a variable of the guest."""

    command: Sequence[str]  # Empty if it has a URL.
    env: Mapping[str, str]
    url: str | None
    headers: Mapping[str, str]
    transport: str


@dataclass(frozen=True)
class OwnModel:
    """A model on the owner's network, behind an OpenAI-compatible API."""

    url: str
    name: str


@dataclass(frozen=True)
class GuestView:
    """What an agent needs to know about the guest that it is in."""

    name: str
    relay: str  # The URL at which the gateway takes the `Provider.paths`.
    keys: Collection[str] = ()  # The names of the providers whose key the gateway adds for this guest.
    project_variables: Collection[str] = ()  # The names under its `env` and `secrets`, which are not for the agents.
    own_model: OwnModel | None = None
    sudo: bool = False
    extensions: bool = False
    servers: Mapping[str, Server] = field(default_factory=dict)
    instructions: str = ""  # What every agent is to be told about this machine.


@dataclass(frozen=True)
class Link:
    """A symbolic link to one of the managed files. If it is not wanted, it is removed, but only if it is ours."""

    target: str
    is_wanted: bool = True


@dataclass(frozen=True)
class Task:
    """One run, as far as the agent is concerned."""

    prompt: str
    session: str  # A new UUID, which an agent may use or not. If it `resumes`, what the agent said in `Started`.
    resumes: bool = False
    model: str | None = None
    max_turns: int | None = None
    max_cost: float | None = None
    passed: Collection[str] = ()  # The names of the variables from --env, which may include a credential.


@dataclass(frozen=True)
class Command:
    arguments: Sequence[str]
    input: str = ""
    variables: Mapping[str, str] = field(default_factory=dict)


Ask = Callable[[Command], bytes]
"""Runs a command in the guest as dev, in `/`, with the variables from --env. Returns its standard output."""


@dataclass(frozen=True)
class Launch:
    """What an agent found in a guest that it has to be started with."""

    options: Sequence[str] = ()
    variables: Mapping[str, str] = field(default_factory=dict)  # These outrank the repository's and the user's.
    notes: Sequence[str] = ()
    lent: Sequence[str] = ()  # Files of dev's that the options were chosen by, which each job gets.
    renewal: Command | None = None  # Makes dev renew the sign-in that jobs borrow. None if they borrow none.


class Agent(Protocol):
    name: str  # Its name in stack files, and that of its program.
    title: str
    package: Package
    providers: tuple[Provider, ...]  # Those whose models it can use, with its first choice first.
    takes_own_model: bool
    credentials: tuple[str, ...]  # The variables in which it takes a credential of the user's own.
    places: Places
    extensions: Extensions
    outcome_kinds: tuple[str, ...]  # The `type` or `subtype` of the lines that are kept even from too long an output.

    def managed_files(self, guest: GuestView) -> Mapping[str, bytes | Link]:
        """Return the files, by absolute path, that hold it to the guard and the gateway. Only root can change them."""

    def variables(self, guest: GuestView) -> Mapping[str, str]:
        """Return the variables that every login and job in the guest gets. No value may need quoting."""

    def require_possible(self, guest: GuestView, task: Task) -> None:
        """Raise InputError if it could not do the task as asked, as with a limit that it cannot hold."""

    def prepare(self, guest: GuestView, passed: Collection[str], ask: Ask) -> Launch:
        """Try it in the guest. Raise FailedError unless it can reach a model there, and would call the guard."""

    def command(self, guest: GuestView, task: Task, launch: Launch) -> Command:
        """Return the command that does the task with no person at hand, and prints an event on each line."""

    def reader(self) -> Reader:
        """Return a new reader of that command's output."""


def json_file(content: Mapping[str, Any]) -> bytes:
    # The keys are sorted, because Pulumi does not keep a map's order, and a managed file's digest is compared.
    return json.dumps(content, indent=2, sort_keys=True).encode() + b"\n"
