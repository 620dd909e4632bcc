"""Decides which files and environment variables a jail gets, and sets up what it needs before it starts."""

import os
import re
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from agentvm.errors import InputError
from agentvm.exposure import follow_links, real_path, reason_not_to_share
from agentvm.guard import audit, policy
from agentvm.guardrails.jail import gate, guard_hook, programs, project, state
from agentvm.guardrails.jail.placeholders import PlaceholderLease
from agentvm.guardrails.jail.project import SensitivePaths
from agentvm.guardrails.jail.view import JailMount, View
from agentvm.guardrails.network import trust
from agentvm.guardrails.network.gateway import Gateway

Layer = Literal["jail", "container"]

# The proxy variables are left out, since the gateway is the only way out.
_INHERITED_VARIABLE_PATTERNS = (
    "USER|LOGNAME|LANG|LANGUAGE|LC_(ALL|CTYPE|COLLATE|MESSAGES|NUMERIC|TIME)|TZ",
    "TERM|COLORTERM|TERM_PROGRAM|TERM_PROGRAM_VERSION|NO_COLOR|FORCE_COLOR",
    # These tell Claude Code how to reach its API. Given a key or a token, the jail needs no sign-in of its own.
    "ANTHROPIC_(API_KEY|AUTH_TOKEN|BASE_URL|CUSTOM_HEADERS|MODEL)|CLAUDE_CODE_OAUTH_TOKEN",
    # The user turns off features such as telemetry with these. Without them, the features would be on in the jail.
    "CLAUDE_CODE_DISABLE_[A-Z_]+|DISABLE_(TELEMETRY|ERROR_REPORTING)|DO_NOT_TRACK",
)


@dataclass(frozen=True)
class Jail:
    layer: Layer
    gateway: Gateway
    project: Path
    external_git_directory: Path | None
    claude_directory: Path
    sensitive: SensitivePaths
    view: View
    environment: dict[str, str]
    lease: PlaceholderLease

    def new_paths(self) -> list[Path]:
        """Return the repositories, settings and agentvm state added since the jail started, relative to the project."""
        known = {*self.sensitive.all(), *self.view.protected}
        new = [path for path in project.find_sensitive_paths(self.project).all() if path not in known]
        return [Path(os.path.relpath(path, self.project)) for path in new]


def prepare_jail(
    directory: Path, variables: dict[str, str], gateway: Gateway, readable: Sequence[Path]
) -> AbstractContextManager[Jail]:
    """Prepare a jail that runs the workstation's own programs, and can also read the `readable` paths."""
    for path in readable:
        _validate_readable(path)

    def add_programs(view: View) -> None:
        view.mounts |= {link: JailMount("link", link.readlink()) for link in follow_links(Path.home())[0]}
        for path in [*programs.system_paths(), *readable, *programs.agent_paths()]:
            view.allow_read(path)
        for path in readable:
            for agentvm_state in project.find_sensitive_paths(path).agentvm_state:
                view.hide(agentvm_state)
        for bundle in filter(Path.exists, trust.SYSTEM_BUNDLES):
            view.mounts[bundle.resolve()] = JailMount("data", content=gateway.agent_files()[trust.BUNDLE])
        _protect_programs(view)
        guard_hook.install_with_own_python(view)

    own = {"SHELL": os.environ["SHELL"]} if "SHELL" in os.environ else {}  # A container has its image's.
    return prepare("jail", directory, own | variables | {"HOME": str(Path.home())}, gateway, add_programs)


@contextmanager
def prepare(
    layer: Layer, directory: Path, variables: dict[str, str], gateway: Gateway, add_programs: Callable[[View], None]
) -> Iterator[Jail]:
    """Yield a jail that is ready to run for the project at the real path `directory`, and clean up afterwards."""
    validate_project(directory, layer)
    home = Path.home().resolve()
    view = View({path: JailMount("scratch") for path in (Path("/tmp"), Path("/var/tmp"), home)})
    view.allow_write(directory)
    if git_directory := project.external_git_directory(view, directory):
        validate_project(git_directory, layer)
        view.allow_write(git_directory)
    files = {home / ".gitconfig": project.minimal_gitconfig(directory), gate.SCRIPT: gate.script()}
    view.mounts |= {path: JailMount("data", content=text) for path, text in (files | gateway.agent_files()).items()}
    add_programs(view)
    _protect_programs(view)
    state.mount(view, directory, home / ".claude")
    sensitive_paths = project.find_sensitive_paths(directory)
    project.protect_sensitive_paths(view, directory, sensitive_paths)

    state.initialize(view, directory, home / ".claude")
    overrides = {"CLAUDE_CONFIG_DIR": str(home / ".claude"), "DISABLE_AUTOUPDATER": "1"}
    environment = _inherited_variables() | variables | overrides | dict.fromkeys(trust.VARIABLES, str(trust.BUNDLE))
    with PlaceholderLease(state.root() / "placeholders") as lease, guard_hook.audit_socket(directory) as socket:
        lease.ensure_exist(view.protected)
        view.mounts[audit.SOCKET] = JailMount("read", socket)
        yield Jail(
            layer, gateway, directory, git_directory, home / ".claude", sensitive_paths, view, environment, lease
        )


def _protect_programs(view: View) -> None:
    """These are used outside the jail too, so the jail must not change them."""
    for path in [*filter(Path.exists, programs.agent_paths()), *programs.GATEWAY_DATA, Path(sys.prefix)]:
        view.protect(path.resolve())


def _inherited_variables() -> dict[str, str]:
    pattern = re.compile("|".join(_INHERITED_VARIABLE_PATTERNS))
    return {name: value for name, value in os.environ.items() if pattern.fullmatch(name)}


def validate_project(directory: Path, layer: Layer = "jail") -> None:
    """Raise InputError if a jail with write access to the directory could reach files that it must not."""
    reason = reason_not_to_share(directory)
    if not reason and directory.is_relative_to(real_path(policy.claude_directory())):
        reason = "could change Claude Code's own files"
    if reason:
        fix = f"run `agentvm {layer}` in the directory of a single project"
        raise InputError(f"a {layer} in {directory} {reason}", fix)


def _validate_readable(path: Path) -> None:
    if not path.exists():
        raise InputError(f"--read: {path} does not exist", "name an existing file or directory")
    if reason := reason_not_to_share(path):
        raise InputError(f"--read: {path} {reason}", "name only the file or subdirectory that the jail needs")
