"""Finding which Pulumi backend the user has selected, and normalizing backend URLs so that they can be compared."""

import json
import os
import re
from pathlib import Path
from urllib.parse import unquote

from agentvm.project import program
from agentvm.project.layout import Project

VARIABLE = "PULUMI_BACKEND_URL"
OWN = "own"  # This stands for the backend in `.agentvm/state`, whose URL changes if that directory moves.
LOGIN = "login"  # This stands for the `pulumi login` backend if Pulumi's credentials.json, with its URL, is encrypted.

_FILE_SCHEME = "file://"
_PULUMI_CLOUD = "https://api.pulumi.com"


def normalize(project: Project, url: str) -> str:
    """Return the canonical form of a backend URL, which is the form that is recorded and compared."""
    if not url.startswith(_FILE_SCHEME):
        return url.rstrip("/")
    path = (project.root / Path(unquote(re.split("[?#]", url.removeprefix(_FILE_SCHEME))[0])).expanduser()).resolve()
    return OWN if path == project.private("state").resolve() else path.as_uri()


def configured(project: Project) -> tuple[str, str] | None:
    """Return the backend set in the environment or Pulumi.yaml, and that setting's name. `pulumi login` is ignored."""
    if url := os.environ.get(VARIABLE):
        return normalize(project, url), VARIABLE
    if url := program.read(project).backend_url:
        return normalize(project, url), "`backend.url` in Pulumi.yaml"
    return None


def logged_in(project: Project) -> str | None:
    """Return the backend that `pulumi login` last selected, if any."""
    home = os.environ.get("PULUMI_CREDENTIALS_PATH") or os.environ.get("PULUMI_HOME") or Path.home() / ".pulumi"
    try:
        credentials = dict(json.loads(Path(home, "credentials.json").read_bytes()))
    except (OSError, ValueError, TypeError):
        credentials = {}
    if current := credentials.get("current"):
        return normalize(project, str(current))
    if "$pulumiSecureStore" in credentials:
        return LOGIN
    return _PULUMI_CLOUD if os.environ.get("PULUMI_ACCESS_TOKEN") else None


def directory(project: Project, backend: str) -> Path | None:
    """Return the directory of a file backend, or None for any other kind of backend."""
    if backend == OWN:
        return project.private("state")
    return Path(unquote(backend.removeprefix(_FILE_SCHEME))) if backend.startswith(_FILE_SCHEME) else None


def url(project: Project, backend: str) -> str:
    """Return the value for PULUMI_BACKEND_URL. For LOGIN it is empty, which makes Pulumi use the user's login."""
    return {OWN: project.private("state").as_uri(), LOGIN: ""}.get(backend, backend)


def display_name(project: Project, backend: str) -> str:
    """Return the backend's name for use in messages, with any password removed."""
    if backend == LOGIN:
        return "the backend that you are logged in to"
    return str(project.private("state")) if backend == OWN else re.sub(r"://[^/]*@", "://...@", backend)
