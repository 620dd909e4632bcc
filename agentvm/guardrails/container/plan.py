"""Decides what a container gets beside its image and what every jail gets."""

import shlex
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from agentvm.errors import FailedError
from agentvm.exposure import real_path
from agentvm.guardrails.container import hardened, podman, python
from agentvm.guardrails.jail import guard_hook, plan, programs
from agentvm.guardrails.jail.view import JailMount, View
from agentvm.guardrails.network import trust
from agentvm.guardrails.network.gateway import Gateway

CLAUDE = Path("/run/agentvm-claude/claude")

_DEFAULT_PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"  # Podman's, for an image with none.


@contextmanager
def prepare_container(
    directory: Path, variables: dict[str, str], gateway: Gateway, image: podman.Image, *, with_claude: bool
) -> Iterator[plan.Jail]:
    def add_programs(view: View) -> None:
        if with_claude:
            view.mounts[CLAUDE] = JailMount("read", _native_claude())
        python.mount(view)
        for path in podman.settings_paths():
            view.protect(path)
        view.mounts[trust.SYSTEM_BUNDLES[0]] = view.mounts[trust.BUNDLE]
        view.mounts[guard_hook.MANAGED_DIRECTORY] = JailMount("sealed")
        view.mounts[Path("/run/secrets")] = JailMount("sealed")  # Or Podman may put the computer's subscriptions here.
        # Claude Code's own sandbox cannot start in a container that has no capabilities and a masked /proc.
        guard_hook.install(view, shlex.join(python.HOOK), sandbox={"enabled": False})

    home = {"HOME": str(real_path(Path.home()))}
    with plan.prepare("container", directory, variables | home, gateway, add_programs) as jail:
        hardened.adapt(jail.view, {"PATH": _DEFAULT_PATH} | image.variables | variables)
        yield jail


def _native_claude() -> Path:
    program = programs.find_claude().resolve()
    with program.open("rb") as file:
        if file.read(4) != b"\x7fELF":
            raise FailedError(
                f"{program} is a script, which would need other files of this computer",
                "update Claude Code, or install it in your image and run `agentvm container --exec claude`",
            )
    return program
