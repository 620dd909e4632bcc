"""The rule for `agentvm` and `pulumi` on the workstation, where they can print the user's keys and delete machines.

Only the harmless commands and options listed here are allowed, so any that a later release adds are denied by default.
"""

from typing import NamedTuple

from agentvm.guard import file_commands, policy
from agentvm.guard.denial import DeniedError
from agentvm.guard.options import ParsedArguments
from agentvm.guard.shell import Command


class _Allowlist(NamedTuple):
    commands: str  # The allowed commands, separated by commas. A trailing `*` allows any operands.
    flags: str
    value_options: str
    groups: str  # The commands that have subcommands, separated by spaces.


ALLOWLISTS = {
    "agentvm": _Allowlist(
        "check *, schema, preview, status *, doctor, log *, snapshots *, runs, runs show *, runs diff *,"
        " runs log *, repo list, workstation list, computer list, firewall render *, firewall explain *,"
        " firewall audit *, firewall diff *, secret list, guard, harden --dry-run, harden --print-managed",
        "--json --version --denied -f --follow --all --udp --inbound --markdown --dry-run --print-managed --allow-sudo"
        " --stat --whole --text --setup --tests --transcript",
        "-s --stack -g --guest -n --lines --cluster --net --nic --packets --local --timeout --against",
        "runs repo workstation computer firewall forges secret",
    ),
    "pulumi": _Allowlist(
        "version, about, help *, whoami, preview, config, stack, stack ls, stack output *, stack history, plugin ls",
        "-j --json --diff --non-interactive --expect-no-changes -a --all -u --show-urns --show-name",
        "-s --stack -C --cwd --color",
        "config stack state plugin package policy env org schema",
    ),
}


def check_stack_command(command: Command) -> None:
    program = command.name.partition(".")[0]  # The name may be a module, as in `python -m agentvm.cli`.
    if not policy.IN_GUEST and not _is_allowed(ALLOWLISTS[program], command.arguments):
        reason = f"this `{program}` command may print a secret or change something. Ask the user to run it."
        raise DeniedError("stacks", reason)
    file_commands.check_path_arguments(command)


def _is_allowed(allowlist: _Allowlist, arguments: list[str]) -> bool:
    options = ParsedArguments(arguments, allowlist.value_options)
    words, given = options.operands, {name for name, _ in options.given}
    if arguments[-1:] in (["--help"], ["-h"]) and words == arguments[:-1]:
        # After an operand, --help may be meant for another program, as in `agentvm exec reboot --help`.
        return len(words) <= 1 or (len(words) == 2 and words[0] in allowlist.groups.split())
    if given - {*allowlist.flags.split(), *allowlist.value_options.split()}:
        return False
    return not words or any(_matches_entry(entry.split(), words, given) for entry in allowlist.commands.split(","))


def _matches_entry(entry: list[str], words: list[str], given: set[str]) -> bool:
    *start, last = entry
    if last == "*":
        return words[: len(start)] == start
    return words == start and last in given if last.startswith("--") else words == entry


RULES = {"agentvm pulumi agentvm.cli agentvm.cli.plain_pulumi agentvm.entry": check_stack_command}
