"""Programs that run another: what they run is checked in their place."""

import re
import shlex

from agentvm.guard import builtins, file_commands
from agentvm.guard.command import Command
from agentvm.guard.denial import UNKNOWN, DeniedError
from agentvm.guard.options import Options

# The options that take a value, and how many operands come before the command.
_WRAPPERS = {
    # The grammar reads what follows `time` as plain words, so the reserved words are here too.
    "builtin nohup setsid busybox toybox unbuffer chronic eatmydata fakeroot torsocks coproc": ("", 0),
    "{ ! if then elif else while until do": ("", 0),
    "exec": ("-a", 0),
    "time": ("-f -o --format --output", 0),
    "nice": ("-n --adjustment", 0),
    "ionice": ("-c -n --class --classdata", 0),
    "stdbuf": ("-i -o -e --input --output --error", 0),
    "timeout gtimeout": ("-s -k --signal --kill-after", 1),
    "taskset chrt chroot setarch faketime": ("", 1),
    "flock": ("-w -E --timeout --wait", 1),
    "caffeinate": ("-t -w", 0),
    "strace ltrace": ("-e -o -p -s -u -E -P", 0),
    "valgrind prlimit setpriv unshare proxychains dbus-run-session": ("", 0),
    "nsenter": ("-t --target", 0),
    "systemd-run": ("-p -u -E --property --unit --setenv", 0),
    "xvfb-run": ("-n -s -f -e", 0),
    "ld.so": ("--library-path --preload --audit --argv0 --inhibit-rpath", 0),
    "npx bunx pnpx uvx": ("-p --package --from --with --python", 0),
    "dotenv": ("-e -f -v", 0),
}
_SPELLINGS = {name: spelling for names, spelling in _WRAPPERS.items() for name in names.split()}

# The verbs after which a project's tool runs a command.
_RUNNERS = {
    "devbox uv poetry pipenv pdm hatch rye pixi pipx conda mamba micromamba op doppler dotenvx": ("run",),
    "bundle rbenv pyenv asdf direnv opam cabal stack": ("exec",),
    "npm pnpm yarn mise": ("exec", "x", "dlx"),
    "nix devenv flox": ("develop", "shell", "activate"),
}
_VERBS = {name: verbs for names, verbs in _RUNNERS.items() for name in names.split()}
_RUNNER_VALUED = (
    "-n -p -e -C --name --prefix --python --with --project --directory --package --group --extra --env --env-file"
    " --config --environment --filter --dir --cwd"
)

# The options whose value is a script for a shell.
_SCRIPT_OPTIONS = {
    **dict.fromkeys(("flock", "script", "sg", "su", "runuser"), "-c --command"),
    **dict.fromkeys(("npx", "npm"), "-c --call"),
    "nix-shell": "--run --command",
}


def _wrapper(command: Command) -> str:
    valued, skipped = _SPELLINGS.get(command.name, ("", len(command.arguments)))
    wrapped = Options(command.arguments, valued, first=True).operands[skipped:]
    if command.name in _SCRIPT_OPTIONS and (not wrapped or wrapped[0].startswith("-") or command.arguments[0] == "-c"):
        return _scripts(command)
    return command.shell.call(wrapped, command.stdin)


def _scripts(command: Command) -> str:
    names = _SCRIPT_OPTIONS[command.name]
    return "".join(command.shell.fork().run(script) for script in Options(command.arguments, names).values(names))


def _runner(command: Command) -> str | None:
    verb, *rest = Options(command.arguments, _RUNNER_VALUED, first=True).operands or [""]
    if verb not in _VERBS[command.name]:
        file_commands.may_change(command)
        return None
    if command.name == "npm" and rest[:1] in (["-c"], ["--call"]):
        return _scripts(command)
    starts = {"nix": ("-c", "--command"), "mise": ("--",), "flox": ("--",)}.get(command.name, ())
    if start := next((n for n, word in enumerate(rest, 1) if word in starts), 0):
        wrapped = rest[start:]
    else:
        wrapped = Options(rest, _RUNNER_VALUED + " -c", first=True).operands[command.name == "direnv" :]
    if len(wrapped) == 1:  # Several of them hand it to a shell.
        return command.shell.fork().run(wrapped[0], command.stdin)
    return command.shell.fork().call(wrapped, command.stdin)


