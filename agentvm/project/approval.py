"""The user's approval of a project. It is needed because a project's files can run code and redirect the API token."""

import os
from pathlib import Path

from agentvm import progress
from agentvm.errors import InputError
from agentvm.project import copies, registry, state_directory


def require(root: Path) -> None:
    """Raise unless the project at `root` was created, joined or approved on this computer."""
    root = root.resolve()
    if (entry := registry.own_entry(root)) and entry.approved:
        return
    with registry.lock():  # Another command may be moving the project's state at this moment.
        entry = state_directory.find_or_create_entry(root)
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
        state_directory.update_location(root, state_directory.find_or_create_entry(root)).saved(approved=approved)


def record_new(root: Path) -> None:
    """Approve a project that `init` has just created. It does not inherit the state of a former project at `root`."""
    if os.path.lexists(root / registry.LINK) or registry.own_entry(root):
        record(root)
        return
    with registry.lock():
        for earlier in registry.entries():
            if earlier.root == str(root) and earlier.stacks_with_machines():
                progress.say("warning: an earlier project at this path still has machines; see `agentvm projects`")
        state_directory.update_location(root, registry.new_entry(root)).saved(approved=True)
