"""Keeps the values of `--env` out of what is stored of a job. Each becomes as many asterisks as it had bytes."""

import contextlib
import json
import os
import re
import stat
from collections.abc import Iterable
from pathlib import Path
from urllib.parse import quote

SHORTEST = 6  # A shorter value, such as `1` or `true`, is found all over any text.
LARGEST_FILE = 512 << 20

# A value may happen to be a word of Claude Code's own format, which has to stay readable.
_FORMAT = rb'"(?:type|subtype|role|model|terminal_reason|permissionMode)": ?"[a-zA-Z][\w.-]{0,39}"|"[a-zA-Z_]{1,40}":'
_JSON_TEXT = re.compile(_FORMAT + rb'|("[^"\\]*(?:\\.[^"\\]*)*")')


class Mask:
    def __init__(self, values: Iterable[str]) -> None:
        # Output comes a line at a time, so a value with several lines is looked for by each of them too.
        parts = {part.strip() for value in values for part in (value, *value.splitlines())}
        parts = {part for part in parts if len(part) >= SHORTEST}
        # As it is, as `set -x` and `export -p` quote it, and as a URL has it.
        plain = {
            spelling
            for part in parts
            for spelling in (
                part,
                part.replace("'", "'\\''"),
                re.sub(r'(["$`\\])', r"\\\1", part),
                quote(os.fsencode(part), safe=""),
            )
        }
        escaped = _in_json(plain | _in_json(plain))
        self._spellings = {os.fsencode(spelling) for spelling in plain | escaped}
        # Patterns are compiled only once a value is met, as a long one takes seconds.
        self._anywhere = _any_of(plain | escaped)
        # Passing over other escapes whole keeps a match from beginning inside one.
        self._in_text = _any_of(escaped) + rb"|\\u[0-9a-fA-F]{4}|\\."
        self.longest = max(map(len, self._spellings), default=0)

    def apply(self, line: bytes) -> bytes:
        """Return a line of the same length, which is still JSON if it was."""
        if not any(spelling in line for spelling in self._spellings):
            return line
        with contextlib.suppress(ValueError, RecursionError):
            if isinstance(json.loads(line), dict):
                return _JSON_TEXT.sub(self._masked_text, line)
        return re.sub(self._anywhere, _stars, line)

    def overwrite(self, paths: Iterable[Path], since: float) -> None:
        """Mask the files that have changed since then. It is done in place, so that no freed block keeps a value."""
        for path in paths if self._spellings else ():
            with (
                contextlib.suppress(OSError),
                os.fdopen(os.open(path, os.O_RDWR | os.O_NOFOLLOW | os.O_NONBLOCK), "rb") as file,
            ):
                found, offset = os.fstat(file.fileno()), 0
                if not stat.S_ISREG(found.st_mode) or found.st_mtime < since or found.st_size > LARGEST_FILE:
                    continue
                while offset < found.st_size and (line := file.readline(found.st_size - offset)):
                    if (masked := self.apply(line)) != line:
                        os.pwrite(file.fileno(), masked, offset)
                    offset += len(line)

    def _masked_text(self, found: re.Match[bytes]) -> bytes:
        return b'"' + re.sub(self._in_text, _stars, found[1][1:-1]) + b'"' if found[1] else found[0]


def _in_json(texts: set[str]) -> set[str]:
    return {json.dumps(text, ensure_ascii=in_ascii)[1:-1] for text in texts for in_ascii in (True, False)}


def _any_of(texts: set[str]) -> bytes:
    """The longest comes first, since one value may be the start of another."""
    return b"(" + b"|".join(re.escape(os.fsencode(text)) for text in sorted(texts, key=len, reverse=True)) + b")"


def _stars(found: re.Match[bytes]) -> bytes:
    return b"*" * len(found[1]) if found[1] else found[0]
