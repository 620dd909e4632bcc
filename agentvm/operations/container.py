"""Running Claude Code in a rootless container around the working directory, and testing that container."""

from functools import partial
from pathlib import Path

from agentvm.guardrails.container import launch, mounts, plan, podman, python
from agentvm.guardrails.jail import guard_hook, programs
from agentvm.guardrails.jail.check import JailCheck, Subject, check_jail
from agentvm.guardrails.jail.plan import validate_project
from agentvm.guardrails.network.check import NetworkCheck, Probes
from agentvm.guardrails.network.gateway import Gateway
from agentvm.guardrails.network.reach import Reach
from agentvm.operations.jail import reporting_afterwards

_PODMAN_VARIABLES = ("container", "HOSTNAME", "PATH", "TERM", "SHLVL", "_")  # Some shells set the last two.


def prepare_image(name: str | None, *, rebuild: bool) -> podman.Image:
    validate_project(Path.cwd(), "container")
    with programs.path_without_project():
        podman.require_rootless()
        return podman.ready_image(name, rebuild=rebuild)


def run_checks(image: podman.Image, variables: dict[str, str], reach: Reach) -> list[JailCheck]:
    guard: Probes = {
        "find_writable": [guard_hook.HOOK_SETTINGS, python.ROOT, python.ROOT / "packages/agentvm", "/bin/sh"],
        "find_renamable": [python.ROOT.parent, guard_hook.MANAGED_DIRECTORY.parent],
    }
    with (
        programs.path_without_project(),
        NetworkCheck(reach) as network,
        plan.prepare_container(Path.cwd(), variables, network.gateway(), image, with_claude=False) as jail,
    ):
        subject = Subject(
            run=partial(launch.run, image),
            python=python.PYTHON,
            guard_probes=guard,
            own_checks={"system calls are filtered": {"find_unfiltered_calls": None}},
            own_variables=[*_PODMAN_VARIABLES, *image.variables],
            own_mounts=[
                *mounts.OWN_POINTS,
                *(path for path, each in jail.view.mounts.items() if each.kind == "scratch"),
            ],
        )
        return check_jail(jail, subject, network)


def run(image: podman.Image, arguments: list[str], variables: dict[str, str], reach: Reach, *, claude: bool) -> int:
    """Run Claude Code with these arguments, or else the command that they are."""
    command: list[str | Path] = [plan.CLAUDE, *arguments] if claude else [*arguments]
    with (
        programs.path_without_project(),
        plan.prepare_container(Path.cwd(), variables, Gateway(reach), image, with_claude=claude) as jail,
        reporting_afterwards(jail),
    ):
        return launch.run(image, jail, command)
