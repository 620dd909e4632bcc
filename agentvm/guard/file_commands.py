"""Rules for common programs, which work out the files that each command would read or write.

A program that has no rule is assumed to read and write every path in its arguments.
"""

import os
import re

from agentvm.guard import interpreters, listings, policy, removal
from agentvm.guard.denial import UNKNOWN, DeniedError
from agentvm.guard.options import ParsedArguments
from agentvm.guard.shell import Command

# The guard skips these options' values, which are free text, patterns, or files that the program does not print.
_NON_PATH_OPTIONS = (
    "--message --title --body --description --notes --comment --search --grep --regexp --label --exclude --exclude-dir"
    " --ignore --ignore-pattern --env-file --kubeconfig --jq"
)
_GREP_VALUE_OPTIONS = (
    "-e -f -m -A -B -C -d -g -t --regexp --file --max-count --context --include --exclude --exclude-dir --glob"
)
_TREE_REMOVERS = ("trash", "trash-put", "rimraf")
_REMOVERS = ("rm", "rmdir", "unlink", "shred", *_TREE_REMOVERS)


def paths_in_arguments(arguments: list[str], non_path_options: str = "") -> list[str]:
    """Return each argument that may be a path, and the paths embedded in forms like `--file=a`, `@a` or `HEAD:a`."""
    paths: list[str] = []
    skipped, rest = f"{_NON_PATH_OPTIONS} {non_path_options}".split(), iter(arguments)
    for word in rest:
        if word in skipped:
            next(rest, None)
        elif word.partition("=")[0] not in skipped and not re.match(r"(?!file)\w+://", word):
            parts = [] if re.search(r"\s", word) else re.split("[=:@,]", re.sub(r"^-\w(?=[./~])", "", word))
            paths += dict.fromkeys([word, *(os.path.expanduser(p) if p[:2] == "~/" else p for p in parts)])
    return paths


def check_path_arguments(command: Command, non_path_options: str = "") -> None:
    paths = paths_in_arguments(command.arguments, non_path_options)
    with command.shell.files.anywhere():
        command.check_read(paths)
    command.check_write(paths)


def _check_file_reader(command: Command) -> None:
    command.check_read(paths_in_arguments(command.arguments), recursive=command.name == "diff")


def _check_cut(command: Command) -> str:
    _check_file_reader(command)
    return listings.simulate_rewriting(command.stdin)


def _check_cat(command: Command) -> str:
    _check_file_reader(command)
    return "".join(command.read_text(path) for path in ParsedArguments(command.arguments).operands[:20] or ["-"])


def _check_line_filter(command: Command) -> str:
    """Check head, tail, sort or uniq. Return all of stdin as the simulated output, since any line may be printed."""
    options = ParsedArguments(command.arguments, "-o --output" if command.name == "sort" else "")
    _check_file_reader(command)
    command.check_write(options.values("-o --output") + (options.operands[1:] if command.name == "uniq" else []))
    return command.stdin or UNKNOWN


def _check_file_lister(command: Command) -> str:
    options = ParsedArguments(command.arguments, "-I --ignore --exclude")
    command.check_list(operands := options.operands)
    if command.name == "ls":
        return listings.simulate_ls(command, options)
    return "".join(f"{name}\n" for name in operands if not os.path.isdir(command.resolve(name))) or UNKNOWN


def _check_grep(command: Command) -> str | None:
    options = ParsedArguments(command.arguments, _GREP_VALUE_OPTIONS)
    paths = options.operands if options.has("-e -f --regexp --file --files") else options.operands[1:]
    recursive = command.name not in ("grep", "egrep", "fgrep", "zgrep") or options.has("-r -R -d --recursive")
    command.check_read(["."] if recursive and not paths and not command.stdin else paths, recursive=recursive)
    command.check_read(options.values("-f --file"))
    with command.shell.files.anywhere():
        command.check_read(map(policy.env_file_matching, options.values("-g --glob --include")))
    if paths or not command.stdin:
        return f"./{UNKNOWN}\n" if options.has("-l --files-with-matches") else None
    return listings.simulate_grep(command, options)


