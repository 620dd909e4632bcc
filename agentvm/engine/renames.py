"""Recognising a stack whose file has been renamed. Its keys and its machines go by the name that it was made with."""

from agentvm.engine import binding, state
from agentvm.errors import InputError
from agentvm.project.layout import StackFiles


def require_own_name(stack: StackFiles) -> None:
    """Refuse to take a stack for a new one while another has machines, or keys that a node knows, and no file."""
    if stack.used or not (former := next(iter(_former_names(stack)), None)):
        return
    raise InputError(
        f"the stack {former.name} was made on this computer and has lost its file, and {stack.name} was not made here",
        f"if it was renamed, run `{binding.command(stack, '--back-to', former.name)}`, as a stack keeps its name "
        f"until `down --all`; if not, restore stacks/{former.file.name}",
    )


def require_file(stack: StackFiles) -> None:
    """For a step, which knows the stack by the name that it was made with."""
    if not stack.file.exists():
        raise InputError(
            f"this stack was made as {stack.name}, and there is no stacks/{stack.file.name}",
            f"if it was renamed, run `agentvm rebind --back-to {stack.name}`; if not, restore that file",
        )


def _former_names(stack: StackFiles) -> list[StackFiles]:
    """Return the stacks that this one may be, under another name."""
    directory = stack.project.existing("stacks")
    made = sorted(path.parent.name for path in directory.glob("[!.]*/identity")) if directory else []
    lost = [each for name in made if not (each := StackFiles(stack.project, name)).file.exists()]
    if roster := stack.roster():
        return [each for each in lost if state.owner_of(each) == roster.owner]
    return [each for each in lost if each.has_made_machines or each.roster_file.exists()]