def _command(command: Command) -> str:
    options = Options(command.arguments, first=True)
    return builtins.which(command) if options.has("-v -V") else command.shell.call(options.operands, command.stdin)


def _env(command: Command) -> str:
    options = Options(command.arguments, "-u -C -S -a --unset --chdir --split-string --argv0", first=True)
    split = [word for line in options.values("-S --split-string") for word in shlex.split(line)]
    return _with_variables(command.within(options.values("-C --chdir")), [*split, *options.operands])


def _with_variables(command: Command, arguments: list[str]) -> str:
    while arguments and re.match(r"\w+=|--?$", arguments[0]):
        name, _, value = arguments.pop(0).partition("=")
        command.shell.variables[name] = [value]
    return command.shell.call(arguments, command.stdin) if arguments else UNKNOWN


def _sudo(command: Command) -> str:
    if not command.shell.allow_sudo:
        raise DeniedError("sudo", f"{command.name} is not for the agent. Ask the user to run what needs root.")
    if command.name in _SCRIPT_OPTIONS and Options(command.arguments).has("-c --command"):
        return _scripts(command)
    options = Options(command.arguments, "-u -g -p -C -D -h -T --user --group --prompt --chdir", first=True)
    if command.name == "sudoedit" or options.has("-e --edit"):
        command.writes(options.operands)
    shell = ["sh"] if options.has("-s -i --shell --login") or command.name == "su" else []
    wrapped = shell if command.name == "su" else options.operands or shell
    return _with_variables(command.within(options.values("-D --chdir")), wrapped)


def _xargs(command: Command) -> str:
    valued = "-a -d -E -I -J -j -L -n -P -s --arg-file --delimiter --max-args --max-procs --jobs"
    options = Options(command.arguments, valued, first=True)
    wrapped, _, listed = "\0".join(options.operands).partition("\0:::\0")  # GNU parallel's list.
    arguments = wrapped.split("\0") if wrapped else ["echo"]
    command.reads(files := options.values("-a --arg-file"))
    text = listed or "".join(map(command.text, files)) or command.stdin or UNKNOWN
    items = [item for item in re.split(r"[\n\0]", text) if item]
    if command.name == "parallel":
        line = " ".join(arguments) + ("" if "{}" in wrapped else " {}") if wrapped else "{}"
        return "".join(command.shell.fork().run(line.replace("{}", item)) for item in items)
    if marks := options.values("-I -J") or [mark or "{}" for mark in options.values("-i --replace")]:
        calls = [[word.replace(marks[0], item) for word in arguments] for item in dict.fromkeys(items)]
    else:
        calls = [arguments + [word.strip("'\"") for item in items for word in item.split()]]
    return "".join(command.shell.fork().call(call) for call in calls)


def _watch(command: Command) -> str:
    return command.shell.fork().run(" ".join(Options(command.arguments, "-n --interval", first=True).operands))


def _tmux(command: Command) -> None:
    verb, *rest = Options(command.arguments, "-L -S -f", first=True).operands or [""]
    operands = Options(rest, "-s -t -n -c -x -y -e -F", first=True).operands
    if verb.startswith(("new", "split", "run", "respawn")):
        command.shell.fork().run(operands[0] if len(operands) == 1 else shlex.join(operands))
    elif verb.startswith("send") and operands and re.fullmatch(r"[\w ./~=+-]+", operands[0]):  # Else not for a shell.
        command.shell.fork().run(operands[0])


RULES = {
    " ".join([*_SPELLINGS, "script", "sg", "nix-shell"]): _wrapper,
    " ".join(_VERBS): _runner,
    "command": _command,
    "env": _env,
    "sudo sudo-rs sudoedit doas su pkexec run0 runuser": _sudo,
    "xargs parallel": _xargs,
    "watch": _watch,
    "tmux": _tmux,
}
