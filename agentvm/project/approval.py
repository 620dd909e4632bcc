"""Which projects may be used when they are merely found. A project is code, and names where a token is sent."""

import os
from pathlib import Path

from agentvm import progress
from agentvm.errors import InputError
from agentvm.project import copies, registry, state_directory


def require(root: Path) -> None:
    if (entry := registry.own_entry(root := root.resolve())) and entry.approved:
        return
    with registry.lock():  # Another command may be moving the project's state at this moment.
        entry = state_directory.own_or_new(root)
        if entry.approved or (not entry.has_state and copies.was_used_here(root)):
            return
    join = "; on a second computer, run `agentvm join` instead" if copies.can_join(root) else ""
    raise InputError(
        f"the project in {root} is not one that this computer has made, joined or approved",
        f"read its __main__.py and stacks/, which would run as you, then run `agentvm approve`{join}",
    )


def record(root: Path, *, approved: bool = True) -> None:
    root = root.resolve()
    with registry.lock():
        state_directory.note_place(root, state_directory.own_or_new(root)).saved(approved=approved)


def record_new(root: Path) -> None:
    """For a project that `init` has just made, which succeeds none that was at its path."""
    if os.path.lexists(root / registry.LINK) or registry.own_entry(root):
        record(root)
        return
    with registry.lock():
        for earlier in registry.entries():
            if earlier.root == str(root) and earlier.stacks_with_machines():
                progress.say("warning: an earlier project at this path still has machines; see `agentvm projects`")
        state_directory.note_place(root, registry.new_entry(root)).saved(approved=True)
