"""Decides what a jail has, and keeps what it relies on in place while it runs."""

import os
import shutil
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from agentvm import formats
from agentvm.exposure import objection, trace
from agentvm.guard.audit import SOCKET, log_path
from agentvm.guard.policy import claude_directory
from agentvm.guardrails.jail import audit, environment, git, hook, programs, project, refusals, sign_in, state
from agentvm.guardrails.jail.placeholders import Lease
from agentvm.guardrails.jail.project import Survey
from agentvm.guardrails.jail.view import Mount, View


@dataclass(frozen=True)
class Jail:
    bubblewrap: Path
    project: Path
    git_directory: Path | None  # Where it is outside the project.
    claude_directory: Path
    survey: Survey
    view: View
    environment: dict[str, str]
    lease: Lease

    def new_paths(self) -> list[Path]:
        """What git or Claude Code would obey outside, and was not there at the start. From the project's top."""
        known = {*self.survey.obeyed(), *self.view.protected}
        new = [path for path in project.survey(self.project).obeyed() if path not in known]
        return [Path(os.path.relpath(path, self.project)) for path in new]


@contextmanager
def prepared(
    directory: Path, variables: dict[str, str], readable: Sequence[Path], *, with_claude: bool
) -> Iterator[Jail]:
    """`directory` is the project, by its real name."""
    refusals.check_project(directory)
    for path in readable:
        refusals.check_readable(path)
    bubblewrap, home = programs.find_bubblewrap(), Path.home().resolve()
    claude = programs.claude(programs.find_claude()) if with_claude else []
    own, point = state.directory(directory) / "claude", home / ".claude"

    view = View({path: Mount("scratch") for path in (Path("/tmp"), Path("/var/tmp"), home)})
    view.share(directory)
    git_directory = git.share_own_directory(view, directory)
    if git_directory:
        refusals.check_project(git_directory)
    view.mounts |= {link: Mount("link", link.readlink()) for link in trace(Path.home())[0]}
    view.mounts[home / ".gitconfig"] = Mount("data", content=git.identity(directory))
    for path in [*programs.system(), *environment.certificates(), *readable]:
        view.show(path)
    _add_programs(view, [*programs.own_python(), *claude, *_helper_programs()])
    view.protect(Path(sys.prefix).resolve())
    _add_users_settings(view, own, point)
    hook.mount(view)
    survey = project.survey(directory)
    project.protect(view, directory, survey)
    for private in (private for path in readable for private in project.survey(path).private):
        view.hide(private)

    state.root().mkdir(mode=0o700, parents=True, exist_ok=True)
    formats.directory(state.root())
    own.mkdir(mode=0o700, parents=True, exist_ok=True)
    state.clear_mount_points(view, own, point)
    sign_in.forget_copy(own)
    state.write_preferences(own, directory)
    fixed = {"HOME": str(Path.home()), "CLAUDE_CONFIG_DIR": str(point), "DISABLE_AUTOUPDATER": "1"}
    variables = environment.inherited() | variables | fixed

    with Lease(state.root() / "placeholders").open() as lease, audit.listening(log_path(), directory) as socket:
        lease.hold(view.protected)
        view.mounts[SOCKET] = Mount("read", socket)
        yield Jail(bubblewrap, directory, git_directory, point, survey, view, variables, lease)


def _helper_programs() -> list[Path]:
    """What the settings of `agentvm harden` run."""
    return [Path(found).absolute() for found in map(shutil.which, ("agentvm", "bwrap", "socat")) if found]


def _add_programs(view: View, paths: list[Path]) -> None:
    """They run outside too, so where they lie in the project they become read-only."""
    for path in paths:
        view.show(path)
        if path.exists():
            view.protect(path.resolve())


def _add_users_settings(view: View, own: Path, point: Path) -> None:
    """They are often links into a repository of dotfiles, which may be the project."""
    for link in state.mount(view, own, point):
        view.protect(link)
        if link.parent != claude_directory() and not objection(link):
            view.show(trace(link.parent)[1] / link.readlink())
