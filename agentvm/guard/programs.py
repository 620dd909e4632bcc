"""Finds the rule for each command in a script, and applies it.

A rule is a function that checks one program. It raises DeniedError, or returns the command's output (None if unknown).
"""

import os
import re
import shutil
from collections.abc import Callable

from agentvm.guard import (
    builtins,
    file_commands,
    find,
    forges,
    git,
    harmless,
    interpreters,
    patch,
    policy,
    stacks,
    subcommands,
    wrappers,
)
from agentvm.guard.denial import SECRET, UNKNOWN, DeniedError
from agentvm.guard.shell import Command

_RULES: dict[str, Callable[[Command], str | None]] = {
    name: rule
    for module in (builtins, file_commands, find, forges, git, interpreters, patch, stacks, wrappers)
    for names, rule in module.RULES.items()
    for name in names.split()
}


def check_command(command: Command) -> str:
    line = " ".join([command.name, *command.arguments])
    subcommands.check_subcommand(command)
    if _prints_secret_variable(command):
        raise DeniedError("credentials", "this prints a credential. Let the program use it without showing it.")
    if re.match(r"agentvm .*\bharden\b.* --undo", line):
        raise DeniedError("settings", "this removes the guardrails. Ask the user to do it.")
    # If an earlier part of this command line wrote the script that is being run, check the script's contents too.
    script = command.shell.files.written.get(command.resolve(command.program), "") if "/" in command.program else ""
    if script and re.match(r"(?!#!)|#!.*sh\b", script):
        return interpreters.check_shell_script(command, script, [command.program, *command.arguments])
    if plainer := harmless.equivalent(command):
        return check_command(command._replace(program=plainer[0], arguments=plainer[1:])) or UNKNOWN
    if command.name.startswith("git-"):
        command = command._replace(program="git", arguments=[command.name[4:], *command.arguments])
    for name in (command.name, *_alternative_names(command)):
        if rule := _RULES.get(name):
            printed = rule(command._replace(program=name))
            return UNKNOWN if printed is None else printed
    _check_unknown_program(command)
    return UNKNOWN


def _prints_secret_variable(command: Command) -> bool:
    if command.name == "printenv":
        return any(name in command.arguments for name in policy.unprintable_variables())
    return any(SECRET in text for text in (*command.arguments, command.stdin))


def _alternative_names(command: Command) -> list[str]:
    if command.name in _RULES:
        return []
    path = command.program if "/" in command.program else shutil.which(command.program.replace("\0", "")) or ""
    names = [command.name, os.path.basename(command.resolve(path)) if path else ""]
    # Strip versions, so that python3.13 becomes python and ld-linux-x86-64.so.2 becomes ld.so.
    return [re.sub(r"^ld[-.].*\bso\b.*", "ld.so", re.sub(r"(?<=[a-z])[\d.]+$", "", name)) for name in names]


def _check_unknown_program(command: Command) -> None:
    """Check a program with no rule. It may wrap git, agentvm or pulumi, or be git itself if its name is UNKNOWN."""
    arguments = command.arguments
    if command.name == UNKNOWN:
        git.check_git(command)
    elif "git" in arguments:
        git.check_git(command._replace(arguments=arguments[arguments.index("git") + 1 :]))
    elif "--" in arguments[:-2] and (wrapped := arguments[arguments.index("--") + 1 :])[0] in stacks.ALLOWLISTS:
        stacks.check_stack_command(command._replace(program=wrapped[0], arguments=wrapped[1:]))
    file_commands.check_path_arguments(command)
