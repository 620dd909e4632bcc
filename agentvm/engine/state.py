"""A stack's Pulumi state, read where it lies, whatever Pulumi.yaml and the shell say by now."""

import json
import re
import tempfile
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import Any

from agentvm import files, process
from agentvm.engine import backends
from agentvm.engine.binary import require_pulumi
from agentvm.engine.resources import Resource, steps_of_kind
from agentvm.errors import FailedError, InputError
from agentvm.project.keys import Identity
from agentvm.project.layout import Project, StackFiles
from agentvm.text import tail

SHARE_STATE = (
    "run this on the computer that has it; or share it: there, run `agentvm rebind --backend URL` with a backend "
    "that both reach, and here set PULUMI_BACKEND_URL and PULUMI_CONFIG_PASSPHRASE"
)


class DamagedStateError(InputError):
    """A file backend's checkpoint cannot be read."""


@dataclass(frozen=True)
class State:
    exported: dict[str, Any]  # As `pulumi stack export` prints it. Its secrets are encrypted.

    @property
    def resources(self) -> list[Resource]:
        return [Resource(entry) for entry in self._deployment.get("resources") or []]

    @property
    def claim(self) -> Mapping[str, Any] | None:
        """The inputs of the step that every stack of agentvm's makes first and deletes last."""
        return next((each.inputs for each in steps_of_kind(self.resources, "Claim")), None)

    @property
    def is_another_programs(self) -> bool:
        made = [each for each in self.resources if each.stored.get("custom") and "pulumi:providers:" not in each.urn]
        return bool(made) and not self.claim

    @property
    def written(self) -> datetime:
        return datetime.fromisoformat(self._deployment["manifest"]["time"])

    def is_of(self, stack: StackFiles) -> bool:
        """By the stack's random owner tag, which no rename changes."""
        return bool(self.claim and self.claim["owner"] == owner_of(stack))

    def renamed(self, project: str, stack: str) -> "State":
        """As `pulumi stack rename` would leave it."""
        if not self.resources:
            return self
        old_stack, old_project = self.resources[0].urn.removeprefix("urn:pulumi:").split("::")[:2]
        text = json.dumps(self.exported).replace(
            f'"urn:pulumi:{old_stack}::{old_project}::', f'"urn:pulumi:{stack}::{project}::'
        )
        root = "::pulumi:pulumi:Stack::"
        return State(json.loads(text.replace(f'{root}{old_project}-{old_stack}"', f'{root}{project}-{stack}"')))

    @property
    def _deployment(self) -> dict[str, Any]:
        return self.exported.get("deployment") or {}


@dataclass(frozen=True)
class Location:
    """The three names by which Pulumi finds a state."""

    project: Project
    backend: str
    project_name: str
    stack_name: str

    def __str__(self) -> str:
        return f"{self.project_name}/{self.stack_name} in {backends.shown(self.project, self.backend)}"

    @property
    def file(self) -> Path | None:
        directory = backends.directory(self.project, self.backend)
        return directory and directory / ".pulumi" / "stacks" / self.project_name / f"{self.stack_name}.json"

    def read(self) -> State | None:
        """Return None if the backend has no such stack."""
        if file := self.file:
            if file.exists():
                return self._read_file(file)
            # Pulumi alone reads a checkpoint that is compressed, or is in the layout from before it had projects.
            others = [file.with_suffix(".json.gz"), file.with_suffix(".json.zst"), file.parent.parent / file.name]
            if not any(path.exists() for path in others):
                return None
        printed = self._run(["export"], {})
        return None if printed is None else State(json.loads(printed))

    def holds(self, stack: StackFiles) -> bool:
        return bool((state := self.read()) and state.is_of(stack))

    def neighbours(self) -> list["Location"]:
        """Return all that a file backend holds, since a state may have been given any name."""
        found = sorted(self.file.parent.parent.glob("*/*.json")) if self.file else []
        return [Location(self.project, self.backend, path.parent.name, path.stem) for path in found]

    def clear_torn_writes(self) -> None:
        """The checkpoint is swapped whole, but not the optional metadata beside it. Cut short, that hides the stack."""
        if not (file := self.file):
            return
        for path in (*file.parent.glob(f"{file.name}*.attrs"), *file.parents[2].glob("*.attrs")):
            try:
                json.loads(path.read_bytes())
            except ValueError:
                path.unlink()
        if (layout := file.parents[2] / "meta.yaml").exists() and not re.search(rb"version: \d", layout.read_bytes()):
            raise InputError(f"{layout} is damaged", "write `version: 1` in it")

    def remove(self, variables: Mapping[str, str]) -> None:
        """Delete the state and none of what it describes. `variables` has its passphrase."""
        self._run(["rm", "--yes", "--force", "--preserve-config"], variables)

    def _read_file(self, file: Path) -> State:
        try:
            stored = json.loads(file.read_bytes())
            checkpoint = {
                key.lower(): value for key, value in stored.pop("checkpoint").items()
            }  # An import capitalises.
            return State(stored | {"deployment": checkpoint.get("latest")})
        except (ValueError, LookupError, TypeError, AttributeError):
            fix = "run `agentvm rebind`, which puts back agentvm's copy of it; or restore it from a backup"
            raise DamagedStateError(f"{file}, which is Pulumi's state, is damaged", fix) from None

    def _run(self, arguments: list[str], variables: Mapping[str, str]) -> bytes | None:
        """In a project that has the name and nothing else."""
        with tempfile.TemporaryDirectory() as scratch:
            Path(scratch, "Pulumi.yaml").write_text(json.dumps({"name": self.project_name, "runtime": "python"}))
            own = {backends.VARIABLE: backends.url(self.project, self.backend), "PULUMI_SKIP_UPDATE_CHECK": "true"}
            command: process.Command = [
                require_pulumi(),
                "--non-interactive",
                "stack",
                *arguments,
                "--stack",
                self.stack_name,
            ]
            result = process.run(command, check=False, env={**variables, **own}, cwd=Path(scratch))
        if result.returncode and not re.search(rb"no stack named", result.stderr):
            raise FailedError(f"Pulumi cannot get at {self}: {tail(result.stderr, 5)}", "mend that, and try again")
        return None if result.returncode else result.stdout


def owner_of(stack: StackFiles) -> str | None:
    """Return the stack's owner tag, without making one."""
    if stack.used:
        return Identity(stack).owner
    return roster.owner if (roster := stack.roster()) else None


def keep_copy(stack: StackFiles, state: State | None) -> None:
    """For `rebind` to put back. An empty state never takes its place, as that may be what a loss left."""
    if state and state.is_of(stack):
        files.write(_copy(stack), json.dumps(state.exported), 0o600)


def kept_copy(stack: StackFiles) -> State | None:
    try:
        return State(dict(json.loads(_copy(stack).read_bytes())))
    except FileNotFoundError:
        return None
    except (ValueError, TypeError):
        raise InputError(f"{_copy(stack)} is damaged", "delete it, and restore the state from a backup") from None


def _copy(stack: StackFiles) -> Path:
    return stack.private("state-copy.json")
