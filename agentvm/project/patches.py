"""patches.json: when `update` last asked for the distribution's patches.

No pin stands for what apt serves, so a new time here is what makes a new recipe of the same versions.
"""

import codecs
from datetime import datetime
from pathlib import Path
from typing import Literal

from pydantic import AwareDatetime, BaseModel, ValidationError

from agentvm import files, formats
from agentvm.errors import InputError
from agentvm.project.layout import Project


class _Record(BaseModel):
    version: Literal[1] = 1
    requested: AwareDatetime


def path_of(project: Project) -> Path:
    return project.root / "patches.json"


def requested(project: Project) -> str | None:
    if not (path := path_of(project)).exists():
        return None
    try:
        return _Record.model_validate_json(formats.read(path).removeprefix(codecs.BOM_UTF8)).requested.isoformat()
    except ValidationError:
        raise InputError(f"{path} is damaged", "restore it from git, or delete it") from None


def request(project: Project, now: datetime) -> None:
    files.write(path_of(project), _Record(requested=now).model_dump_json(indent=2) + "\n")
