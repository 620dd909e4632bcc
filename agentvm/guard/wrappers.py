"""Rules for wrappers: programs such as env, xargs and sudo that run another command. Each rule checks that command."""

import re
import shlex

from agentvm.guard import builtins, file_commands
from agentvm.guard.denial import ENVIRONMENT, UNKNOWN, DeniedError
from agentvm.guard.options import ParsedArguments
from agentvm.guard.shell import Command

# Maps wrapper programs to (their options that take a value, how many operands come before the command that they run).
_WRAPPERS = {
    "builtin nohup setsid busybox toybox unbuffer chronic eatmydata fakeroot torsocks coproc": ("", 0),
    # The parser reads everything after `time` as plain words, so these Bash keywords can turn up as program names.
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
_WRAPPER_SYNTAX = {name: syntax for names, syntax in _WRAPPERS.items() for name in names.split()}

# Maps package and environment managers to their subcommands that run another command, as in `uv run` or `npm exec`.
_RUNNERS = {
    "devbox uv poetry pipenv pdm hatch rye pixi pipx conda mamba micromamba op doppler dotenvx": ("run",),
    "bundle rbenv pyenv asdf direnv opam cabal stack": ("exec",),
    "npm pnpm yarn mise": ("exec", "x", "dlx"),
    "nix devenv flox": ("develop", "shell", "activate"),
}
_RUNNER_VERBS = {name: verbs for names, verbs in _RUNNERS.items() for name in names.split()}
_RUNNER_VALUE_OPTIONS = (
    "-n -p -e -C --name --prefix --python --with --project --directory --package --group --extra --env --env-file"
    " --config --environment --filter --dir --cwd"
)

# Maps each program to those of its options that take a shell script as their value.
_SCRIPT_OPTIONS = {
    **dict.fromkeys(("flock", "script", "sg", "su", "runuser"), "-c --command"),
    **dict.fromkeys(("npx", "npm"), "-c --call"),
    "nix-shell": "--run --command",
}


def _check_wrapper(command: Command) -> str:
    value_options, skipped = _WRAPPER_SYNTAX.get(command.name, ("", len(command.arguments)))
    wrapped = ParsedArguments(command.arguments, value_options, stop_at_operand=True).operands[skipped:]
    if command.name in _SCRIPT_OPTIONS and (not wrapped or wrapped[0].startswith("-") or command.arguments[0] == "-c"):
        return _check_script_options(command)
    return command.shell.call(wrapped, command.stdin)


def _check_script_options(command: Command) -> str:
    names = _SCRIPT_OPTIONS[command.name]
    return "".join(
        command.shell.fork().run(script) for script in ParsedArguments(command.arguments, names).values(names)
    )


def _check_package_manager(command: Command) -> str | None:
    verb, *rest = ParsedArguments(command.arguments, _RUNNER_VALUE_OPTIONS, stop_at_operand=True).operands or [""]
    if verb not in _RUNNER_VERBS[command.name]:
        file_commands.check_path_arguments(command)
        return None
    if command.name == "npm" and rest[:1] in (["-c"], ["--call"]):
        return _check_script_options(command)
    starts = {"nix": ("-c", "--command"), "mise": ("--",), "flox": ("--",)}.get(command.name, ())
    if start := next((n for n, word in enumerate(rest, 1) if word in starts), 0):
        wrapped = rest[start:]
    else:
        wrapped = ParsedArguments(rest, _RUNNER_VALUE_OPTIONS + " -c", stop_at_operand=True).operands
        wrapped = wrapped[1:] if command.name == "direnv" else wrapped  # direnv's first operand is a directory.
    if len(wrapped) == 1:  # Given just one argument, several of these tools run it as a shell script.
        return command.shell.fork().run(wrapped[0], command.stdin)
    return command.shell.fork().call(wrapped, command.stdin)


def _check_command_builtin(command: Command) -> str:
    options = ParsedArguments(command.arguments, stop_at_operand=True)
    if options.has("-v -V"):
        return builtins.simulate_which(command)
    return command.shell.call(options.operands, command.stdin)


def _check_env(command: Command) -> str:
    options = ParsedArguments(
        command.arguments, "-u -C -S -a --unset --chdir --split-string --argv0", stop_at_operand=True
    )
    split = [word for line in options.values("-S --split-string") for word in shlex.split(line)]
    return _call_with_assignments(command.after_cd(options.values("-C --chdir")), [*split, *options.operands])


def _call_with_assignments(command: Command, arguments: list[str]) -> str:
    while arguments and re.match(r"\w+=|--?$", arguments[0]):
        name, _, value = arguments.pop(0).partition("=")
        command.shell.variables[name] = [value]
    return command.shell.call(arguments, command.stdin) if arguments else ENVIRONMENT


def _check_sudo(command: Command) -> str:
    if not command.shell.allow_sudo:
        raise DeniedError("sudo", f"the agent may not use {command.name}. Ask the user to run the command as root.")
    if command.name in _SCRIPT_OPTIONS and ParsedArguments(command.arguments).has("-c --command"):
        return _check_script_options(command)
    options = ParsedArguments(
        command.arguments, "-u -g -p -C -D -h -T --user --group --prompt --chdir", stop_at_operand=True
    )
    if command.name == "sudoedit" or options.has("-e --edit"):
        command.check_write(options.operands)
    starts_shell = command.name == "su" or (options.has("-s -i --shell --login") and not options.operands)
    wrapped = ["sh"] if starts_shell else options.operands
    return _call_with_assignments(command.after_cd(options.values("-D --chdir")), wrapped)


def _check_xargs(command: Command) -> str:
    value_options = "-a -d -E -I -J -j -L -n -P -s --arg-file --delimiter --max-args --max-procs --jobs"
    options = ParsedArguments(command.arguments, value_options, stop_at_operand=True)
    wrapped, _, listed = "\0".join(options.operands).partition("\0:::\0")  # GNU parallel takes its items after `:::`.
    arguments = wrapped.split("\0") if wrapped else ["echo"]
    command.check_read(files := options.values("-a --arg-file"))
    text = listed or "".join(map(command.read_text, files)) or command.stdin or UNKNOWN
    items = [item for item in re.split(r"[\n\0]", text) if item]
    if command.name == "parallel":
        line = wrapped.replace("\0", " ")
        if "{}" not in line:
            line += " {}" if line else "{}"
        return "".join(command.shell.fork().run(line.replace("{}", item)) for item in items)
    if marks := options.values("-I -J") or [mark or "{}" for mark in options.values("-i --replace")]:
        calls = [[word.replace(marks[0], item) for word in arguments] for item in dict.fromkeys(items)]
    else:
        calls = [arguments + [word.strip("'\"") for item in items for word in item.split()]]
    return "".join(command.shell.fork().call(call) for call in calls)


def _check_watch(command: Command) -> str:
    operands = ParsedArguments(command.arguments, "-n --interval", stop_at_operand=True).operands
    return command.shell.fork().run(" ".join(operands))


def _check_tmux(command: Command) -> None:
    verb, *rest = ParsedArguments(command.arguments, "-L -S -f", stop_at_operand=True).operands or [""]
    operands = ParsedArguments(rest, "-s -t -n -c -x -y -e -F", stop_at_operand=True).operands
    if verb.startswith(("new", "split", "run", "respawn")):
        command.shell.fork().run(operands[0] if len(operands) == 1 else shlex.join(operands))
    elif verb.startswith("send") and operands and re.fullmatch(r"[\w ./~=+-]+", operands[0]):
        command.shell.fork().run(operands[0])  # Typed keys are checked only if they look like a simple shell command.


RULES = {
    " ".join([*_WRAPPER_SYNTAX, "script", "sg", "nix-shell"]): _check_wrapper,
    " ".join(_RUNNER_VERBS): _check_package_manager,
    "command": _check_command_builtin,
    "env": _check_env,
    "sudo sudo-rs sudoedit doas su pkexec run0 runuser": _check_sudo,
    "xargs parallel": _check_xargs,
    "watch": _check_watch,
    "tmux": _check_tmux,
}
