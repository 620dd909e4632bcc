"""The rule for git, which denies commands that destroy work, print a credential or replace the hooks."""

import os
import re
import shlex
from collections.abc import Callable
from pathlib import Path

from agentvm.guard import file_commands, listings
from agentvm.guard.denial import CHANGED_FILES, UNKNOWN, DeniedError
from agentvm.guard.options import ParsedArguments
from agentvm.guard.shell import Command

_GLOBAL_VALUE_OPTIONS = "-C -c --git-dir --work-tree --namespace --config-env --attr-source"
_VALUE_OPTIONS = {
    "push": "-o --push-option --repo --receive-pack --exec",
    "clean": "-e --exclude",
    "checkout": "-b -B --orphan",
    "switch": "-c -C --create --orphan",
    "restore": "-s --source",
    "rebase": "-x --exec",
    "config": "-f --file --type --default",
    "stash": "-m --message",
}
# These git subcommands never print the contents of the files that they are given, so they may name a secret file.
_NAME_ONLY = "check-ignore ls-files status rm reset restore checkout clean update-index rev-parse branch switch"
# Git ignores an alias that has the name of a built-in subcommand, so these need no slow alias lookup.
_BUILTIN = f"{_NAME_ONLY} add commit diff log show push pull fetch merge rebase stash tag remote clone init grep config"
_SETTING_THAT_NAMES_A_COMMAND = re.compile(
    r"core\.(pager|editor|sshcommand|fsmonitor|askpass)|sequence\.editor|diff\.external|pager\."
)
_LONG_AGO = re.compile(r"|never|[1-9]\d*[. ]?(day|week|month|year)s?([. ]ago)?")
_EXPIRY_SETTING = re.compile(r"gc\.(.*\.)?(pruneexpire|reflogexpire(unreachable)?)")
_MAY_DELETE_A_REF = re.compile(f"^(delete |{UNKNOWN})", re.MULTILINE)
# With one of these options, and no other but those of the second list, git prints no line of a file.
_SUMMARY_OPTIONS = {"--stat", "--shortstat", "--numstat", "--name-only", "--name-status", "--quiet"}
_SELECTING_OPTIONS = {"--cached", "--staged", "--diff-filter", "--exit-code", "--oneline", "--no-color", "-z", "-r"}

_ASK_USER = "Ask the user to do it."
_COMMIT_FIRST = "Commit or stash first, or name single files."
_USE_NEW_BRANCH = "Push to a new branch, or ask the user to do it."


def check_git(command: Command) -> str | None:
    options = ParsedArguments(command.arguments, _GLOBAL_VALUE_OPTIONS, stop_at_operand=True)
    command = command.after_cd(options.values("-C"))
    command.check_list(["."])
    variables = {name: "".join(values) for name, values in command.shell.variables.items() if name.startswith("GIT_")}
    is_plain = {name for name, _ in options.given} <= {"-C", "-P", "--no-pager"}
    if not is_plain or any(value != os.environ.get(name) for name, value in variables.items()):
        command.shell.files.leave_checkout()  # The option or variable may point git at another repository.
    for name, value in variables.items():
        if name.startswith("GIT_CONFIG_KEY_"):
            _check_setting(command, value, variables.get(name.replace("KEY", "VALUE"), ""))
    for name, setting in options.given:
        key, _, value = setting.partition("=")
        if name in ("-c", "--config-env"):
            _check_setting(command, key, value if name == "-c" else "".join(command.shell.variables.get(value, [])))
    verb, *arguments = options.operands or ["help"]
    if verb not in _BUILTIN.split() and (alias := _look_up_alias(command, verb)):
        return _check_alias(command, alias, arguments)

    command, options = command._replace(arguments=arguments), ParsedArguments(arguments, _VALUE_OPTIONS.get(verb, ""))
    if "--help" in arguments[:1]:
        return None
    if verb in ("push", "send-pack") and _push_overwrites(options):
        raise DeniedError("git", f"this `git {verb}` overwrites or deletes commits on the remote. {_USE_NEW_BRANCH}")
    if verb in _DISCARDS_WORK and _DISCARDS_WORK[verb](command, options):
        _require_own_checkout(command, verb)
    is_told_to_delete = verb == "update-ref" and options.has("--stdin") and _MAY_DELETE_A_REF.search(command.stdin)
    if is_told_to_delete or (verb in _DELETES_COMMITS and _DELETES_COMMITS[verb](options)):
        raise DeniedError("git", f"this `git {verb}` deletes commits, or the last reference to them. {_ASK_USER}")
    _check_file_access(command, verb, options)
    _check_nested_commands(command, verb, options)
    if "--show-toplevel" in arguments:
        return _top_level(command.shell.cwd)
    return ".git" if "--git-dir" in arguments else listings.simulate_git(verb, options)


