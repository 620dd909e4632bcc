"""Git commands that destroy work, show a credential, or move the hooks."""

import os
import re
import shlex
from collections.abc import Callable

from agentvm.guard import file_commands
from agentvm.guard.command import Command
from agentvm.guard.denial import UNKNOWN, DeniedError
from agentvm.guard.options import Options

_GLOBAL_VALUED = "-C -c --git-dir --work-tree --namespace --config-env --attr-source"
_VALUED = {
    "push": "-o --push-option --repo --receive-pack --exec",
    "clean": "-e --exclude",
    "checkout": "-b -B --orphan",
    "switch": "-c -C --create --orphan",
    "restore": "-s --source",
    "rebase": "-x --exec",
    "config": "-f --file --type --default",
    "stash": "-m --message",
}
# These see only the names of the files that they are given. An alias cannot have the name of a command.
_NAMES_ONLY = "check-ignore ls-files status rm reset restore checkout clean update-index rev-parse branch switch"
_COMMON = f"{_NAMES_ONLY} add commit diff log show push pull fetch merge rebase stash tag remote clone init grep config"
_RUNS_ITS_VALUE = re.compile(
    r"core\.(pager|editor|sshcommand|fsmonitor|askpass)|sequence\.editor|diff\.external|pager\."
)

_COMMIT_FIRST = "Commit or stash first, or name single files."
_ASK = "Ask the user to do it."


def check(command: Command) -> str | None:
    options = Options(command.arguments, _GLOBAL_VALUED, first=True)
    command = command.within(options.values("-C"))
    command.looks_at(["."])
    variables = {name: "".join(values) for name, values in command.shell.variables.items() if name.startswith("GIT_")}
    for name, value in variables.items():
        if name.startswith("GIT_CONFIG_KEY_"):
            _configure(command, value, variables.get(name.replace("KEY", "VALUE"), ""))
    for name, setting in options.given:
        key, _, value = setting.partition("=")
        if name in ("-c", "--config-env"):
            _configure(command, key, value if name == "-c" else "".join(command.shell.variables.get(value, [])))
    verb, *arguments = options.operands or ["help"]
    if verb not in _COMMON.split() and (alias := _alias(command, verb)):
        return _expand(command, alias, arguments)

    command, own = command._replace(arguments=arguments), Options(arguments, _VALUED.get(verb, ""))
    if "--help" in arguments[:1]:
        return None
    if verb in _LOSSES and (loss := _LOSSES[verb](command, own)):
        raise DeniedError("git", f"this `git {verb}` {loss}")
    _check_files(command, verb, own)
    _check_what_it_runs(command, verb, own)
    return command.shell.cwd if "--show-toplevel" in arguments else ".git" if "--git-dir" in arguments else None


def _push(_: Command, options: Options) -> str | None:
    forced = options.has("-f --force --force-with-lease --mirror") or any(w.startswith("+") for w in options.operands)
    deletes = options.has("-d --delete --prune") or any(re.match(":.", word) for word in options.operands)
    if (forced or deletes) and not options.has("-n --dry-run"):
        return f"overwrites or deletes commits on the remote. Push to a new branch, or {_ASK.lower()}"
    return None


def _checkout(command: Command, options: Options) -> str | None:
    paths = options.operands
    if "--" in command.arguments:
        paths = command.arguments[command.arguments.index("--") + 1 :]
    elif paths and not paths[0].endswith((".", "/")) and "*" not in paths[0]:
        paths = paths[1:]  # A branch, though a directory may have its name.
    return _discards(options.has("-f --force") or _is_wide(command, paths))


def _restore(command: Command, options: Options) -> str | None:
    index_only = options.has("-S --staged") and not options.has("-W --worktree")
    return _discards(not index_only and _is_wide(command, options.operands))


def _is_wide(command: Command, paths: list[str]) -> bool:
    """Putting back one file is an edit like any other."""
    return any(re.search(r"^:|[*?]|/$", path) or os.path.isdir(command.resolve(path)) for path in paths)


def _discards(does: bool) -> str | None:
    return f"discards uncommitted work. {_COMMIT_FIRST}" if does else None


def _deletes(does: bool) -> str | None:
    return f"deletes commits, or the last way back to them. {_ASK}" if does else None


