"""The `pulumi` shell function that `agentvm env` prints, and the program that the function runs.

Pulumi needs environment variables for the stack's backend and passphrase. If the shell exported them, they would also
apply to the user's other Pulumi projects. So this program sets them afresh for each `pulumi` call, after checking them,
and only in the projects for which `agentvm env` was run.
"""

import os
import shlex
import signal
import sys
from itertools import pairwise
from pathlib import Path
from typing import TYPE_CHECKING
from urllib.parse import unquote

from agentvm import process
from agentvm.cli.output import errors_as_text
from agentvm.engine.binary import require_pulumi

if TYPE_CHECKING:
    from agentvm.project import StackFiles

_STACK_LIST = "_agentvm_stacks"  # An unexported shell variable: the stack files for which `agentvm env` was run.
_COMMANDS_WITHOUT_STACK = {"", "completion", "gen-completion", "help", "login", "logout", "plugin", "version"}
_COMMANDS_WITHOUT_HOST = {"about", "cancel", "config", "stack", "state", "whoami"}
_OPTIONS_WITH_VALUE = {"-C", "--cwd", "-s", "--stack", "-v", "--verbose", "--color"}


def shell_function(stack: "StackFiles") -> str:
    """Return code for sh, bash and zsh that defines `pulumi` and adds this stack to the shell's list of stacks."""
    program = shlex.join([sys.executable, "-I", "-m", "agentvm.cli.plain_pulumi"])
    entry = shlex.quote(" " + stack.file.as_uri().removeprefix("file://"))
    return f'{_STACK_LIST}="${{{_STACK_LIST}-}}"{entry};\npulumi() {{ {program} "${_STACK_LIST}" "$@"; }}'


def main(stack_list: str, arguments: list[str]) -> int:
    """Run `pulumi` with these arguments, adding agentvm's variables if it acts on one of the listed stacks."""
    stack_files = [Path(unquote(entry, errors="surrogateescape")) for entry in stack_list.split()]
    words = _positional_arguments(arguments)
    needs_stack = bool(words) and words[0] not in _COMMANDS_WITHOUT_STACK
    if not (stack := _find_stack(stack_files, arguments) if needs_stack else None):
        signal.signal(signal.SIGPIPE, signal.SIG_DFL)  # Python ignores SIGPIPE, and `pulumi` would inherit that.
        os.execv(require_pulumi(), ["pulumi", *arguments])
    return _run_for_stack(stack, words, arguments)


def _run_for_stack(stack: "StackFiles", words: list[str], arguments: list[str]) -> int:
    from agentvm.engine import binding, passphrases, recovery
    from agentvm.engine.cli import Engine
    from agentvm.project import program

    if words[0] in _COMMANDS_WITHOUT_HOST:  # Skip loading the stack file, which `pulumi config` may be repairing.
        engine = Engine(stack)
    else:
        from agentvm.guest.deployment import Deployment

        deployment = Deployment(stack, stack.load())
        engine = deployment.engine()
        # Raise if Pulumi's state is lost but VMs exist, or `pulumi destroy` would delete nothing and report success.
        recovery.require_state(stack, deployment.host.installation.machines_in_use)
    if words[:2] == ["stack", "import"] and (new_backend := binding.in_named_backend(stack)):
        # The user has configured another backend and is importing the state there, so run Pulumi against that backend.
        engine = Engine(stack, moving_to=new_backend)
        engine.select()
    if words[0] == "config" and any(word.partition("=")[0] == "--secret" for word in arguments):
        passphrases.refuse_empty(stack)
    if words[:2] in (["stack", "rm"], ["stack", "remove"]):
        arguments = [*arguments, "--preserve-config"]  # Keep Pulumi from deleting the user's own stack file.
    variables = engine.environment()
    program.provide_environment(stack.project)
    status = process.attach([require_pulumi(), *arguments], env=variables)
    engine.back_up_state()
    return status


def _find_stack(stack_files: list[Path], arguments: list[str]) -> "StackFiles | None":
    """Return the stack that these Pulumi arguments act on, or None if `agentvm env` was not run for its project."""
    from agentvm.project import Project, StackFiles
    from agentvm.project.program import PROJECT_FILES

    start = Path(_option_value(arguments, "-C", "--cwd") or ".").resolve()
    root = next((each for each in (start, *start.parents) if any((each / n).is_file() for n in PROJECT_FILES)), None)
    files = [file for file in stack_files if file.parents[1] == root]
    if not (root and files):
        return None
    project = Project(root)
    requested = (_option_value(arguments, "-s", "--stack") or "").rpartition("/")[2]
    for name in (requested, files[-1].stem.removeprefix("Pulumi.")):
        if name in project.stack_names():
            return StackFiles(project, name)
    return project.stack()


def _positional_arguments(arguments: list[str]) -> list[str]:
    pairs = pairwise(["", *arguments])
    return [word for previous, word in pairs if not word.startswith("-") and previous not in _OPTIONS_WITH_VALUE]


def _option_value(arguments: list[str], short: str, long: str) -> str | None:
    for argument, following in zip(arguments, [*arguments[1:], None], strict=True):
        if argument in (short, long):
            return following
        if argument.startswith((short, f"{long}=")):
            return argument.removeprefix(long).removeprefix(short).removeprefix("=")
    return None


if __name__ == "__main__":
    with errors_as_text():
        sys.exit(main(sys.argv[1], sys.argv[2:]))
