"""`agentvm` and `pulumi` on the workstation, where they hold the user's keys and can delete machines.

Both gain commands and options, so those that show no secret and change nothing are listed, and the rest are denied.
"""

from typing import NamedTuple

from agentvm.guard import file_commands, policy
from agentvm.guard.command import Command
from agentvm.guard.denial import DeniedError
from agentvm.guard.options import Options


class _Safe(NamedTuple):
    commands: str  # Separated by commas. One that ends in `*` takes any operands.
    flags: str
    valued: str
    groups: str  # Commands that have commands of their own.


_SAFE = {
    "agentvm": _Safe(
        "check *, schema, status *, doctor, log *, snapshots *, runs, runs show *, repo list, workstation list,"
        " computer list, firewall render *, firewall explain *, firewall audit *, firewall diff *, guard,"
        " harden --dry-run, harden --print-managed",
        "--json --version --denied -f --follow --all --udp --inbound --markdown --dry-run --print-managed --allow-sudo",
        "-s --stack -g --guest -n --lines --cluster --net --nic --packets --local --timeout",
        "runs repo workstation computer firewall forges",
    ),
    "pulumi": _Safe(
        "version, about, help *, whoami, preview, config, stack, stack ls, stack output *, stack history, plugin ls",
        "-j --json --diff --non-interactive --expect-no-changes -a --all -u --show-urns --show-name",
        "-s --stack -C --cwd --color",
        "config stack state plugin package policy env org schema",
    ),
}
PROGRAMS = tuple(_SAFE)


def check(command: Command) -> None:
    if not policy.IN_GUEST and not _is_safe(_SAFE[command.name], command.arguments):
        raise DeniedError(
            "stacks",
            f"this `{command.name}` command is not among those known to show no secret and change nothing. "
            "Ask the user to run it.",
        )
    file_commands.may_change(command)


def _is_safe(safe: _Safe, arguments: list[str]) -> bool:
    options = Options(arguments, safe.valued)
    words, given = options.operands, {name for name, _ in options.given}
    if arguments[-1:] in (["--help"], ["-h"]) and words == arguments[:-1]:
        # After an operand it may be an argument for another program, as in `agentvm exec reboot --help`.
        return len(words) <= 1 or (len(words) == 2 and words[0] in safe.groups.split())
    if given - {*safe.flags.split(), *safe.valued.split()}:
        return False
    return not words or any(_matches(listed.split(), words, given) for listed in safe.commands.split(","))


def _matches(listed: list[str], words: list[str], given: set[str]) -> bool:
    *start, last = listed
    if last == "*":
        return words[: len(start)] == start
    return words == start and last in given if last.startswith("--") else words == listed


def _module(command: Command) -> None:
    check(command._replace(program="agentvm"))


RULES = {" ".join(PROGRAMS): check, "agentvm.cli agentvm.cli.plain_pulumi agentvm.entry": _module}
