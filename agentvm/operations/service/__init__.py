"""Installs `runs watch` as a service of the user's own, under systemd or launchd."""

import hashlib
import os
import sys
from pathlib import Path

from agentvm import progress
from agentvm.engine import passphrases
from agentvm.engine.cli import TOKEN_VARIABLE
from agentvm.errors import InputError
from agentvm.operations.service.launchd import Launchd
from agentvm.operations.service.manager import Manager
from agentvm.operations.service.systemd import Systemd
from agentvm.project import StackFiles
from agentvm.project.layout import PROJECT_VARIABLE

# A service's definition is readable by other programs, so only these variables, which all hold paths, go into it.
_PATH_VARIABLES = (
    *("XDG_CACHE_HOME", "XDG_CONFIG_HOME", "XDG_DATA_HOME", "XDG_STATE_HOME"),
    *("PULUMI_HOME", passphrases.FILE_VARIABLE, "REQUESTS_CA_BUNDLE"),
)
_SECRET_VARIABLES = {
    passphrases.VARIABLE: f"put the passphrase in a file, and name that in {passphrases.FILE_VARIABLE}",
    TOKEN_VARIABLE: "store the token with `pulumi config set --secret agentvm:token`",
}


def manager(stack: StackFiles) -> Manager:
    """Return this computer's service manager, for the one service that watches this project's stack."""
    project = hashlib.sha256(os.fsencode(stack.project.root.resolve())).hexdigest()[:8]
    name = f"agentvm-watch-{stack.name}-{project}"
    return Launchd(name) if sys.platform == "darwin" else Systemd(name)


def install(stack: StackFiles) -> Manager:
    """Define the service and start it, in place of any that the stack has."""
    command = [sys.executable, "-I", "-m", "agentvm.cli", "runs", "watch", "--stack", stack.name, "--as-service"]
    variables = _variables(stack)
    for name, value in {"the path of Python": sys.executable, **variables}.items():
        if not value.isprintable():
            raise InputError(f"{name} has a character that a service cannot be given: {value!r}", "rename that path")
    (chosen := manager(stack)).install(command, variables)
    for name, fix in _SECRET_VARIABLES.items():
        if name in os.environ:
            progress.say(f"warning: the service does not get {name}. If the stack needs it, {fix}; then install again.")
    return chosen


def uninstall(stack: StackFiles) -> Path | None:
    """Stop the stack's service and delete its definition. Return the deleted file, or None if there was none."""
    if not (chosen := manager(stack)).file.exists():
        return None
    chosen.uninstall()
    return chosen.file


def _variables(stack: StackFiles) -> dict[str, str]:
    root = stack.project.root.resolve()
    # A relative entry would mean another directory to the service.
    programs = [each for each in os.get_exec_path() if Path(each).is_absolute()]
    paths = {name: str(root / os.environ[name]) for name in _PATH_VARIABLES if os.environ.get(name)}
    return {PROJECT_VARIABLE: str(root), "PATH": os.pathsep.join(dict.fromkeys(programs)), **paths}
