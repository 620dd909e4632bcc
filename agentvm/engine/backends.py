"""Pulumi's backends: which one the shell and the project name, and one spelling for each."""

import json
import os
import re
from pathlib import Path
from urllib.parse import unquote

from agentvm.project import program
from agentvm.project.layout import Project

VARIABLE = "PULUMI_BACKEND_URL"
OWN = "own"  # The project's own directory of state, wherever that is by now.
LOGIN = "login"  # Whichever the user is logged in to, where Pulumi has encrypted the file that would say.

_FILE = "file://"
_PULUMI_CLOUD = "https://api.pulumi.com"


def spelled(project: Project, url: str) -> str:
    """Return the one spelling under which a backend is recorded and compared."""
    if not url.startswith(_FILE):
        return url.rstrip("/")
    path = (project.root / Path(unquote(re.split("[?#]", url.removeprefix(_FILE))[0])).expanduser()).resolve()
    return OWN if path == project.private("state").resolve() else path.as_uri()


def named(project: Project) -> tuple[str, str] | None:
    """Return the backend that the user has named, and where they did. A `pulumi login` may be for other work."""
    if url := os.environ.get(VARIABLE):
        return spelled(project, url), VARIABLE
    if url := program.read(project).backend_url:
        return spelled(project, url), "`backend.url` in Pulumi.yaml"
    return None


def logged_in(project: Project) -> str | None:
    home = os.environ.get("PULUMI_CREDENTIALS_PATH") or os.environ.get("PULUMI_HOME") or Path.home() / ".pulumi"
    try:
        credentials = dict(json.loads(Path(home, "credentials.json").read_bytes()))
    except (OSError, ValueError, TypeError):
        credentials = {}
    if current := credentials.get("current"):
        return spelled(project, str(current))
    if "$pulumiSecureStore" in credentials:
        return LOGIN
    return _PULUMI_CLOUD if os.environ.get("PULUMI_ACCESS_TOKEN") else None


def directory(project: Project, backend: str) -> Path | None:
    """Return where a file backend is."""
    if backend == OWN:
        return project.private("state")
    return Path(unquote(backend.removeprefix(_FILE))) if backend.startswith(_FILE) else None


def url(project: Project, backend: str) -> str:
    """Return the value for Pulumi's variable. Pulumi takes an empty one for none."""
    return {OWN: project.private("state").as_uri(), LOGIN: ""}.get(backend, backend)


def shown(project: Project, backend: str) -> str:
    """For a message, and so without a database's password."""
    if backend == LOGIN:
        return "the backend that you are logged in to"
    return str(project.private("state")) if backend == OWN else re.sub(r"://[^/]*@", "://...@", backend)
