"""A directory of the workstation's that a guest of the local host shares."""

import hashlib
import re
from pathlib import PurePosixPath
from typing import Annotated, Any

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, model_validator

from agentvm.spec import values as v

MOST_MOUNTS = 8

_FORMS = "write a directory such as ~/src/app, or `{path: ~/src/app, writable: true}`"


def _path(value: object) -> str:
    text = v.one_text(value)
    if not text or not text.isprintable() or len(text) > 500 or re.match("~[^/]", text) or value is None:
        raise v.BadValueError(f"{v.shown(value)} is not a path", _FORMS)
    if re.search(r":(ro|rw)$|:[/~]| -> | (ro|rw)$", text):
        raise v.BadValueError(f"{v.shown(value)} is more than a path", _FORMS)
    return str(PurePosixPath(text))


class Mount(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")

    path: Annotated[str, BeforeValidator(_path)]
    writable: v.Switch = False
    name: Annotated[str, v.matching(r"\w[\w.-]{0,59}", "a directory's name", "add `name:`, of letters and digits")]

    @model_validator(mode="before")
    @classmethod
    def _whole(cls, value: Any) -> Any:
        keys = value if isinstance(value, dict) else {"path": value}
        if unknown := keys.keys() - cls.model_fields.keys():
            raise v.BadValueError(f"{v.shown(min(unknown))} is not one of path, writable and name", _FORMS)
        own = re.sub(r"[^\w.-]+", "-", PurePosixPath(_path(keys.get("path"))).name, flags=re.ASCII).strip(".-")
        return {"name": own[:60] or "shared"} | {key: entry for key, entry in keys.items() if entry not in (None, "")}

    @property
    def place(self) -> PurePosixPath:
        """Outside the home directory, which agentvm takes to be the guest's own."""
        return PurePosixPath("/mnt", self.name)

    @property
    def tag(self) -> str:
        """Differs whenever the mount does, so QEMU's command line shows what it was started with."""
        return hashlib.sha256(self.model_dump_json().encode()).hexdigest()[:12]


def _distinct(mounts: tuple[Mount, ...]) -> tuple[Mount, ...]:
    if len(mounts) > MOST_MOUNTS:
        raise v.BadValueError(f"there are {len(mounts)}", f"share at most {MOST_MOUNTS} directories with a guest")
    names = [mount.name for mount in mounts]
    if twice := [name for name in names if names.count(name) > 1]:
        raise v.BadValueError(f"two would be /mnt/{twice[0]}", "give one a `name:` of its own")
    return mounts


Mounts = Annotated[v.Many[Mount], AfterValidator(_distinct)]
