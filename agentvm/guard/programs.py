"""Which rule a command falls under. Each rule raises DeniedError, or returns what the command would print."""

import os
import re
import shutil
from collections.abc import Callable

from agentvm.guard import builtins, file_commands, git, interpreters, policy, stacks, wrappers
from agentvm.guard.command import Command
from agentvm.guard.denial import SECRET, UNKNOWN, DeniedError

_RULES: dict[str, Callable[[Command], str | None]] = {
    name: rule
    for module in (builtins, file_commands, git, interpreters, stacks, wrappers)
    for names, rule in module.RULES.items()
    for name in names.split()
}

_PRINTS_A_CREDENTIAL = re.compile(
    r"(gh|glab) auth (token|status( .*)? (-a?t|--show-token))|gpg2? .*--export-secret"
    r"|aws configure (export-credentials|get .*secret)"
    r"|gcloud auth .*print-\w+-token|kubectl config view .*--raw|security (find-\w+-password|dump-keychain)"
    r"|secret-tool (lookup|search)|docker-credential-\S+ get"
)


def check(command: Command) -> str:
    line = " ".join([command.name, *command.arguments])
    if _PRINTS_A_CREDENTIAL.match(line) or _shows_a_variable(command):
        raise DeniedError("credentials", "this prints a credential. Let the program use it without showing it.")
    if re.match(r"agentvm .*\bharden\b.* --undo", line):
        raise DeniedError("settings", "this takes the guardrails away. Ask the user to do it.")
    # A script that the same line wrote is part of the line.
    script = command.shell.files.written.get(command.resolve(command.program), "") if "/" in command.program else ""
    if script and re.match(r"(?!#!)|#!.*sh\b", script):
        return interpreters.run_script(command, script, [command.program, *command.arguments])
    if command.name.startswith("git-"):
        command = command._replace(program="git", arguments=[command.name[4:], *command.arguments])
    for name in (command.name, *_other_names(command)):
        if rule := _RULES.get(name):
            printed = rule(command._replace(program=name))
            return UNKNOWN if printed is None else printed
    _any_program(command)
    return UNKNOWN


def _shows_a_variable(command: Command) -> bool:
    if command.name == "printenv" and not policy.IN_GUEST:
        return any(name in command.arguments for name in policy.SECRET_VARIABLES)
    return any(SECRET in text for text in (*command.arguments, command.stdin))


def _other_names(command: Command) -> list[str]:
    if command.name in _RULES:
        return []
    path = command.program if "/" in command.program else shutil.which(command.program.replace("\0", "")) or ""
    names = [command.name, os.path.basename(command.resolve(path)) if path else ""]
    # python3.13, ld-linux-x86-64.so.2
    return [re.sub(r"^ld[-.].*\bso\b.*", "ld.so", re.sub(r"(?<=[a-z])[\d.]+$", "", name)) for name in names]


def _any_program(command: Command) -> None:
    """It may be a runner that is not listed, or git under a name that only running the command would give."""
    arguments = command.arguments
    if command.name == UNKNOWN:
        git.check(command)
    elif "git" in arguments:
        git.check(command._replace(arguments=arguments[arguments.index("git") + 1 :]))
    elif "--" in arguments[:-2] and (wrapped := arguments[arguments.index("--") + 1 :])[0] in stacks.PROGRAMS:
        stacks.check(command._replace(program=wrapped[0], arguments=wrapped[1:]))
    file_commands.may_change(command)
