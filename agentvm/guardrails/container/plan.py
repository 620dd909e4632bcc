"""Decides what a container gets beside its image and what every jail gets."""

import shutil
import sys
from contextlib import AbstractContextManager
from pathlib import Path

from agentvm.errors import FailedError
from agentvm.exposure import real_path
from agentvm.guardrails.container import python
from agentvm.guardrails.jail import guard_hook, plan, programs
from agentvm.guardrails.jail.view import JailMount, View
from agentvm.guardrails.network import trust
from agentvm.guardrails.network.gateway import Gateway

CLAUDE = Path("/run/agentvm-claude/claude")


def prepare_container(
    directory: Path, variables: dict[str, str], gateway: Gateway, *, with_claude: bool
) -> AbstractContextManager[plan.Jail]:
    def add_programs(view: View) -> None:
        if with_claude:
            view.mounts[CLAUDE] = JailMount("read", _native_claude())
        python.mount(view)
        for program in {Path(sys.executable).with_name("agentvm"), *map(Path, filter(None, [shutil.which("agentvm")]))}:
            if program.exists():
                python.stand_in_for_agentvm(view, program.absolute())
        view.mounts[trust.SYSTEM_BUNDLES[0]] = view.mounts[trust.BUNDLE]
        view.mounts[guard_hook.MANAGED_DIRECTORY] = JailMount("sealed")
        view.mounts[Path("/run/secrets")] = JailMount("sealed")  # Or Podman may put the computer's subscriptions here.
        # Claude Code's own sandbox cannot start in a container that has no capabilities and a masked /proc.
        guard_hook.install(view, f"/bin/sh {python.AGENTVM}", sandbox={"enabled": False})

    return plan.prepare(
        "container", directory, variables | {"HOME": str(real_path(Path.home()))}, gateway, add_programs
    )


def _native_claude() -> Path:
    program = programs.find_claude().resolve()
    with program.open("rb") as file:
        if file.read(4) != b"\x7fELF":
            raise FailedError(
                f"{program} is a script, which would need other files of this computer",
                "update Claude Code, or install it in your image and run `agentvm container --exec claude`",
            )
    return program
