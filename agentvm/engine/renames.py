"""Detecting a renamed stack file. A stack's keys and machines keep the name that it was created with."""

from agentvm.engine import binding
from agentvm.engine.state import owner_of
from agentvm.errors import InputError
from agentvm.project.layout import StackFiles


def require_own_name(stack: StackFiles) -> None:
    """Raise if a seemingly new stack is probably an existing one whose file has been renamed."""
    if stack.used or not (former := _find_former_name(stack)):
        return
    raise InputError(
        f"the stack {former.name} was made on this computer and has lost its file, and {stack.name} was not made here",
        f"if it was renamed, run `{binding.rebind_command(stack, '--back-to', former.name)}`, as a stack keeps its "
        f"name until `down --all`; if not, restore stacks/{former.file.name}",
    )


def require_file(stack: StackFiles) -> None:
    """Raise if the stack file is missing, as it is for a step that still has a renamed stack's original name."""
    if not stack.file.exists():
        raise InputError(
            f"this stack was made as {stack.name}, and there is no stacks/{stack.file.name}",
            f"if it was renamed, run `agentvm rebind --back-to {stack.name}`; if not, restore that file",
        )


def _find_former_name(stack: StackFiles) -> StackFiles | None:
    """Return a stack that was used on this computer, has no stack file, and may have been renamed to `stack`."""
    directory = stack.project.existing("stacks")
    names = sorted(path.parent.name for path in directory.glob("[!.]*/identity")) if directory else []
    lost = [each for name in names if not (each := StackFiles(stack.project, name)).file.exists()]
    if roster := stack.roster():
        return next((each for each in lost if owner_of(each) == roster.owner), None)
    return next((each for each in lost if each.has_made_machines or each.roster_file.exists()), None)
