"""Paths inside a repository's checkout: the files to copy into it, and the patterns of files to bring back."""

import re
from pathlib import PurePosixPath
from typing import Annotated

from pydantic import BeforeValidator

from agentvm.spec import values as v

_MAX_LENGTH = 500


def _read_path(value: object, example: str) -> PurePosixPath:
    text, fix = v.scalar_text(value), f"write it from the top of the repository, such as {example}"
    path = PurePosixPath(text)
    if not path.parts or not text.isprintable() or len(text) > _MAX_LENGTH:
        raise v.BadValueError(f"{v.quote(value)} is not the path of a file", fix)
    if "\\" in text:
        raise v.BadValueError(f"{v.quote(text)} has a backslash", "separate directories with `/`")
    if ", " in text:
        raise v.BadValueError(f"{v.quote(text)} is more than one path", "write a list, such as [a, b]")
    if text.startswith(("/", "~")) or ".." in path.parts:
        raise v.BadValueError(f"{v.quote(text)} is not inside the repository", fix)
    if any(part.lower() == ".git" for part in path.parts):  # macOS ignores letter case.
        raise v.BadValueError(f"{v.quote(text)} is in .git, which is git's own", "name files of the working tree")
    return path


def _read_file(value: object) -> str:
    path = str(_read_path(value, ".env.test"))
    if re.search("[*?]", path):
        raise v.BadValueError(f"{v.quote(path)} is a pattern", "name each file that the guest may have")
    return path


def _read_pattern(value: object) -> str:
    path = _read_path(value, '"reports/**"')
    if re.search(r"^!|\{.*,.*\}", str(path)):
        raise v.BadValueError(
            f"{v.quote(value)} has `!` or `{{}}`, which a pattern cannot use",
            "list patterns with `*`, `?`, `[]` and `**`",
        )
    for part in path.parts:
        if "**" in part and part != "**":
            raise v.BadValueError(
                f"{v.quote(value)} has `**` as part of a name", 'put it between slashes, as in "reports/**/*.xml"'
            )
        if "[" in re.sub(r"\[!?+.[^]]*\]", "", part):
            raise v.BadValueError(
                f"{v.quote(value)} has a `[` that is not closed", "close it, or write `[[]` for a `[`"
            )
    return str(path / "**" if v.scalar_text(value).endswith("/") and path.name != "**" else path)


Files = v.Many[Annotated[str, BeforeValidator(_read_file)]]
Patterns = v.Many[Annotated[str, BeforeValidator(_read_pattern)]]