def _top_level(directory: str) -> str:
    places = () if UNKNOWN in directory else (Path(directory), *Path(directory).parents)
    return next((str(place) for place in places if os.path.lexists(place / ".git")), directory)


def _require_own_checkout(command: Command, verb: str) -> None:
    """Deny a command that discards uncommitted work, unless that work is in the run's own checkout."""
    files, advice = command.shell.files, _COMMIT_FIRST
    # `git worktree` acts on another directory than the one that it runs in.
    if files.checkout and verb != "worktree":
        own = files.usable_checkout
        if own and command.name == "git" and own.holds_repository_of(command.shell.cwd):
            return
        advice = f"It is allowed only in {files.checkout.root}. Run it there as a plain command of its own."
    raise DeniedError("git", f"this `git {verb}` discards uncommitted work. {advice}")


def _push_overwrites(options: ParsedArguments) -> bool:
    forced = options.has("-f --force --force-with-lease --mirror") or any(w.startswith("+") for w in options.operands)
    deletes = options.has("-d --delete --prune") or any(re.match(":.", word) for word in options.operands)
    return (forced or deletes) and not _is_dry_run(options)


def _is_dry_run(options: ParsedArguments) -> bool:
    return options.has("-n --dry-run") and not options.has("--no-dry-run")


def _checkout_discards_work(command: Command, options: ParsedArguments) -> bool:
    paths = options.operands
    if command.arguments in (["--ours", CHANGED_FILES], ["--theirs", CHANGED_FILES]):
        return False  # This resolves a merge's conflicts.
    if "--" in command.arguments:
        paths = command.arguments[command.arguments.index("--") + 1 :]
    elif paths and not re.search(rf"^\.{{0,2}}/|[*]|[./]$|{CHANGED_FILES}", paths[0]):
        paths = paths[1:]  # Assume that the first operand is a branch, even if a directory has the same name.
    return options.has("-f --force --pathspec-from-file") or _names_many_files(command, paths)


def _restore_discards_work(command: Command, options: ParsedArguments) -> bool:
    index_only = options.has("-S --staged") and not options.has("-W --worktree")
    return not index_only and (options.has("--pathspec-from-file") or _names_many_files(command, options.operands))


def _names_many_files(command: Command, paths: list[str]) -> bool:
    """Return whether any path is a directory, a pattern or unknown. Discarding one named file's changes is allowed."""
    return any(re.search(f"^:|[*?{UNKNOWN}]|/$", path) or os.path.isdir(command.resolve(path)) for path in paths)


_DISCARDS_WORK: dict[str, Callable[[Command, ParsedArguments], bool]] = {
    "checkout": _checkout_discards_work,
    "restore": _restore_discards_work,
    "reset": lambda _, o: o.has("--hard"),
    "clean": lambda _, o: not _is_dry_run(o),
    "switch": lambda _, o: o.has("-f --force --discard-changes"),
    "rm": lambda c, o: o.has("-f --force") and not o.has("--cached") and _names_many_files(c, o.operands),
    "read-tree": lambda _, o: o.has("--reset") and o.has("-u"),
    "checkout-index": lambda _, o: o.has("-f --force") and o.has("-a --all --stdin") and not o.has("--prefix"),
    "submodule": lambda _, o: o.operands[:1] in (["deinit"], ["update"]) and o.has("-f --force"),
    "worktree": lambda _, o: o.operands[:1] == ["remove"] and o.has("-f --force"),
}
_DELETES_COMMITS: dict[str, Callable[[ParsedArguments], bool]] = {
    "branch": lambda o: o.has("-D") or (o.has("-d --delete") and o.has("-f --force")),
    "stash": lambda o: o.operands[:1] in (["drop"], ["clear"]),
    "reflog": lambda o: o.operands[:1] in (["expire"], ["delete"], ["drop"]) and not _is_dry_run(o),
    "update-ref": lambda o: o.has("-d"),
    "repack": lambda o: not all(map(_LONG_AGO.fullmatch, o.values("--cruft-expiration --unpack-unreachable"))),
    "gc": lambda o: not all(map(_LONG_AGO.fullmatch, o.values("--prune"))),
    "prune": lambda o: not _is_dry_run(o),
    "filter-branch": lambda _: True,
    "filter-repo": lambda o: not o.has("--analyze"),
}


