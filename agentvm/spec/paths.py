"""Paths on the workstation, as a stack names them."""

from pathlib import PurePosixPath
from typing import Annotated

from pydantic import BeforeValidator

from agentvm.spec.values import BadValueError, one_text, shown

_ARROW = "->"
_FORMS = "write it like `~/.vimrc`, or `dotfiles/vimrc -> ~/.vimrc`"


def split_copy(entry: str) -> tuple[str, PurePosixPath]:
    """An entry's source as it is written, and its place in the guest, from the home directory."""
    source, _, place = (part.strip() for part in entry.partition(_ARROW))
    return source, PurePosixPath(*PurePosixPath(place or source).parts[1:])


def _copy(value: object) -> str:
    if isinstance(value, dict) and "secure" not in value:
        raise BadValueError("is a set of keys, and not a path", _FORMS)
    sides = [side.strip() for side in one_text(value).split(_ARROW)]
    if sides[2:] or not all(side and side.isprintable() and len(side) <= 500 for side in sides):
        raise BadValueError(f"{shown(value)} is not a path", _FORMS)
    source, place = PurePosixPath(sides[0]), PurePosixPath(sides[-1])
    if place.parts[:1] != ("~",) or ".." in place.parts:
        raise BadValueError(f"{shown(value)} names no place in the guest's home directory", _FORMS)
    if sides[0].startswith("~") and (source.parts[0] != "~" or not source.parts[1:]):
        raise BadValueError(f"{shown(sides[0])} is not a path inside your home directory", _FORMS)
    return str(source) if source == place else f"{source} {_ARROW} {place}"


Copy = Annotated[str, BeforeValidator(_copy)]
