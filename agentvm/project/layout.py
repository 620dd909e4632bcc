"""Where a project keeps things."""

import os
import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from agentvm import formats
from agentvm.errors import InputError
from agentvm.project import approval, registry, shared, state_directory
from agentvm.project.roster import Roster, read_roster
from agentvm.spec import Stack, parse_stack, read_settings
from agentvm.spec.document import MAX_FILE_BYTES

PROJECT_VARIABLE = "AGENTVM_PROJECT"
STACK_VARIABLE = "AGENTVM_STACK"


@dataclass(frozen=True)
class Project:
    root: Path

    @classmethod
    def find(cls) -> "Project":
        """The project of a command that may run it or contact its host."""
        project = cls.locate()
        if not os.environ.get(PROJECT_VARIABLE):
            approval.require(project.root)
        state_directory.check(project.root)
        return project

    @classmethod
    def locate(cls) -> "Project":
        """The one that AGENTVM_PROJECT names, or that shares the working directory, or that it is in."""
        if named := os.environ.get(PROJECT_VARIABLE):
            if not (Path(named).expanduser() / "Pulumi.yaml").is_file():
                raise InputError(f"{PROJECT_VARIABLE}: {named} has no Pulumi.yaml", "name a project's directory")
            return cls(Path(named).expanduser().resolve())
        if not (sharing := shared.projects_sharing(Path.cwd())):
            return cls(_nearest(Path.cwd()))
        if len(alive := [root for root in sharing if (root / "Pulumi.yaml").is_file()]) != 1:
            roots = ", ".join(sorted(map(str, sharing)))
            raise InputError(f"this directory has been shared with guests of {roots}", f"set {PROJECT_VARIABLE}")
        return cls(alive[0])

    @classmethod
    def around(cls, start: Path) -> "Project":
        """The project that Pulumi is running, or that is being joined. Neither waits for approval."""
        state_directory.check(root := _nearest(start))
        return cls(root)

    def private(self, *parts: str) -> Path:
        """A path among the keys and state, which are in the user's state directory. `.agentvm` links there."""
        return formats.directory(state_directory.prepare(self.root)).joinpath(*parts)

    def existing(self, *parts: str) -> Path | None:
        """Return such a path if something is there. Unlike `private`, this makes and moves nothing."""
        directory = state_directory.find(self.root)
        return path if directory and (path := directory.joinpath(*parts)).exists() else None

    def stack_names(self) -> list[str]:
        paths = (self.root / "stacks").glob("Pulumi.*.yaml")
        return sorted(path.name.removeprefix("Pulumi.").removesuffix(".yaml") for path in paths)

    def stack(self, name: str | None = None) -> "StackFiles":
        """The stack that is named; else the only one, the only one in use here or elsewhere, or `local`."""
        names = self.stack_names()
        if not names:
            raise InputError(f"{self.root / 'stacks'} has no stack file", "run `agentvm init`")
        if name := name or os.environ.get(STACK_VARIABLE):
            if name not in names:
                raise InputError(f"there is no stack {name!r}", f"use one of: {', '.join(names)}")
            return StackFiles(self, name)
        used = [name for name in names if StackFiles(self, name).used]
        used = used or [name for name in names if StackFiles(self, name).roster_file.exists()]
        candidates = used or (["local"] if "local" in names else names)
        if len(candidates) > 1:
            raise InputError("there is more than one stack", f"pass --stack {' or '.join(candidates)}")
        return StackFiles(self, candidates[0])


@dataclass(frozen=True)
class StackFiles:
    project: Project
    name: str

    def __post_init__(self) -> None:
        if not re.fullmatch(r"[A-Za-z0-9][\w.-]{0,99}", self.name, re.ASCII):
            raise InputError(f"{self.name!r} cannot name a stack", "use letters, digits, `-`, `_` and `.`")

    @property
    def file(self) -> Path:
        return self.project.root / "stacks" / f"Pulumi.{self.name}.yaml"

    @property
    def used(self) -> bool:
        """Whether `up` or `join` has ever run for it here."""
        return self._has("identity")

    @property
    def joined(self) -> bool:
        """Whether another computer made it."""
        return self._has("identity/joined") or (not self.used and self.roster_file.exists())

    @property
    def has_made_machines(self) -> bool:
        return self._has("seeds") and any(self.private("seeds").iterdir())

    @property
    def shares_cache(self) -> bool:
        """Whether another stack is in use on this computer, in any project."""
        identities = (path for entry in registry.entries() for path in entry.state.glob("stacks/[!.]*/identity"))
        return any(path.parent != self.private() for path in identities)

    @property
    def roster_file(self) -> Path:
        return self.file.with_name(f"{self.name}.computers.json")

    def roster(self) -> Roster | None:
        return read_roster(self.roster_file)

    @property
    def token_file(self) -> Path:
        """Where `join` keeps the API token. The stack file's own takes Pulumi's state and passphrase to read."""
        return self.private("token")

    def kept_token(self) -> str | None:
        return formats.read_line(self.token_file, "delete it, and run `agentvm join`") if self._has("token") else None

    def private(self, *parts: str) -> Path:
        return self.project.private("stacks", self.name, *parts)

    def new_log(self, name: str) -> Path:
        path = self.private("logs", f"{name}.log")
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(b"")
        return path

    def load(self) -> Stack:
        return load_stack(self.file, self.held_slots())

    def slot_record(self, guest: str) -> Path:
        """Holds the guest's slot number for as long as its VM may exist."""
        return self.private("slots", guest)

    def held_slots(self) -> dict[str, int]:
        """Once another computer may add and remove guests, this one's own records can be out of date."""
        listed = self.roster()
        return listed.slots if listed and (listed.is_shared or self.joined) else self.own_slots()

    def own_slots(self) -> dict[str, int]:
        slots = self.project.existing("stacks", self.name, "slots") if self.used else None
        fix = "delete it, and run `agentvm up`, which takes the slot from Pulumi's state"
        return {record.name: int(formats.read_line(record, fix)) for record in slots.glob("[a-z]*")} if slots else {}

    def _has(self, name: str) -> bool:
        return bool(self.project.existing("stacks", self.name, name))


def _nearest(start: Path) -> Path:
    """By Pulumi's own rule."""
    for directory in (start, *start.parents):
        if (directory / "Pulumi.yaml").is_file():
            return directory
    raise InputError(
        "there is no Pulumi.yaml here or above", f"change to a project, set {PROJECT_VARIABLE}, or run `agentvm init`"
    )


def load_stack(path: Path, held_slots: Mapping[str, int] | None = None) -> Stack:
    try:
        with path.open("rb") as file:
            content = file.read(MAX_FILE_BYTES + 1)
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}", "name a stack file") from None
    try:
        return parse_stack(read_settings(content), held_slots)
    except InputError as error:
        raise InputError(f"{path.name}: {error.cause}", error.fix) from None