def _check_text_processor(command: Command) -> str | None:
    """Check sed, awk, jq or yq, whose arguments are a script followed by the files to process."""
    value_options = "-e -f --expression --file" if command.name.endswith("sed") else "-f -F -v --file --from-file"
    options = ParsedArguments(_without_jq_variables(command.arguments), value_options)
    has_script_option = options.has("-e -f --expression --file --from-file")
    paths = options.operands if has_script_option else options.operands[1:]
    command.check_read([*paths, *options.values("-f --file --from-file")])
    if options.has("-i --in-place --inplace"):
        command.check_write(paths)
    for script in options.values("-e --expression") if has_script_option else options.operands[:1]:
        if command.name.endswith("awk"):
            interpreters.check_code(command, script)
        elif command.name.endswith("sed"):
            for letter, path in re.findall(r"(?:^|[;/\d$])\s*([rw]) +([^\s;]+)$", script, re.MULTILINE):
                (command.check_read if letter == "r" else command.check_write)([path])
    return None if paths else listings.simulate_rewriting(command.stdin)


def _without_jq_variables(arguments: list[str]) -> list[str]:
    """Remove each `--arg NAME VALUE` from jq's arguments, so that NAME and VALUE are not mistaken for files."""
    starts = [n for n, word in enumerate(arguments) if word in ("--arg", "--argjson")]
    return [word for n, word in enumerate(arguments) if not any(0 <= n - start <= 2 for start in starts)]


def _check_file_writer(command: Command) -> str:
    paths = ParsedArguments(command.arguments).operands
    command.check_write(paths)
    if command.name == "tee":
        command.shell.files.written |= {command.resolve(path): command.stdin for path in paths if path != os.devnull}
    return command.stdin


def _check_remove_or_chmod(command: Command) -> str:
    options = ParsedArguments(command.arguments)
    command.check_write(options.operands, recursive=command.name in _REMOVERS or options.has("-R --recursive"))
    if command.name in _REMOVERS and command.name != "rmdir":
        recursive = command.name in _TREE_REMOVERS or options.has("-r -R --recursive")
        removal.check_removal(command, options.operands, recursive=recursive)
    return ""


def _check_gio(command: Command) -> None:
    check_path_arguments(command)
    if command.arguments[:1] == ["trash"]:
        command.shell.call(command.arguments)


def _check_copy_or_move(command: Command) -> str:
    specific = {"rsync": "-e -f --filter", "scp": "-i -F -o -P -J", "install": "-t -m -o -g"}.get(command.name, "-t")
    options = ParsedArguments(command.arguments, f"{specific} --target-directory --exclude --include")
    destinations = options.values("--target-directory" + " -t" * (command.name != "rsync"))
    sources = options.operands
    if not destinations:
        sources, destinations = (sources[:-1], sources[-1:]) if sources[1:] else (sources, ["."])
    symbolic = command.name == "ln" and options.has("-s --symbolic")
    command.check_read(sources, recursive=not symbolic)
    if command.name == "mv" or (command.name == "ln" and not symbolic):
        command.check_write(sources, recursive=True)
    destination = destinations[0]
    replaces_tree = options.has("--delete") or (symbolic and destination.endswith((".git", ".claude")))
    command.check_write(destinations, recursive=replaces_tree)
    if command.name == "rsync":
        _check_rsync_deletions(command, options, sources, destination)
    for source in sources:
        inside = os.path.join(destination, os.path.basename(source))
        target = inside if os.path.isdir(command.resolve(destination)) else destination
        # Copying a directory into an existing one merges them, which could overwrite hooks and settings.
        merged = os.listdir(real) if os.path.isdir(real := command.resolve(source)) else []
        command.check_write([inside, *(os.path.join(target, name) for name in merged if name != ".mcp.json")])
        if not symbolic:
            _check_import(command, real, command.resolve(target))
        if symbolic or os.path.basename(source) in ("git", "sudo"):
            command.shell.files.links[command.resolve(target)] = source
        elif command.name == "mv" and os.path.isdir(real):
            command.shell.files.links[command.resolve(target)] = real  # Deleting it there is still deleting it.
    return ""


