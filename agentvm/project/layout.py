"""Finding a project and its stacks, and the paths of their files."""

import json
import os
import re
import shutil
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from agentvm import formats
from agentvm.errors import InputError
from agentvm.project import approval, registry, shared, shared_settings, state_directory
from agentvm.project.roster import Roster
from agentvm.spec import Stack, parse_stack, read_settings
from agentvm.spec.document import SHARED

PROJECT_VARIABLE = "AGENTVM_PROJECT"
STACK_VARIABLE = "AGENTVM_STACK"


@dataclass(frozen=True)
class Project:
    root: Path
    scratch: Path | None = None  # A temporary directory that stands in for a state directory that does not exist yet.

    @classmethod
    def find(cls) -> "Project":
        """Return the current project, after checking that the user has approved it and that it is not a copy."""
        project = cls.locate()
        if not os.environ.get(PROJECT_VARIABLE):
            approval.require(project.root)
        state_directory.check(project.root)
        return project

    @classmethod
    def locate(cls) -> "Project":
        """Return the current project, without checking whether it is approved or is a copy.

        Try AGENTVM_PROJECT, then the project whose guest mounts the working directory, then the nearest Pulumi.yaml.
        """
        if named := os.environ.get(PROJECT_VARIABLE):
            if not (Path(named).expanduser() / "Pulumi.yaml").is_file():
                raise InputError(f"{PROJECT_VARIABLE}: {named} has no Pulumi.yaml", "name a project's directory")
            return cls(Path(named).expanduser().resolve())
        if not (sharing := shared.projects_sharing(Path.cwd())):
            return cls(_find_root(Path.cwd()))
        existing = [root for root in sharing if (root / "Pulumi.yaml").is_file()]
        if len(existing) != 1:
            roots = ", ".join(sorted(map(str, sharing)))
            raise InputError(f"this directory has been shared with guests of {roots}", f"set {PROJECT_VARIABLE}")
        return cls(existing[0])

    @classmethod
    def around(cls, start: Path) -> "Project":
        """Return the project that contains `start`, without requiring the user's approval."""
        state_directory.check(root := _find_root(start))
        return cls(root)

    def private(self, *parts: str) -> Path:
        """Return a path in the project's state directory (`.agentvm`), creating the state directory if needed."""
        return (self.scratch or formats.directory(state_directory.prepare(self.root))).joinpath(*parts)

    def existing(self, *parts: str) -> Path | None:
        """Return a path in the state directory if it exists. Unlike `private`, this creates and moves nothing."""
        directory = state_directory.find(self.root)
        return path if directory and (path := directory.joinpath(*parts)).exists() else None

    def sources(self) -> list[Path]:
        """List the paths, existing or not, that decide which project and stack a command gets, and what that says."""
        here, stacks = Path.cwd(), self.root / "stacks"
        nearer = [directory / "Pulumi.yaml" for directory in (self.root, here, *here.parents)]
        used = [self.private("stacks", name, "identity") for name in self.stack_names()]
        return [*nearer, shared.records_directory(), stacks, *stacks.iterdir(), *used]

    def stack_names(self) -> list[str]:
        paths = (self.root / "stacks").glob("Pulumi.*.yaml")
        return sorted(path.name.removeprefix("Pulumi.").removesuffix(".yaml") for path in paths)

    def stack(self, name: str | None = None) -> "StackFiles":
        """Return the named stack.

        The default is AGENTVM_STACK, then the stack used on this computer, then one shared by another computer, then
        `local`, then the only stack.
        """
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
    """One stack's files: its stack file and roster (list of computers) in git, and its private keys and records."""

    project: Project
    name: str
    scratch: Path | None = None  # A temporary directory that stands in for the stack's private one.

    def __post_init__(self) -> None:
        if not re.fullmatch(r"[A-Za-z0-9][\w.-]{0,99}", self.name, re.ASCII):
            raise InputError(f"{self.name!r} cannot name a stack", "use letters, digits, `-`, `_` and `.`")

    @property
    def file(self) -> Path:
        return self.project.root / "stacks" / f"Pulumi.{self.name}.yaml"

    @property
    def used(self) -> bool:
        """Return whether `up` or `join` has ever run for this stack on this computer."""
        return self._has_private_path("identity")

    @property
    def joined(self) -> bool:
        """Return whether another computer created this stack."""
        return self._has_private_path("identity/joined") or (not self.used and self.roster_file.exists())

    @property
    def has_made_machines(self) -> bool:
        return self._has_private_path("seeds") and any(self.private("seeds").iterdir())

    @property
    def shares_cache(self) -> bool:
        """Return whether any other stack, in any project on this computer, may be using the image cache."""
        identities = (path for entry in registry.entries() for path in entry.state.glob("stacks/[!.]*/identity"))
        return any(path.parent != self.private() for path in identities)

    @property
    def roster_file(self) -> Path:
        return self.file.with_name(f"{self.name}.computers.json")

    def roster(self) -> Roster | None:
        try:
            return Roster.model_validate(json.loads(self.roster_file.read_bytes()))
        except FileNotFoundError:
            return None
        except ValueError:
            raise InputError(
                f"stacks/{self.roster_file.name} is damaged, or is a newer agentvm's",
                "finish the merge or restore it from git; or upgrade agentvm",
            ) from None

    @property
    def token_file(self) -> Path:
        """Return the file where `join` saves the API token. A joined computer may be unable to decrypt the stack's."""
        return self.private("token")

    def kept_token(self) -> str | None:
        if not self._has_private_path("token"):
            return None
        return formats.read_line(self.token_file, "delete it, and run `agentvm join`")

    def private(self, *parts: str) -> Path:
        return self.scratch.joinpath(*parts) if self.scratch else self.project.private("stacks", self.name, *parts)

    def on_scratch(self, directory: Path) -> "StackFiles":
        """Return this stack with its private files copied to a temporary directory, where any changes to them go."""
        if private := self.project.existing("stacks", self.name):
            shutil.copytree(private, directory / "stack", symlinks=True)
        project = self.project if self.project.existing() else Project(self.project.root, directory)
        return StackFiles(project, self.name, directory / "stack")

    def new_log(self, name: str) -> Path:
        path = self.private("logs", f"{name}.log")
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(b"")
        return path

    def load(self) -> Stack:
        return load_stack(self.file, self.held_slots())

    def slot_record(self, guest: str) -> Path:
        """Return the file that keeps other guests from taking this guest's slot for as long as its VM may exist."""
        return self.private("slots", guest)

    def held_slots(self) -> dict[str, int]:
        """Return each existing guest's slot: the number of its network link to the gateway VM.

        A stack that several computers share uses its committed roster, as this computer's records may be out of date.
        """
        roster = self.roster()
        return roster.slots if roster and (roster.is_shared or self.joined) else self.own_slots()

    def own_slots(self) -> dict[str, int]:
        """Return each guest's slot (the number of its network link) from this computer's records, not the roster."""
        slots = self.project.existing("stacks", self.name, "slots") if self.used else None
        fix = "delete it, and run `agentvm up`, which takes the slot from Pulumi's state"
        return {record.name: int(formats.read_line(record, fix)) for record in slots.glob("[a-z]*")} if slots else {}

    def _has_private_path(self, name: str) -> bool:
        return bool(self.project.existing("stacks", self.name, name))


def _find_root(start: Path) -> Path:
    """Return the nearest directory at or above `start` that has a Pulumi.yaml, as Pulumi itself does."""
    for directory in (start, *start.parents):
        if (directory / "Pulumi.yaml").is_file():
            return directory
    raise InputError(
        "there is no Pulumi.yaml here or above", f"change to a project, set {PROJECT_VARIABLE}, or run `agentvm init`"
    )


def load_stack(path: Path, held_slots: Mapping[str, int] | None = None) -> Stack:
    try:
        content = shared_settings.read_bytes(path)
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}", "name a stack file") from None
    where = path.name
    try:
        settings = shared_settings.complete(own := read_settings(content), path.parent)
        where += f" with {shared_settings.path_of(path.parent, own[SHARED]).name}" if own.get(SHARED) else ""
        return parse_stack(settings, held_slots)
    except InputError as error:
        raise InputError(f"{where}: {error.cause}", error.fix) from None
