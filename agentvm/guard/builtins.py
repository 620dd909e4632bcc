"""Simulations of commands that change the shell's state, or whose output can be worked out from their arguments."""

import binascii
import os
import re
import shlex
from contextlib import suppress

from agentvm.guard import listings, words
from agentvm.guard.denial import ENVIRONMENT, UNKNOWN
from agentvm.guard.options import ParsedArguments
from agentvm.guard.shell import Command


def _simulate_cd(command: Command) -> str:
    operands = ParsedArguments(command.arguments).operands
    goes_back = operands == ["-"] or command.name == "popd"
    default = "".join(command.shell.variables.get("OLDPWD" if goes_back else "HOME", [UNKNOWN]))
    command.shell.change_directory(operands[0] if operands and not goes_back else default)
    return ""


def _simulate_echo(command: Command) -> str:
    _, flags, text = re.split(r"^((?:-[neE]+ )*)", " ".join(command.arguments), maxsplit=1)
    text += "" if "n" in flags else "\n"
    return words.unescape(text) if "e" in flags else text


def _simulate_printf(command: Command) -> str:
    options = ParsedArguments(command.arguments, "-v", stop_at_operand=True)
    template, *values = options.operands or [""]

    def format_next_value(match: re.Match[str]) -> str:
        value = "%" if match[1] == "%" else values.pop(0) if values else ""
        return {"b": words.unescape(value), "q": shlex.quote(value)}.get(match[1], value)

    printed, count_before = "", None
    # printf repeats its format until the values run out. A format that uses no values is printed only once.
    while count_before is None or 0 < len(values) < count_before:
        count_before = len(values)
        printed += re.sub(r"%[-+ #\d.]*([a-zA-Z%])", format_next_value, words.unescape(template))
    for name in options.values("-v"):
        command.shell.variables[name] = [printed]
    return printed


def _simulate_read(command: Command) -> str:
    names = ParsedArguments(command.arguments, "-d -n -N -p -t -u").operands or ["REPLY"]
    fields = command.stdin.partition("\n")[0].split(None, len(names) - 1)
    command.shell.variables |= {name: fields[n : n + 1] or [UNKNOWN] for n, name in enumerate(names)}
    return ""


def _simulate_set(command: Command) -> str:
    arguments = [re.sub(r"^\+", "-", word) for word in command.arguments]
    if operands := ParsedArguments(arguments, "-o", stop_at_operand=True).operands:
        command.shell.variables["@"] = ["bash", *operands]
    return ""


def _simulate_shift(command: Command) -> str:
    command.shell.variables["@"] = command.shell.variables.get("@", [])[1:] or [UNKNOWN]
    return ""


def _check_alias(command: Command) -> str:
    for definition in command.arguments:
        command.shell.fork().run(definition.partition("=")[2])
    return ""


def _check_trap(command: Command) -> str:
    return command.shell.fork().run("".join(ParsedArguments(command.arguments).operands[:1]))


def _simulate_base64(command: Command) -> str:
    options = ParsedArguments(command.arguments, "-w")
    command.check_read(options.operands)
    if options.has("-d -D --decode") and UNKNOWN not in (text := command.read_text([*options.operands, "-"][0])):
        with suppress(ValueError):
            return binascii.a2b_base64(text).decode()
    return UNKNOWN


def _simulate_path_command(command: Command) -> str:
    path = (ParsedArguments(command.arguments).operands or [UNKNOWN])[0]
    directory, name = os.path.split(path)
    if directory == "." and UNKNOWN in name:  # An unknown name may have directories in it.
        directory = UNKNOWN
    return {"dirname": directory or UNKNOWN, "basename": name}.get(command.name) or command.resolve(path)


def _simulate_printenv(command: Command) -> str:
    names = ParsedArguments(command.arguments).operands
    values = [command.shell.variables.get(name, [UNKNOWN]) for name in names]
    return "".join(f"{''.join(value)}\n" for value in values) or ENVIRONMENT


def simulate_which(command: Command) -> str:
    return "".join(f"/usr/bin/{name}\n" for name in ParsedArguments(command.arguments).operands)


RULES = {
    "cd pushd popd": _simulate_cd,
    "pwd": lambda command: command.shell.cwd,
    "echo": _simulate_echo,
    "printf": _simulate_printf,
    "read": _simulate_read,
    "set": _simulate_set,
    "shift": _simulate_shift,
    "alias": _check_alias,
    "trap": _check_trap,
    "base64": _simulate_base64,
    "dirname basename realpath readlink": _simulate_path_command,
    "printenv": _simulate_printenv,
    "tr": lambda command: listings.simulate_rewriting(command.stdin),
    "which type": simulate_which,
    ": true false sleep exit return man tldr help whatis apropos whereis test [": lambda _: None,
}