def _check_rsync_deletions(command: Command, options: ParsedArguments, sources: list[str], destination: str) -> None:
    given = [name for name, _ in options.given]
    if options.has("-n --dry-run"):
        return
    if "--remove-source-files" in given:
        removal.check_removal(command, sources, recursive=True)
    excluded = [name.strip("/") for name in options.values("--exclude")]
    spares_git = ".git" in excluded and "--delete-excluded" not in given
    if any(name.startswith("--del") for name in given) and not spares_git:
        for source in sources:  # With a trailing slash, rsync copies a directory's contents and not the directory.
            removal.check_emptying(command, os.path.join(destination, os.path.basename(source)))


def _check_import(command: Command, source: str, target: str) -> None:
    """Deny bringing a directory into a run's own checkout if its .env files or its work would lose their protection."""
    own = command.shell.files.checkout
    if own and own.has_given_file_in(source):
        command.shell.files.leave_checkout()  # The copy does not exist yet, so it cannot be recognized by its contents.
    is_owners = f"{source}/".startswith((os.path.expanduser("~/"), "/mnt/"))
    if not (own and is_owners and own.contains(target)) or own.contains(source):
        return
    for _, directories, names in os.walk(source):
        if any(map(policy.is_env_file, names)):
            raise DeniedError("credentials", f"{source} has a .env file. Copy only the files that you need.")
        if command.name == "mv" and ".git" in (*directories, *names):
            raise DeniedError("git", f"{source} holds another checkout. Leave it in place, and copy what you need.")


def _check_dd(command: Command) -> None:
    command.check_read(word[3:] for word in command.arguments if word.startswith("if="))
    command.check_write(word[3:] for word in command.arguments if word.startswith("of="))


def _check_archiver(command: Command) -> None:
    arguments = command.arguments
    if command.name.endswith("tar") and arguments and not arguments[0].startswith("-"):
        arguments = [f"-{arguments[0]}", *arguments[1:]]
    options = ParsedArguments(arguments, "-C -f -d --directory --file --exclude" + " -x" * (command.name == "zip"))
    inside = command.after_cd(options.values("-C -d --directory"))
    if command.name == "unzip" or (command.name != "zip" and options.has("-x --extract")):
        inside.check_write([".", "hooks", *options.operands])
    else:
        inside.check_read(options.operands, recursive=True)
        if ("--remove-files", "") in options.given or (command.name == "zip" and options.has("-m --move")):
            removal.check_removal(inside, options.operands, recursive=True)
        command.check_write(options.values("-f --file"))


RULES = {
    "cat": _check_cat,
    "cut": _check_cut,
    "head tail sort uniq": _check_line_filter,
    "less more bat nl tac rev wc diff cmp comm od hexdump strings shellcheck": _check_file_reader,
    "md5sum shasum sha256sum": _check_file_reader,
    "ls stat file du df tree": _check_file_lister,
    "grep egrep fgrep zgrep rg ag ack": _check_grep,
    "sed gsed awk gawk mawk jq yq": _check_text_processor,
    "tee touch mkdir truncate": _check_file_writer,
    " ".join([*_REMOVERS, "chmod chown chgrp chattr"]): _check_remove_or_chmod,
    "cp mv ln install rsync scp": _check_copy_or_move,
    "dd": _check_dd,
    "tar bsdtar zip unzip": _check_archiver,
    "gio": _check_gio,
    "ssh sftp": lambda command: check_path_arguments(command, "-i -F -o"),
    "pytest": lambda command: check_path_arguments(command, "-k"),
}
