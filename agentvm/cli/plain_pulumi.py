"""The shell function that `agentvm env` prints, and the program behind it.

Exported variables would follow the shell into other projects, and take their state and secrets along. This gives them
to `pulumi` alone, in the projects for which `env` was run, and checks at each call that they are still the stack's.
"""

import os
import shlex
import signal
import sys
from pathlib import Path
from typing import TYPE_CHECKING
from urllib.parse import unquote

from agentvm import process
from agentvm.cli import errors_as_text

if TYPE_CHECKING:
    from agentvm.project import StackFiles

_LIST = "_agentvm_stacks"  # A variable of the shell's, and not of the environment.
_WITHOUT_A_STACK = {"", "completion", "gen-completion", "help", "login", "logout", "plugin", "version"}
_WITHOUT_A_HOST = {"about", "cancel", "config", "stack", "state", "whoami"}
_TAKE_A_VALUE = {"-C", "--cwd", "-s", "--stack", "-v", "--verbose", "--color"}


def function_for(stack: "StackFiles") -> str:
    """For sh, bash and zsh. A later one keeps the projects of those before it."""
    program = shlex.join([sys.executable, "-I", "-m", "agentvm.cli.plain_pulumi"])
    entry = shlex.quote(" " + stack.file.as_uri().removeprefix("file://"))
    return f'{_LIST}="${{{_LIST}-}}"{entry};\npulumi() {{ {program} "${_LIST}" "$@"; }}'


def run(stack_files: list[Path], arguments: list[str]) -> int:
    from agentvm.engine.binary import require_pulumi

    words = [word for before, word in zip(["", *arguments], arguments, strict=False) if _is_word(before, word)]
    if (words or [""])[0] in _WITHOUT_A_STACK or not (stack := _stack_meant(stack_files, arguments)):
        signal.signal(signal.SIGPIPE, signal.SIG_DFL)  # Python ignores it, and so would whatever takes its place.
        os.execv(require_pulumi(), ["pulumi", *arguments])
    return _run_for(stack, words, arguments)


def _run_for(stack: "StackFiles", words: list[str], arguments: list[str]) -> int:
    from agentvm.engine import binding, recovery, secrets
    from agentvm.engine.binary import require_pulumi
    from agentvm.engine.cli import Engine
    from agentvm.project import program

    if words[0] in _WITHOUT_A_HOST:  # The stack's file need not be valid: `pulumi config` may be about to mend it.
        engine = Engine(stack)
    else:
        from agentvm.guest.deployment import Deployment

        engine = (deployment := Deployment(stack, stack.load())).engine()
        recovery.require_state(
            stack, deployment.host.installation.machines_in_use
        )  # `destroy` would run no step, and succeed.
    if words[:2] == ["stack", "import"] and (elsewhere := binding.in_named_backend(stack)):
        # The stack follows its state there, once it has left the old backend.
        engine = Engine(stack, moving_to=elsewhere)
        engine.select()
    if words[0] == "config" and any(word.partition("=")[0] == "--secret" for word in arguments):
        secrets.refuse_empty(stack)
    if words[:2] in (["stack", "rm"], ["stack", "remove"]):
        arguments = [*arguments, "--preserve-config"]  # The stack's file is what the user wrote.
    variables = engine.environment()
    program.provide_environment(stack.project)
    status = process.attach([require_pulumi(), *arguments], env=variables)
    engine.keep_copy()
    return status


def _stack_meant(stack_files: list[Path], arguments: list[str]) -> "StackFiles | None":
    from agentvm.project import Project, StackFiles
    from agentvm.project.program import PROJECT_FILES

    start = Path(_value(arguments, "-C", "--cwd") or ".").resolve()
    root = next((each for each in (start, *start.parents) if any((each / n).is_file() for n in PROJECT_FILES)), None)
    if not (root and (files := [file for file in stack_files if file.parents[1] == root])):
        return None
    project = Project(root)
    names = [(_value(arguments, "-s", "--stack") or "").rpartition("/")[2], files[-1].stem.removeprefix("Pulumi.")]
    return next((StackFiles(project, name) for name in names if name in project.stack_names()), None) or project.stack()


def _is_word(before: str, argument: str) -> bool:
    return not argument.startswith("-") and before not in _TAKE_A_VALUE


def _value(arguments: list[str], short: str, long: str) -> str | None:
    for argument, following in zip(arguments, [*arguments[1:], None], strict=True):
        if argument in (short, long):
            return following
        if argument.startswith((short, f"{long}=")):
            return argument.removeprefix(long).removeprefix(short).removeprefix("=")
    return None


def main() -> None:
    listed, *arguments = sys.argv[1:]
    with errors_as_text():
        sys.exit(run([Path(unquote(entry, errors="surrogateescape")) for entry in listed.split()], arguments))


if __name__ == "__main__":
    main()
