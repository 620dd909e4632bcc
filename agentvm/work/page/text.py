"""Makes a guest's text visible, and cuts it to the room that the page has. Room is counted in bytes of HTML."""

import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

from markupsafe import escape

T = TypeVar("T")

_UNUSUAL = re.compile(r"[^\t\n -~]+")
# Python calls these fillers and variation selectors printable, but a browser draws nothing for them.
_BLANK = re.compile(r"[\u034f\u115f\u1160\u17b4\u17b5\u180b-\u180f\u3164\ufe00-\ufe0d\uffa0\U000e0100-\U000e01ef]")


@dataclass(frozen=True)
class Excerpt:
    text: str = ""
    is_cut: bool = False


def visible(text: str) -> str:
    """Spell out control, bidirectional and invisible characters, so that they can neither act nor hide."""
    return _UNUSUAL.sub(lambda match: "".join(map(_spelled, match[0])), text)


def size(text: str) -> int:
    """Return how many bytes the text takes in the page."""
    return len(escape(visible(text)).encode())


def start_of(text: str, room: int) -> Excerpt:
    kept = text[:room]
    while (taken := size(kept)) > room:
        kept = kept[: len(kept) * room // taken]
    return Excerpt(kept, len(kept) < len(text))


def end_of(text: str, room: int) -> Excerpt:
    backwards = start_of(text[: -room - 2 : -1], room)
    return Excerpt(backwards.text[::-1], backwards.is_cut)


def end_of_file(path: Path, room: int) -> Excerpt | None:
    """Return the last lines of a log, or None if it cannot be read."""
    try:
        with path.open("rb") as file:
            skipped = file.seek(max(path.stat().st_size - room, 0))
            end = end_of(file.read(room).decode(errors="replace").replace("\r\n", "\n").rstrip(), room)
    except OSError:
        return None
    if not (skipped or end.is_cut):
        return end
    return Excerpt(end.text.partition("\n")[2] or end.text, is_cut=True)


def fit(items: Iterable[T], room: int, measure: Callable[[T], int]) -> list[T]:
    """Return as many of the first items as fit."""
    kept = []
    for item in items:
        if (room := room - measure(item)) < 0:
            break
        kept.append(item)
    return kept


def _spelled(character: str) -> str:
    return character if character.isprintable() and not _BLANK.match(character) else ascii(character)[1:-1]
