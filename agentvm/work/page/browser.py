"""Finds the user's browser, and a place for the page that the browser can read."""

import os
import shlex
import shutil
import sys
from pathlib import Path

from agentvm import process
from agentvm.agents import AGENTS
from agentvm.errors import InputError
from agentvm.project import StackFiles

SNAP_PROGRAMS = Path("/snap/bin")

_SNAP_BROWSERS = ("firefox", "chromium", "brave", "opera", "vivaldi.vivaldi-stable")


def find() -> list[str] | None:
    """Return the command that opens a URL: the one in BROWSER, or the desktop's. Return None if there is neither."""
    try:
        candidates = [shlex.split(entry) for entry in os.environ.get("BROWSER", "").split(os.pathsep)]
    except ValueError as error:
        raise InputError(f"BROWSER is not a command: {error}", "correct it, or pass --no-browser") from None
    if sys.platform == "darwin":
        candidates.append(["open"])
    elif os.environ.get("DISPLAY") or os.environ.get("WAYLAND_DISPLAY"):
        candidates.append(["xdg-open"])
    return next((command for command in candidates if command and shutil.which(command[0])), None)


def default_path(stack: StackFiles, *, for_browser: bool) -> Path:
    """Return where the page goes. A snap can read neither /tmp nor the hidden directory that holds the records."""
    if for_browser and any((SNAP_PROGRAMS / name).exists() for name in _SNAP_BROWSERS):
        return Path.home() / f"agentvm-runs-{stack.name}.html"
    return stack.private("runs.html")


def show(command: list[str], page: Path, stack: StackFiles) -> None:
    """Start the browser, and do not wait for it. What it prints goes to a log, and not into the command's output."""
    url = page.as_uri()
    arguments = [word.replace("%s", url) for word in command] if "%s" in " ".join(command) else [*command, url]
    # A browser outlives this command, so it does not get the secrets that agentvm itself reads.
    of_agents = (f"{name.partition('_')[0]}_" for agent in AGENTS.values() for name in agent.credentials)
    secret = ("PROXMOX_", "PULUMI_", "AGENTVM_", *of_agents)
    variables = {name: value for name, value in os.environ.items() if not name.startswith(secret)}
    process.detach(arguments, log=stack.new_log("browser"), env=variables)
