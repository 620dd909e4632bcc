"""Running Claude Code in the jail (a bubblewrap sandbox around the working directory), and testing that jail."""

from pathlib import Path

from agentvm import progress
from agentvm.errors import FailedError
from agentvm.guardrails.jail import kernel, launch, plan, programs
from agentvm.guardrails.jail.check import JailCheck, check_jail
from agentvm.text import escaped

_MAX_PATHS_SHOWN = 10


def run_checks(variables: dict[str, str], readable: list[Path]) -> list[JailCheck]:
    with plan.prepare_jail(Path.cwd(), variables, readable, with_claude=False) as prepared:
        return check_jail(prepared, variables)


def run_claude(arguments: list[str], variables: dict[str, str], readable: list[Path], allow_sockets: bool) -> int:
    with plan.prepare_jail(Path.cwd(), variables, readable, with_claude=True) as prepared:
        _check_abstract_sockets(allow_sockets)
        try:
            return launch.run(prepared, [programs.find_claude(), *arguments])
        finally:  # Also after an error: the agent may have planted git or Claude settings before the jail was killed.
            _warn_of_new_paths(prepared.new_paths())


def _warn_of_new_paths(paths: list[Path]) -> None:
    if paths:
        names = ", ".join(escaped(bytes(path)) for path in paths[:_MAX_PATHS_SHOWN])
        more = f" and {len(paths) - _MAX_PATHS_SHOWN} more" if len(paths) > _MAX_PATHS_SHOWN else ""
        progress.say(f"warning: look at these new paths before you run git or claude here: {names}{more}")


def _check_abstract_sockets(allowed: bool) -> None:
    """Warn if the jail can reach abstract (pathless) Unix sockets. Raise if X11 or D-Bus, a way out, listens on one."""
    if allowed or kernel.can_block_abstract_sockets():
        return
    cause = "this kernel cannot close abstract sockets to the jail"
    if listening := kernel.desktop_sockets():
        raise FailedError(
            f"{cause}, and {escaped(listening[0].encode())} is a way out of it",
            "use Linux 6.12 or later with Landlock, or accept that with --allow-abstract-sockets",
        )
    progress.say(f"warning: {cause}; neither X11 nor D-Bus is listening on one now")
