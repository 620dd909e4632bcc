"""Commands that only seem to break a rule, such as `virtualenv .env`.

Each is recognized only with the options listed here. With any other, the command is judged by the usual rules.
"""

import re

from agentvm.guard.options import ParsedArguments
from agentvm.guard.shell import Command

_VALUE_OPTIONS = {
    "rg": "-g --glob --iglob -t --type --max-depth",
    "fd": "-t --type -d --max-depth -E --exclude",
    "virtualenv": "-p --python --prompt",
    "uv": "-p --python --prompt",
    "ruff": "--select --ignore --output-format --line-length",
    "ssh-keygen": "-f -E",
}
_FLAGS = {
    "rg": "--files --hidden --no-ignore -u -0 --null",
    "fd": "-H --hidden -I --no-ignore -u -g --glob -a -0",
    "virtualenv": "-q --system-site-packages",
    "uv": "-q --seed --system-site-packages",
    "ruff": "--check --diff --no-fix --no-cache --statistics -q --quiet",
    "ssh-keygen": "-l",
    "black": "--check --diff -q --quiet",
    "prettier": "--check -c -l --list-different",
    "mypy": "--strict --ignore-missing-imports",
    "eslint": "--quiet",
    **dict.fromkeys(("sh", "bash", "dash", "zsh"), "-n"),
}
_ONLY_CHECKING = {"--check", "--diff", "-c", "-l", "--list-different"}


def equivalent(command: Command) -> list[str] | None:
    """Return a plainer command that touches the same files in the same way, or None if none is known."""
    name = "fd" if command.name == "fdfind" else command.name
    match [name, *command.arguments]:
        case ["gh", "search", *_]:
            return ["true"]
        case ["yq", "eval" | "e" | "eval-all" | "ea", *rest] if len(ParsedArguments(rest).operands) > 1:
            return ["yq", *rest]

    value_options = _VALUE_OPTIONS.get(name, "")
    options = ParsedArguments(command.arguments, value_options)
    given = {option for option, _ in options.given}
    if not given <= {*value_options.split(), *_FLAGS.get(name, "").split()}:
        return None
    match [name, *options.operands]:
        case ["rg", *paths] if "--files" in given:
            return _find(paths, [glob for glob in options.values("-g --glob --iglob") if not glob.startswith("!")])
        case ["fd", pattern, *paths]:
            return _find(paths, ["*" + re.sub(r"[\\^$]", "", pattern) + "*"])
        case ["virtualenv", directory] | ["uv", "venv", directory]:
            return ["mkdir", "--", directory]
        case ["ruff", "check", *paths] | ["mypy" | "flake8" | "pylint" | "pyright" | "eslint" | "yamllint", *paths]:
            return ["wc", "--", *paths]
        case ["ruff", "format", *paths] | ["black" | "prettier", *paths] if given & _ONLY_CHECKING:
            return ["wc", "--", *paths]
        case ["ssh-keygen"] if "-l" in given:
            return ["wc", "--", *options.values("-f")]
        case ["sh" | "bash" | "dash" | "zsh"] if given:
            return ["true"]
    return None


def _find(directories: list[str], patterns: list[str]) -> list[str]:
    """Return a find command, whose simulated output names any .env file that a later command would be given."""
    return ["find", *directories, *(word for pattern in patterns or ["*"] for word in ("-name", pattern))]