_LOSSES: dict[str, Callable[[Command, Options], str | None]] = {
    "push": _push,
    "send-pack": _push,
    "checkout": _checkout,
    "restore": _restore,
    "reset": lambda _, o: _discards(o.has("--hard")),
    "clean": lambda _, o: _discards(not o.has("-n --dry-run")),
    "switch": lambda _, o: _discards(o.has("-f --force --discard-changes")),
    "rm": lambda c, o: _discards(o.has("-f --force") and not o.has("--cached") and _is_wide(c, o.operands)),
    "read-tree": lambda _, o: _discards(o.has("--reset") and o.has("-u")),
    "checkout-index": lambda _, o: _discards(o.has("-f --force") and o.has("-a --all") and not o.has("--prefix")),
    "worktree": lambda _, o: _discards(o.operands[:1] == ["remove"] and o.has("-f --force")),
    "branch": lambda _, o: _deletes(o.has("-D") or (o.has("-d --delete") and o.has("-f --force"))),
    "stash": lambda _, o: _deletes(o.operands[:1] in (["drop"], ["clear"])),
    "reflog": lambda _, o: _deletes(o.operands[:1] in (["expire"], ["delete"], ["drop"])),
    "update-ref": lambda _, o: _deletes(o.has("-d")),
    "gc": lambda _, o: _deletes(bool({"now", "all"} & set(o.values("--prune")))),
    "prune": lambda _, o: _deletes(not o.has("-n --dry-run")),
    "filter-branch": lambda _, o: _deletes(True),
    "filter-repo": lambda _, o: _deletes(not o.has("--analyze")),
}


def _check_files(command: Command, verb: str, options: Options) -> None:
    if verb.startswith("credential") and {"fill", "get"} & set(options.operands):
        raise DeniedError("credentials", "this prints a credential. Let git use it without showing it.")
    if verb == "config":
        command.reads(options.values("-f --file"))
        operands = options.operands[options.operands[:1] == ["set"] :]
        if len(operands) > 1 and not options.has("--get --get-all --get-regexp"):
            _configure(command, *operands[:2])
    elif verb in ("rm", "mv", "restore", "checkout") and not options.has("--cached --staged"):
        command.writes(options.operands)
    elif verb == "grep":
        command.shell.fork().call(["grep", *command.arguments])
    elif verb not in _NAMES_ONLY.split() and (verb != "log" or options.has("-p -u -L --patch")):
        prose = [word for word in command.arguments if re.fullmatch(r"-[a-z]*m|-[SG]", word)]
        arguments = [word for word in command.arguments if not word.startswith((":!", ":^", ":(exclude"))]
        command.reads(file_commands.named_paths(arguments, " ".join(prose)))
        command.writes(Options(arguments, "--output").values("--output"))


def _check_what_it_runs(command: Command, verb: str, options: Options) -> None:
    if verb == "rebase":
        for script in options.values("-x --exec"):
            command.shell.fork().run(script)
    elif (word := {"submodule": "foreach", "bisect": "run"}.get(verb)) and word in command.arguments:
        rest = Options(command.arguments[command.arguments.index(word) + 1 :], first=True).operands
        command.shell.fork().run(rest[0] if len(rest) == 1 else shlex.join(rest))


def _configure(command: Command, key: str, value: str) -> None:
    """What a setting would do later is judged now."""
    key = key.lower()
    shell = command.shell.fork()
    shell.variables = {name: values for name, values in shell.variables.items() if not name.startswith("GIT_CONFIG")}
    if key == "core.hookspath":
        raise DeniedError("settings", f"core.hooksPath replaces the repository's hooks. {_ASK}")
    if re.fullmatch(r"remote\..*\.(push=\+.*|mirror=(true|yes|on|1|))", f"{key}={value}"):
        raise DeniedError("git", f"{key} makes every push a forced one. {_ASK}")
    if key.startswith("alias."):
        _expand(command._replace(shell=shell), value, [])
        command.shell.files.written[f"git {key}"] = value
    elif _RUNS_ITS_VALUE.match(key):
        shell.run(value)


def _alias(command: Command, verb: str) -> str | None:
    if known := command.shell.files.written.get(f"git alias.{verb.lower()}"):
        return known
    if UNKNOWN in verb or "\0" in verb:
        return None
    import subprocess  # Only here, as most calls need not wait for it.

    directory = command.shell.cwd if os.path.isdir(command.shell.cwd) else "/"
    try:
        return subprocess.run(
            ["git", "config", "--get", f"alias.{verb}"], cwd=directory, capture_output=True, text=True
        ).stdout.strip()
    except FileNotFoundError:
        return None


def _expand(command: Command, alias: str, arguments: list[str]) -> str | None:
    if alias.startswith("!"):
        return command.shell.fork().run(f"{alias[1:]} {shlex.join(arguments)}")
    return check(command._replace(arguments=[*shlex.split(alias), *arguments]))


RULES = {"git": check}
