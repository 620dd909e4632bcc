"""Commands that change the shell, or whose output the text alone tells."""

import binascii
import os
import re
import shlex
from contextlib import suppress

from agentvm.guard import words
from agentvm.guard.command import Command
from agentvm.guard.denial import UNKNOWN
from agentvm.guard.options import Options


def _cd(command: Command) -> str:
    operands = Options(command.arguments).operands
    name = "OLDPWD" if operands == ["-"] or command.name == "popd" else None if operands else "HOME"
    command.shell.enter("".join(command.shell.variables.get(name, [UNKNOWN])) if name else operands[0])
    return ""


def _echo(command: Command) -> str:
    said = " ".join(command.arguments)
    flags = re.match(r"(-[neE]+ )*", said)
    assert flags
    said = said[flags.end() :] + ("" if "n" in flags[0] else "\n")
    return words.unescape(said) if "e" in flags[0] else said


def _printf(command: Command) -> str:
    options = Options(command.arguments, "-v", first=True)
    form, *values = options.operands or [""]

    def fill(found: re.Match[str]) -> str:
        value = "%" if found[1] == "%" else values.pop(0) if values else ""
        return {"b": words.unescape(value), "q": shlex.quote(value)}.get(found[1], value)

    printed, left = "", -1
    while left and left != len(values):  # The format is used again while it uses values up.
        left = len(values)
        printed += re.sub(r"%[-+ #\d.]*([a-zA-Z%])", fill, words.unescape(form))
        left = left if values else 0
    for name in options.values("-v"):
        command.shell.variables[name] = [printed]
    return printed


def _read(command: Command) -> str:
    names = Options(command.arguments, "-d -n -N -p -t -u").operands or ["REPLY"]
    fields = command.stdin.partition("\n")[0].split(None, len(names) - 1)
    command.shell.variables |= {name: fields[n : n + 1] or [UNKNOWN] for n, name in enumerate(names)}
    return ""


def _set(command: Command) -> str:
    if operands := Options([re.sub(r"^\+", "-", word) for word in command.arguments], "-o", first=True).operands:
        command.shell.variables["@"] = ["bash", *operands]
    return ""


def _shift(command: Command) -> str:
    command.shell.variables["@"] = command.shell.variables.get("@", [])[1:] or [UNKNOWN]
    return ""


def _alias(command: Command) -> str:
    for definition in command.arguments:
        command.shell.fork().run(definition.partition("=")[2])
    return ""


def _trap(command: Command) -> str:
    return command.shell.fork().run("".join(Options(command.arguments).operands[:1]))


def _base64(command: Command) -> str:
    options = Options(command.arguments, "-w")
    command.reads(options.operands)
    if options.has("-d -D --decode") and UNKNOWN not in (text := command.text([*options.operands, "-"][0])):
        with suppress(ValueError):
            return binascii.a2b_base64(text).decode()
    return UNKNOWN


def _path(command: Command) -> str:
    path = (Options(command.arguments).operands or [UNKNOWN])[0]
    directory, name = os.path.split(path)
    return {"dirname": directory or UNKNOWN, "basename": name}.get(command.name) or command.resolve(path)


def which(command: Command) -> str:
    return "".join(f"/usr/bin/{name}\n" for name in Options(command.arguments).operands)


RULES = {
    "cd pushd popd": _cd,
    "pwd": lambda command: command.shell.cwd,
    "echo": _echo,
    "printf": _printf,
    "read": _read,
    "set": _set,
    "shift": _shift,
    "alias": _alias,
    "trap": _trap,
    "base64": _base64,
    "dirname basename realpath readlink": _path,
    "which type": which,
    ": true false sleep exit return man tldr help whatis apropos whereis tr test [": lambda _: None,
}
