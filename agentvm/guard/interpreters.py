"""Rules for shells and interpreters that are given code on the command line.

Shell code is checked in full. In other languages, the guard checks only file and process calls on string literals.
"""

import os
import re
import shlex
from contextlib import suppress

from agentvm.guard import policy, removal, tokens
from agentvm.guard.denial import ANY_UNKNOWN, TOKEN, UNKNOWN, UncheckableError
from agentvm.guard.options import ParsedArguments
from agentvm.guard.shell import STDIN_PATHS, Command

_STRING = re.compile(r"""(?s:'''(.*?)'''|\"\"\"(.*?)\"\"\")|'((?:\\.|[^'\\\n])*)'|"((?:\\.|[^"\\\n])*)"|`([^`]*)`""")
# The patterns below run on code whose string literals have been replaced by §0, §1 and so on, as in `open(§0, §1)`.
_ARGUMENTS = r"\b\s*(\((?:[^()]|\([^()]*\))*\)(?:\s*/\s*§\d+)*|[^;\n()]*)"
_PROCESS_CALL = re.compile(
    r"\b(?:system|[pP]open|exec(?:[lv]p?e?|Sync|File|FileSync)?|spawn(?:Sync)?|run|call|check_call|check_output"
    rf"|getoutput|shell_exec|passthru){_ARGUMENTS}"
)
_FILE_CALL = re.compile(
    r"\b(open(?:Sync)?|Path|read\w*|createReadStream|file_get_contents|getline|dotenv_values|copy\w*|write(?:Text)?File\w*"
    rf"|appendFile\w*|File\.write|file_put_contents|remove|unlink\w*|rm\w*|rename\w*|chmod\w*){_ARGUMENTS}(\)*\.\w+)?"
)
_WRITERS = re.compile(r"write|append|put_|remove|unlink|rm|rename|chmod")
_PRINTED_VARIABLE = re.compile(
    r"(?:(?:^|; *)(?:print|puts|console\.log)[ (]|\A)(?:os\.environ(?:\.get)?|os\.getenv|process\.env|\$?ENV)"
    r"""[.\[({]["']?(\w+)["']?[\])}]* *(?:;|$)""",
    re.MULTILINE,
)
_CODE_OPTIONS = {"python": "-c", "pypy": "-c", "php": "-r", "perl": "-e -E", "ruby": "-e", "lua": "-e"}


def check_shell_script(command: Command, script: str, arguments: list[str]) -> str:
    shell = command.shell.fork()
    shell.variables["@"] = arguments
    return shell.run(script, "" if script == command.stdin else command.stdin)


def _check_shell(command: Command) -> str:
    arguments = ["-o" if word in ("+o", "+O") else word for word in command.arguments]
    options = ParsedArguments(arguments, "-o -O --rcfile --init-file", stop_at_operand=True)
    first, *rest = ["-", *options.operands] if options.has("-s") else options.operands or ["-"]
    if options.has("-c --command"):
        script, arguments = first, rest or [command.program]
    else:
        command.check_read([first, *rest])
        script, arguments = _inline_script(command, first), [first, *rest]
    if re.match(rf"\s*(\./)?{ANY_UNKNOWN}\s*" + ("$" if script == command.stdin else r"\Z"), script, re.MULTILINE):
        raise UncheckableError("the shell would run a script that another program generates")
    return UNKNOWN if options.has("-n") else check_shell_script(command, script, arguments) or UNKNOWN


def _inline_script(command: Command, path: str) -> str:
    """Return the script at `path` if the checked command line itself supplies it, by a pipe or a write. Else, ""."""
    if path in STDIN_PATHS:
        return command.stdin
    script = command.shell.files.written.get(command.resolve(path), "")
    return script if re.sub(f"{ANY_UNKNOWN}|\n", "", script) or path.startswith("/pipe/") else ""


