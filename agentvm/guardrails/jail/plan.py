"""Decides which files and environment variables a jail gets, and sets up what it needs before it starts."""

import os
import re
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from agentvm.errors import InputError
from agentvm.exposure import follow_links, real_path, reason_not_to_share
from agentvm.guard import audit, policy
from agentvm.guardrails import bubblewrap
from agentvm.guardrails.jail import guard_hook, programs, project, state
from agentvm.guardrails.jail.placeholders import PlaceholderLease
from agentvm.guardrails.jail.project import SensitivePaths
from agentvm.guardrails.jail.view import JailMount, View

# Each of these variables names a file or a directory, which must also be readable in the jail.
_CERTIFICATE_VARIABLES = ("NODE_EXTRA_CA_CERTS", "SSL_CERT_FILE", "SSL_CERT_DIR")
_INHERITED_VARIABLE_PATTERNS = (
    "PATH|USER|LOGNAME|SHELL|LANG|LANGUAGE|LC_(ALL|CTYPE|COLLATE|MESSAGES|NUMERIC|TIME)|TZ",
    "TERM|COLORTERM|TERM_PROGRAM|TERM_PROGRAM_VERSION|NO_COLOR|FORCE_COLOR",
    # These tell Claude Code how to reach its API. Given a key or a token, the jail needs no sign-in of its own.
    "ANTHROPIC_(API_KEY|AUTH_TOKEN|BASE_URL|CUSTOM_HEADERS|MODEL)|CLAUDE_CODE_OAUTH_TOKEN",
    "(HTTPS?|NO)_PROXY|(https?|no)_proxy",
    *_CERTIFICATE_VARIABLES,
    # The user turns off features such as telemetry with these. Without them, the features would be on in the jail.
    "CLAUDE_CODE_DISABLE_[A-Z_]+|DISABLE_(TELEMETRY|ERROR_REPORTING)|DO_NOT_TRACK",
)


@dataclass(frozen=True)
class Jail:
    bubblewrap: Path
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


@contextmanager
def prepare_jail(
    directory: Path, variables: dict[str, str], readable: Sequence[Path], *, with_claude: bool
) -> Iterator[Jail]:
    """Yield a jail that is ready to run for the project at the real path `directory`, and clean up afterwards."""
    validate_project(directory)
    for path in readable:
        _validate_readable(path)
    bwrap, home = bubblewrap.find_working_program(), Path.home().resolve()
    claude = programs.claude_paths() if with_claude else []
    certificates = [Path(os.environ[name]).absolute() for name in _CERTIFICATE_VARIABLES if os.environ.get(name)]

    view = View({path: JailMount("scratch") for path in (Path("/tmp"), Path("/var/tmp"), home)})
    view.allow_write(directory)
    if git_directory := project.external_git_directory(view, directory):
        validate_project(git_directory)
        view.allow_write(git_directory)
    view.mounts |= {link: JailMount("link", link.readlink()) for link in follow_links(Path.home())[0]}
    view.mounts[home / ".gitconfig"] = JailMount("data", content=project.minimal_gitconfig(directory))
    for path in [*programs.system_paths(), *certificates, *readable]:
        view.allow_read(path)
    for path in [*programs.python_paths(), *claude, *programs.guardrail_programs()]:
        view.allow_read(path)
        if path.exists():  # The user runs these programs outside the jail too, so the jail must not change them.
            view.protect(path.resolve())
    view.protect(Path(sys.prefix).resolve())
    state.mount(view, directory, home / ".claude")
    guard_hook.install(view)
    sensitive_paths = project.find_sensitive_paths(directory)
    project.protect_sensitive_paths(view, directory, sensitive_paths)
    for path in readable:
        for agentvm_state in project.find_sensitive_paths(path).agentvm_state:
            view.hide(agentvm_state)

    state.initialize(view, directory, home / ".claude")
    overrides = {"HOME": str(Path.home()), "CLAUDE_CONFIG_DIR": str(home / ".claude"), "DISABLE_AUTOUPDATER": "1"}
    environment = inherited_variables() | variables | overrides
    with PlaceholderLease(state.root() / "placeholders") as lease, guard_hook.audit_socket(directory) as socket:
        lease.ensure_exist(view.protected)
        view.mounts[audit.SOCKET] = JailMount("read", socket)
        yield Jail(bwrap, directory, git_directory, home / ".claude", sensitive_paths, view, environment, lease)


def inherited_variables() -> dict[str, str]:
    pattern = re.compile("|".join(_INHERITED_VARIABLE_PATTERNS))
    return {name: value for name, value in os.environ.items() if pattern.fullmatch(name)}


def validate_project(directory: Path) -> None:
    """Raise InputError if a jail with write access to the directory could reach files that it must not."""
    reason = reason_not_to_share(directory)
    if not reason and directory.is_relative_to(real_path(policy.claude_directory())):
        reason = "could change Claude Code's own files"
    if reason:
        raise InputError(f"a jail in {directory} {reason}", "run `agentvm jail` in the directory of a single project")


def _validate_readable(path: Path) -> None:
    if not path.exists():
        raise InputError(f"--read: {path} does not exist", "name an existing file or directory")
    if reason := reason_not_to_share(path):
        raise InputError(f"--read: {path} {reason}", "name only the file or subdirectory that the jail needs")
