"""Running Claude Code in the jail (a bubblewrap sandbox around the working directory), and testing that jail."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from agentvm import progress
from agentvm.guardrails.jail import guard_hook, launch, plan, programs
from agentvm.guardrails.jail.check import JailCheck, Subject, check_jail
from agentvm.guardrails.network.check import NetworkCheck, Probes
from agentvm.guardrails.network.gateway import Gateway
from agentvm.guardrails.network.reach import Reach
from agentvm.text import escaped

_MOST_SHOWN = 10
_OPTION_FOR_VERDICT = {"not-listed": "--allow NAME", "read-only": "--upload REGISTRY", "local-address": "--port"}


def run_checks(variables: dict[str, str], reach: Reach, readable: list[Path]) -> list[JailCheck]:
    guard_files = [guard_hook.HOOK_SETTINGS, *programs.python_paths()]
    guard: Probes = {"find_writable": guard_files, "find_writable_import_paths": None}
    subject = Subject(launch.run, [sys.executable, "-I", "-S"], guard)
    with (
        programs.path_without_project() as path,
        NetworkCheck(reach) as network,
        plan.prepare_jail(Path.cwd(), {"PATH": path} | variables, network.gateway(), readable) as jail,
    ):
        return check_jail(jail, subject, network)


def run(arguments: list[str], variables: dict[str, str], reach: Reach, readable: list[Path], *, claude: bool) -> int:
    """Run Claude Code with these arguments, or else the command that they are."""
    with programs.path_without_project() as path:
        command: list[str | Path] = [programs.find_claude(), *arguments] if claude else [*arguments]
        with (
            plan.prepare_jail(Path.cwd(), {"PATH": path} | variables, Gateway(reach), readable) as jail,
            reporting_afterwards(jail),
        ):
            return launch.run(jail, command)


@contextmanager
def reporting_afterwards(jail: plan.Jail) -> Iterator[None]:
    """Say what the gateway refused, and what the agent has planted, even if an error ends the block."""
    try:
        yield
    finally:
        for verdict in dict.fromkeys(verdict for _, verdict in jail.gateway.refusals):
            names = [name.encode() for name, why in jail.gateway.refusals if why == verdict]
            option = f"; see {_OPTION_FOR_VERDICT[verdict]}" if verdict in _OPTION_FOR_VERDICT else ""
            progress.say(f"The gateway refused {_some_of(names)} ({verdict}{option}).")
        if paths := [bytes(path) for path in jail.new_paths()]:
            progress.say(f"warning: look at these new paths before you run git or claude here: {_some_of(paths)}")


def _some_of(names: list[bytes]) -> str:
    more = f" and {len(names) - _MOST_SHOWN} more" if len(names) > _MOST_SHOWN else ""
    return ", ".join(map(escaped, names[:_MOST_SHOWN])) + more