def _check_source(command: Command) -> str:
    command.check_read(command.arguments[:1])
    return command.shell.run("".join(_inline_script(command, path) for path in command.arguments[:1]))


def _check_eval(command: Command) -> str:
    command.shell.fork()  # The subshell is not used: fork() is called only to enforce the nesting limit.
    return command.shell.run(" ".join(command.arguments).removeprefix("-- "), command.stdin)


def _check_interpreter(command: Command) -> str | None:
    flags = _CODE_OPTIONS.get(command.name, "-e -p --eval --print")
    is_python = command.name.startswith("py")
    options = ParsedArguments(command.arguments, f"{flags} -m -W -X -r --env-file", stop_at_operand=is_python)
    if is_python and (modules := options.values("-m")):
        rest = command.arguments[command.arguments.index(modules[0]) + 1 :] if modules[0] in command.arguments else []
        equivalent = {"json.tool": "cat", "venv": "mkdir"}.get(modules[0], modules[0])
        return command.shell.fork().call([equivalent, *rest], command.stdin)
    code = options.values(flags)
    if options.operands[:1] == ["eval"] or code == ["e"]:  # `deno eval CODE` or `node -pe CODE`.
        code = options.operands[-1:]
    command.check_read(word for word in options.operands if word not in code)
    if options.has("-i") and command.name in ("perl", "ruby"):
        command.check_write(options.operands)
    texts = code or [_inline_script(command, [*options.operands, "-"][0])]
    for text in texts:
        check_code(command, text)
    printed = {name for text in texts for name in _PRINTED_VARIABLE.findall(text)}
    return TOKEN if printed & {*policy.unprintable_variables(), *tokens.variables()} else None


def check_code(command: Command, code: str) -> None:
    """Check the commands and file paths that appear as string literals in code such as Python, Perl or awk."""
    literals: list[str] = []

    def replace_with_index(match: re.Match[str]) -> str:
        literals.append(match[match.lastindex or 0])
        runs = match[0].startswith("`") and command.name in ("perl", "ruby", "php")
        return ("system({})" if runs else "{}").format(f"§{len(literals) - 1}")

    def literals_in(arguments: str) -> list[str]:
        return [literals[int(n)] for n in re.findall(r"§(\d+)", arguments)]

    skeleton = _STRING.sub(replace_with_index, code.replace("§", ""))
    for arguments in _PROCESS_CALL.findall(skeleton):
        if strings := literals_in(re.split(r"\b\w+\s*=", arguments)[0]):
            with suppress(UncheckableError):  # A function named `run` may be given text that is not a shell script.
                command.shell.fork().run(shlex.join(strings) if strings[1:] and " " not in strings[0] else strings[0])
    for function, arguments, method in _FILE_CALL.findall(skeleton):
        strings = literals_in(arguments)
        write_mode = any(re.fullmatch(r"[wax][bt+]?|r\+|>.*", string) for string in strings)
        home = re.search(r"home|HOME", arguments + method + "".join(strings[:1]))
        paths = [word.lstrip("<> ") for word in strings[: 1 if _WRITERS.search(function) else None]]
        paths += ["/".join(paths), *(f"~/{path.lstrip('/')}" for path in paths if home)]
        if not re.search(r"exists|is_", method):
            check = command.check_write if write_mode or _WRITERS.search(function + method) else command.check_read
            check(os.path.expanduser(path) for path in paths if "\0" not in path)
        if function.startswith("rm") and re.match(r"\(?\s*§\d+\s*([,)]|$)", arguments) and "\0" not in strings[0]:
            removal.check_removal(command, strings[:1], recursive=not function.startswith("rmdir"))
        if function.startswith("copy"):
            command.check_write(strings[1:])


RULES = {
    "sh bash dash ash zsh ksh mksh fish csh tcsh rbash": _check_shell,
    "source .": _check_source,
    "eval": _check_eval,
    "python pypy node nodejs deno bun perl ruby php lua": _check_interpreter,
}
