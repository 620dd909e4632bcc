"""What programs do with the files that they are given.

A program that is not listed may read or change any file that it is given, so the lists are of exceptions.
"""

import fnmatch
import os
import re

from agentvm.guard import interpreters, policy
from agentvm.guard.command import Command
from agentvm.guard.denial import UNKNOWN
from agentvm.guard.options import Options

# Their value is prose or a pattern, or a file that the program uses and does not show.
_NOT_READ = (
    "--message --title --body --description --notes --comment --search --grep --regexp --label --exclude --exclude-dir"
    " --ignore --ignore-pattern --env-file --kubeconfig --jq"
)
_GREP_VALUED = (
    "-e -f -m -A -B -C -d -g -t --regexp --file --max-count --context --include --exclude --exclude-dir --glob"
)
_KEY_NAMES = ("id_rsa", "id_ed25519", "id_ecdsa", "credentials", "hosts.yml", ".credentials.json")


def named_paths(arguments: list[str], not_read: str = "") -> list[str]:
    """Each argument, and the paths in such as `--file=a`, `-fa`, `key=@a`, `HEAD:a` and `a:/mounted`."""
    paths: list[str] = []
    skipped, rest = f"{_NOT_READ} {not_read}".split(), iter(arguments)
    for word in rest:
        if word in skipped:
            next(rest, None)
        elif word.partition("=")[0] not in skipped and not re.match(r"(?!file)\w+://", word):
            parts = [] if re.search(r"\s", word) else re.split("[=:@,]", re.sub(r"^-\w(?=[./~])", "", word))
            paths += dict.fromkeys([word, *(os.path.expanduser(p) if p[:2] == "~/" else p for p in parts)])
    return paths


def may_change(command: Command, not_read: str = "") -> None:
    paths = named_paths(command.arguments, not_read)
    command.reads(paths)
    command.writes(paths)


def _reader(command: Command) -> None:
    command.reads(named_paths(command.arguments), tree=command.name == "diff")


def _cat(command: Command) -> str:
    _reader(command)
    return "".join(command.text(path) for path in Options(command.arguments).operands[:20] or ["-"])


def _filter(command: Command) -> str:
    """What comes out of it is some of what went in."""
    options = Options(command.arguments, "-o --output" if command.name == "sort" else "")
    _reader(command)
    command.writes(options.values("-o --output") + (options.operands[1:] if command.name == "uniq" else []))
    return command.stdin + UNKNOWN * (not command.stdin)


def _lister(command: Command) -> str:
    operands = Options(command.arguments, "-I --ignore --exclude").operands
    command.looks_at(operands)
    return "".join(f"{name}\n" for name in operands if not os.path.isdir(command.resolve(name))) or UNKNOWN


def _grep(command: Command) -> None:
    options = Options(command.arguments, _GREP_VALUED)
    paths = options.operands if options.has("-e -f --regexp --file --files") else options.operands[1:]
    tree = command.name not in ("grep", "egrep", "fgrep", "zgrep") or options.has("-r -R -d --recursive")
    command.reads(paths or ["."] * (tree and not command.stdin), tree=tree)
    command.reads(options.values("-f --file"))
    command.reads(name for glob in options.values("-g --glob --include") if (name := aimed_at(glob)))


def aimed_at(pattern: str) -> str | None:
    """The .env file that a pattern picks out. One that matches anything does not."""
    name = pattern.rpartition("/")[2]
    if "env" in name and not pattern.startswith("!"):
        return name if policy.is_env_file(name) else ".env" if fnmatch.fnmatchcase(".env", name) else None
    return None


def _editor(command: Command) -> None:
    """sed, awk, jq and yq: a program, and then files."""
    valued = "-e -f --expression --file" if command.name.endswith("sed") else "-f -F -v --file --from-file"
    options = Options(_without_jq_variables(command.arguments), valued)
    given = options.has("-e -f --expression --file --from-file")
    paths = options.operands if given else options.operands[1:]
    command.reads([*paths, *options.values("-f --file --from-file")])
    if options.has("-i --in-place --inplace"):
        command.writes(paths)
    for program in options.values("-e --expression") if given else options.operands[:1]:
        if command.name.endswith("awk"):
            interpreters.check_code(command, program)
        elif command.name.endswith("sed"):
            for letter, path in re.findall(r"(?:^|[;/\d$])\s*([rw]) +([^\s;]+)$", program, re.MULTILINE):
                (command.reads if letter == "r" else command.writes)([path])


def _without_jq_variables(arguments: list[str]) -> list[str]:
    """`--arg NAME VALUE` has two values, and neither is a file."""
    starts = [n for n, word in enumerate(arguments) if word in ("--arg", "--argjson")]
    return [word for n, word in enumerate(arguments) if not any(0 <= n - start <= 2 for start in starts)]


def _writer(command: Command) -> str:
    paths = Options(command.arguments).operands
    command.writes(paths)
    if command.name == "tee":
        command.shell.files.written |= {command.resolve(path): command.stdin for path in paths if path != os.devnull}
    return command.stdin


