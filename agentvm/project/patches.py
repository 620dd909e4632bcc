"""The file patches.json."""

import json
from datetime import datetime
from pathlib import Path
from typing import Literal

from pydantic import AwareDatetime, BaseModel

from agentvm import files, formats
from agentvm.project.layout import Project


class _PatchRequest(BaseModel):
    version: Literal[1] = 1
    requested: AwareDatetime


def patches_file(project: Project) -> Path:
    return project.root / "patches.json"


def requested(project: Project) -> str | None:
    """Return when `agentvm update` last asked for the distribution's patches, or None if it never has.

    Nothing pins the packages that apt serves, so changing this time is what makes the template be baked again.
    """
    if not (path := patches_file(project)).exists():
        return None
    fix = "restore it from git, or delete it"
    return formats.load(path, lambda content: _PatchRequest(**json.loads(content)), fix).requested.isoformat()


def request_patches(project: Project, now: datetime) -> None:
    files.write(patches_file(project), _PatchRequest(requested=now).model_dump_json(indent=2) + "\n")
