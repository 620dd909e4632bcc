"""Records each machine as it was created, which the stack file no longer shows once it has been edited.

A Pulumi step sees only its own inputs, so it reads about other machines here. Every refresh rewrites the records.
A guest's encrypted Claude Code sign-in is stored here too, for `run --fresh` to restore.
"""

import threading
from collections.abc import Collection
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel, ValidationError

from agentvm import files, formats
from agentvm.project import StackFiles
from agentvm.spec import Machine

_EDIT_LOCK = threading.Lock()


class MachineRecord(BaseModel):
    version: Literal[1] = 1
    machine: Machine
    firewall: str | None = None  # The .fw text with which the machine was last started.
    vm: str | None = None  # The `vm` input of the machine's steps, which changes when its VM is replaced.
    is_blank: bool = False  # True until the first delivery to a new disk. Before that, nobody can have logged in.


def find(stack: StackFiles, name: str) -> MachineRecord | None:
    try:
        return MachineRecord.model_validate_json(formats.read(_path(stack, name)))
    except (FileNotFoundError, ValidationError):
        return None  # The next refresh rewrites the record.


def machines(stack: StackFiles) -> list[Machine]:
    records = (find(stack, path.stem) for path in sorted(stack.private("made").glob("[!.]*.json")))
    return [record.machine for record in records if record]


def update(stack: StackFiles, machine: Machine, **fields: Any) -> None:
    """Create the machine's record, or update the given fields. A machine with a new identity starts a new record."""
    with _EDIT_LOCK:
        before = find(stack, machine.name)
        base = before if before and before.machine.identity == machine.identity else MachineRecord(machine=machine)
        if (record := base.model_copy(update={"machine": machine, **fields})) != before:
            files.write(_path(stack, machine.name), record.model_dump_json())


def mark_configured(stack: StackFiles, name: str) -> None:
    """Record that the machine has been configured, so its disk may hold work from now on."""
    if record := find(stack, name):
        update(stack, record.machine, is_blank=False)


def forget(stack: StackFiles, machine: Machine) -> None:
    _path(stack, machine.name).unlink(missing_ok=True)


def keep_only(stack: StackFiles, identities: Collection[str]) -> None:
    """Delete the record of each guest that is not in `identities`, as another computer may have removed it."""
    with _EDIT_LOCK:
        for machine in machines(stack):
            if not machine.slots and machine.identity not in identities:
                forget(stack, machine)


def _path(stack: StackFiles, name: str) -> Path:
    return stack.private("made", f"{name}.json")


def sign_in_path(stack: StackFiles, guest: str) -> Path:
    """Return the file that holds the sign-in from before the guest's first job. It is empty if there was none."""
    return stack.private("sign-ins", guest)


def forget_sign_in(stack: StackFiles, guest: str) -> None:
    """Delete the saved sign-in of a guest that is new or back at `base`, so that the owner can sign in again."""
    sign_in_path(stack, guest).unlink(missing_ok=True)