def _remover(command: Command) -> str:
    command.writes(Options(command.arguments).operands, tree=True)
    return ""


def _chmod(command: Command) -> str:
    options = Options(command.arguments)
    command.writes(options.operands, tree=options.has("-R --recursive"))
    return ""


def _copier(command: Command) -> str:
    valued = {"rsync": "-e -f --filter", "scp": "-i -F -o -P -J", "install": "-t -m -o -g"}.get(command.name, "-t")
    options = Options(command.arguments, f"{valued} --target-directory --exclude --include")
    into = options.values("--target-directory" + " -t" * (command.name != "rsync"))
    sources = options.operands
    if not into:
        sources, into = (sources[:-1], sources[-1:]) if sources[1:] else (sources, ["."])
    linked = command.name == "ln" and options.has("-s --symbolic")
    command.reads(sources, tree=not linked)
    if command.name == "mv" or (command.name == "ln" and not linked):
        command.writes(sources, tree=True)
    command.writes(into, tree=options.has("--delete") or (linked and into[0].endswith((".git", ".claude"))))
    for source in sources:
        inside = os.path.join(into[0], os.path.basename(source))
        target = inside if os.path.isdir(command.resolve(into[0])) else into[0]
        # Into a directory that is already there, a tree brings its own hooks and settings.
        merged = os.listdir(real) if os.path.isdir(real := command.resolve(source)) else []
        command.writes([inside, *(os.path.join(target, name) for name in merged if name != ".mcp.json")])
        if linked or os.path.basename(source) in ("git", "sudo"):
            command.shell.files.links[command.resolve(target)] = source
    return ""


def _dd(command: Command) -> None:
    command.reads(word[3:] for word in command.arguments if word.startswith("if="))
    command.writes(word[3:] for word in command.arguments if word.startswith("of="))


def _archiver(command: Command) -> None:
    arguments = command.arguments
    if command.name.endswith("tar") and arguments and not arguments[0].startswith("-"):
        arguments = [f"-{arguments[0]}", *arguments[1:]]
    options = Options(arguments, "-C -f -d --directory --file --exclude" + " -x" * (command.name == "zip"))
    inside = command.within(options.values("-C -d --directory"))
    if command.name == "unzip" or (command.name != "zip" and options.has("-x --extract")):
        inside.writes([".", "hooks", *options.operands])
    else:
        inside.reads(options.operands, tree=True)
        command.writes(options.values("-f --file"))


def _find(command: Command) -> str:
    arguments = [word for word in command.arguments if word not in ("-H", "-L", "-P")]
    tests = next((n for n, word in enumerate(arguments) if word.startswith(("-", "(", "!"))), len(arguments))
    roots, padded = arguments[:tests] or ["."], ["", *arguments, "", ""]
    command.looks_at(roots)
    patterns = [
        padded[n + 1]
        for n, word in enumerate(padded)
        if word in ("-name", "-iname", "-path") and padded[n - 1] not in ("!", "-not") and padded[n + 2] != "-prune"
    ]
    names = [aimed_at(pattern) or pattern.replace("*", UNKNOWN) for pattern in patterns] or [UNKNOWN]
    found = [os.path.join(root, name) for root in roots for name in names]
    wants_keys = any(fnmatch.filter(_KEY_NAMES, pattern) for pattern in patterns or ["*"])
    if wants_keys and any(command.shell.files.has_credentials(root, command.shell.cwd) for root in roots):
        found.append(os.path.expanduser("~/.ssh"))
    for n, word in enumerate(arguments):
        if word == "-delete":
            command.writes(found)
        elif word in ("-fprint", "-fprint0", "-fprintf", "-fls"):
            command.writes(arguments[n + 1 : n + 2])
        elif word in ("-exec", "-execdir", "-ok", "-okdir"):
            end = next((m for m in range(n, len(arguments)) if arguments[m] in (";", "+")), len(arguments))
            for path in found:
                command.shell.fork().call([part.replace("{}", path) for part in arguments[n + 1 : end]])
    return "".join(f"{path}\n" for path in found)


RULES = {
    "cat": _cat,
    "head tail sort uniq": _filter,
    "less more bat nl tac rev wc cut diff cmp comm od hexdump strings md5sum shasum sha256sum shellcheck": _reader,
    "ls stat file du df tree": _lister,
    "grep egrep fgrep zgrep rg ag ack": _grep,
    "sed gsed awk gawk mawk jq yq": _editor,
    "tee touch mkdir truncate": _writer,
    "rm rmdir unlink shred trash": _remover,
    "chmod chown chgrp chattr": _chmod,
    "cp mv ln install rsync scp": _copier,
    "dd": _dd,
    "tar bsdtar zip unzip": _archiver,
    "find": _find,
    "ssh sftp": lambda command: may_change(command, "-i -F -o"),
    "gh": lambda command: may_change(command, "-t -b -q"),
    "pytest": lambda command: may_change(command, "-k"),
}
