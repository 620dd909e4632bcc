"""Each machine as it was made, which the stack file no longer says once it has been edited.

It is a copy of what Pulumi's state has, for the steps, which each see only their own part. Every refresh renews it.
"""

import threading
from collections.abc import Collection
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel, ValidationError

from agentvm import files, formats
from agentvm.project import StackFiles
from agentvm.spec import Machine

_EDITING = threading.Lock()


class Made(BaseModel):
    version: Literal[1] = 1
    machine: Machine
    firewall: str | None = None  # The .fw text that it was last started behind.
    vm: str | None = None  # As in the steps that follow its VM.
    is_blank: bool = False  # Nothing has been delivered to it since its disk was new, so nobody can have logged in.


def find(stack: StackFiles, name: str) -> Made | None:
    try:
        return Made.model_validate_json(formats.read(_path(stack, name)))
    except (FileNotFoundError, ValidationError):
        return None  # The next refresh writes it again.


def machines(stack: StackFiles) -> list[Machine]:
    records = (find(stack, path.stem) for path in sorted(stack.private("made").glob("[!.]*.json")))
    return [record.machine for record in records if record]


def note(stack: StackFiles, machine: Machine, **facts: Any) -> None:
    with _EDITING:
        before = find(stack, machine.name)
        known = before if before and before.machine.identity == machine.identity else Made(machine=machine)
        if (record := known.model_copy(update={"machine": machine, **facts})) != before:
            files.write(_path(stack, machine.name), record.model_dump_json())


def note_delivery(stack: StackFiles, name: str) -> None:
    if record := find(stack, name):
        note(stack, record.machine, is_blank=False)


def forget(stack: StackFiles, machine: Machine) -> None:
    _path(stack, machine.name).unlink(missing_ok=True)


def keep_only(stack: StackFiles, identities: Collection[str]) -> None:
    """Forget the guests that another computer has removed."""
    with _EDITING:
        for machine in machines(stack):
            if not machine.slots and machine.identity not in identities:
                forget(stack, machine)


def _path(stack: StackFiles, name: str) -> Path:
    return stack.private("made", f"{name}.json")
