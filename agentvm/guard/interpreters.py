"""Code on the command line. A shell's is checked in full; another language's, for its plain calls on literals."""

import os
import re
import shlex
from contextlib import suppress

from agentvm.guard.command import Command
from agentvm.guard.denial import UNKNOWN, UncheckedError
from agentvm.guard.options import Options

_LITERAL = re.compile(r"""(?s:'''(.*?)'''|\"\"\"(.*?)\"\"\")|'((?:\\.|[^'\\\n])*)'|"((?:\\.|[^"\\\n])*)"|`([^`]*)`""")
# These look at the code once each literal has been swapped for its number, as in `open(§0, §1)`.
_ARGUMENTS = r"\b\s*(\((?:[^()]|\([^()]*\))*\)(?:\s*/\s*§\d+)*|[^;\n()]*)"
_RUNS = re.compile(
    r"\b(?:system|[pP]open|exec(?:[lv]p?e?|Sync|File|FileSync)?|spawn(?:Sync)?|run|call|check_call|check_output"
    rf"|getoutput|shell_exec|passthru){_ARGUMENTS}"
)
_OPENS = re.compile(
    r"\b(open(?:Sync)?|Path|read\w*|createReadStream|file_get_contents|getline|dotenv_values|copy\w*|write(?:Text)?File\w*"
    rf"|appendFile\w*|File\.write|file_put_contents|remove|unlink\w*|rm\w*|rename\w*|chmod\w*){_ARGUMENTS}(\)*\.\w+)?"
)
_CHANGES = re.compile(r"write|append|put_|remove|unlink|rm|rename|chmod")
_CODE_OPTIONS = {"python": "-c", "pypy": "-c", "php": "-r", "perl": "-e -E", "ruby": "-e", "lua": "-e"}


def run_script(command: Command, script: str, arguments: list[str]) -> str:
    shell = command.shell.fork()
    shell.variables["@"] = arguments
    return shell.run(script, "" if script == command.stdin else command.stdin)


def _shell(command: Command) -> str:
    arguments = ["-o" if word in ("+o", "+O") else word for word in command.arguments]
    options = Options(arguments, "-o -O --rcfile --init-file", first=True)
    first, *rest = ["-", *options.operands] if options.has("-s") else options.operands or ["-"]
    if options.has("-c --command"):
        script, arguments = first, rest or [command.program]
    else:
        command.reads([first, *rest])
        script, arguments = _given(command, first), [first, *rest]
    if re.search(f"^\\s*{UNKNOWN}+\\s*\\Z", script):
        raise UncheckedError("the shell is given a script that another program makes")
    return UNKNOWN if options.has("-n") else run_script(command, script, arguments) or UNKNOWN


def _given(command: Command, path: str) -> str:
    """A script that is part of the command line. One that was on the disk before is a program like any other."""
    if path in ("-", "/dev/stdin", "/dev/fd/0"):
        return command.stdin
    script = command.shell.files.written.get(command.resolve(path), "")
    return script if script.strip(f"{UNKNOWN}\n") or path.startswith("/pipe/") else ""


def _source(command: Command) -> str:
    command.reads(command.arguments[:1])
    return command.shell.run("".join(_given(command, path) for path in command.arguments[:1]))


def _eval(command: Command) -> str:
    command.shell.fork()  # Counts the depth.
    return command.shell.run(" ".join(command.arguments).removeprefix("-- "), command.stdin)


def _interpreter(command: Command) -> str | None:
    flags = _CODE_OPTIONS.get(command.name, "-e -p --eval --print")
    options = Options(command.arguments, f"{flags} -m -W -X -r --env-file", first=command.name.startswith("py"))
    if modules := options.values("-m") if command.name.startswith("py") else []:
        own = command.arguments[command.arguments.index(modules[0]) + 1 :] if modules[0] in command.arguments else []
        stand_in = {"json.tool": "cat", "venv": "mkdir"}.get(modules[0], modules[0])
        return command.shell.fork().call([stand_in, *own], command.stdin)
    code = options.values(flags)
    if options.operands[:1] == ["eval"] or code == ["e"]:  # deno eval, node -pe
        code = options.operands[-1:]
    command.reads(word for word in options.operands if word not in code)
    if options.has("-i") and command.name in ("perl", "ruby"):
        command.writes(options.operands)
    for text in code or [_given(command, [*options.operands, "-"][0])]:
        check_code(command, text)
    return None


def check_code(command: Command, code: str) -> None:
    literals: list[str] = []

    def number(found: re.Match[str]) -> str:
        literals.append(found[found.lastindex or 0])
        runs = found[0].startswith("`") and command.name in ("perl", "ruby", "php")
        return ("system({})" if runs else "{}").format(f"§{len(literals) - 1}")

    def among(arguments: str) -> list[str]:
        return [literals[int(n)] for n in re.findall(r"§(\d+)", arguments)]

    bare = _LITERAL.sub(number, code.replace("§", ""))
    for arguments in _RUNS.findall(bare):
        if given := among(re.split(r"\b\w+\s*=", arguments)[0]):
            with suppress(UncheckedError):  # Not every `run` is given a script.
                command.shell.fork().run(shlex.join(given) if given[1:] and " " not in given[0] else given[0])
    for function, arguments, method in _OPENS.findall(bare):
        given = among(arguments)
        writes = _CHANGES.search(function + method) or any(re.fullmatch(r"[wax][bt+]?|r\+|>.*", w) for w in given)
        home = re.search(r"home|HOME", arguments + method + "".join(given[:1]))
        paths = [word.lstrip("<> ") for word in given[: 1 if _CHANGES.search(function) else None]]
        paths += ["/".join(paths), *(f"~/{path.lstrip('/')}" for path in paths if home)]
        if not re.search(r"exists|is_", method):
            (command.writes if writes else command.reads)(os.path.expanduser(p) for p in paths if "\0" not in p)
        if function.startswith("copy"):
            command.writes(given[1:])


RULES = {
    "sh bash dash ash zsh ksh mksh fish csh tcsh rbash": _shell,
    "source .": _source,
    "eval": _eval,
    "python pypy node nodejs deno bun perl ruby php lua": _interpreter,
}