def _check_file_access(command: Command, verb: str, options: ParsedArguments) -> None:
    if verb.startswith("credential") and {"fill", "get"} & set(options.operands):
        raise DeniedError("credentials", "this prints a credential. Let git use it without showing it.")
    if verb == "config":
        command.check_read(options.values("-f --file"))
        operands = options.operands[1:] if options.operands[:1] == ["set"] else options.operands
        if len(operands) > 1 and not options.has("--get --get-all --get-regexp"):
            _check_setting(command, *operands[:2])
    elif verb in ("rm", "mv", "restore", "checkout") and not options.has("--cached --staged"):
        command.check_write(options.operands)
    elif verb == "grep":
        command.shell.fork().call(["grep", *command.arguments])
    elif _prints_only_names(verb, options):
        command.check_list(options.operands)
    elif verb not in _NAME_ONLY.split() and (verb != "log" or options.has("-p -u -L --patch")):
        text_options = [word for word in command.arguments if re.fullmatch(r"-[a-z]*m|-[SG]", word)]
        arguments = [word for word in command.arguments if not word.startswith((":!", ":^", ":(exclude"))]
        with command.shell.files.anywhere():  # Git may read the path from a commit, or add the file to one.
            command.check_read(file_commands.paths_in_arguments(arguments, " ".join(text_options)))
        command.check_write(ParsedArguments(arguments, "--output").values("--output"))


def _prints_only_names(verb: str, options: ParsedArguments) -> bool:
    given = {name for name, _ in options.given}
    is_summary = bool(given & _SUMMARY_OPTIONS) and given <= _SUMMARY_OPTIONS | _SELECTING_OPTIONS
    # Whatever its options, `git show HEAD:.env` prints the file.
    return verb == "ls-tree" or (verb in ("diff", "show") and is_summary and ":" not in "".join(options.operands))


def _check_nested_commands(command: Command, verb: str, options: ParsedArguments) -> None:
    if verb == "rebase":
        for script in options.values("-x --exec"):
            command.shell.fork().run(script)
    elif (word := {"submodule": "foreach", "bisect": "run"}.get(verb)) and word in command.arguments:
        rest = ParsedArguments(command.arguments[command.arguments.index(word) + 1 :], stop_at_operand=True).operands
        command.shell.fork().run(rest[0] if len(rest) == 1 else shlex.join(rest))


def _check_setting(command: Command, key: str, value: str) -> None:
    """Deny a git setting that is dangerous itself, or that would later make git run a denied command."""
    key = key.lower()
    shell = command.shell.fork()
    shell.variables = {name: values for name, values in shell.variables.items() if not name.startswith("GIT_CONFIG")}
    if key.startswith(("core.worktree", "include")):
        command.shell.files.leave_checkout()
    if key == "core.hookspath":
        raise DeniedError("settings", f"core.hooksPath replaces the repository's hooks. {_ASK_USER}")
    if re.fullmatch(r"remote\..*\.(push=\+.*|mirror=(true|yes|on|1|))", f"{key}={value}"):
        raise DeniedError("git", f"{key} makes every push a forced one. {_ASK_USER}")
    if _EXPIRY_SETTING.fullmatch(key) and not _LONG_AGO.fullmatch(value):
        raise DeniedError("git", f"{key} makes git delete commits that could be recovered. {_ASK_USER}")
    if key.startswith("alias."):
        _check_alias(command._replace(shell=shell), value, [])
        command.shell.files.written[f"git {key}"] = value
    elif _SETTING_THAT_NAMES_A_COMMAND.match(key):
        shell.run(value)


def _look_up_alias(command: Command, verb: str) -> str | None:
    if known := command.shell.files.written.get(f"git alias.{verb.lower()}"):
        return known
    if UNKNOWN in verb or "\0" in verb:
        return None
    import subprocess  # This import is slow, and most calls do not need it.

    directory = command.shell.cwd if os.path.isdir(command.shell.cwd) else "/"
    lookup = ["git", "config", "--get", f"alias.{verb}"]
    try:
        return subprocess.run(lookup, cwd=directory, capture_output=True, text=True).stdout.strip()
    except FileNotFoundError:
        return None


def _check_alias(command: Command, alias: str, arguments: list[str]) -> str | None:
    if alias.startswith("!"):
        return command.shell.fork().run(f"{alias[1:]} {shlex.join(arguments)}")
    return check_git(command._replace(arguments=[*shlex.split(alias), *arguments]))


RULES = {"git": check_git}
