"""Keeps `--env` values and the guest's `secrets` out of a job's stored output, with an asterisk for each byte."""

import contextlib
import json
import os
import re
import stat
from collections.abc import Iterable
from pathlib import Path
from urllib.parse import quote

SHORTEST = 6  # Shorter values, such as `1` or `true`, are not masked: they occur all over any text.
LARGEST_FILE = 512 << 20

# Matches the JSON keys and type names in the agents' events. They stay unmasked, even if a secret equals one.
_FORMAT = rb'"(?:type|subtype|role|model|terminal_reason|permissionMode)": ?"[a-zA-Z][\w.-]{0,39}"|"[a-zA-Z_]{1,40}":'
_JSON_TEXT = re.compile(_FORMAT + rb'|("[^"\\]*(?:\\.[^"\\]*)*")')


def guest_secrets(root: Path) -> dict[str, str]:
    """Return the variables that the guest's `secrets` key gives to dev."""
    return {path.name: os.fsdecode(path.read_bytes()) for path in root.glob("run/agentvm-variables/[!.]*")}


class Mask:
    def __init__(self, values: Iterable[str]) -> None:
        # Output comes a line at a time, so each line of a multi-line value is masked by itself too.
        parts = {part.strip() for value in values for part in (value, *value.splitlines())}
        parts = {part for part in parts if len(part) >= SHORTEST}
        # Mask four spellings of each value: literal, quoted as by `set -x`, quoted as by `export -p`, and URL-encoded.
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
        escaped = _json_spellings(plain | _json_spellings(plain))
        self._spellings = {os.fsencode(spelling) for spelling in plain | escaped}
        # The two patterns below stay uncompiled until a line contains a secret, since compiling can take seconds.
        self._anywhere = _any_of(plain | escaped)
        # For use inside JSON strings. It also matches whole escapes like \n, so no secret's match starts inside one.
        self._in_text = _any_of(escaped) + rb"|\\u[0-9a-fA-F]{4}|\\."
        self.longest = max(map(len, self._spellings), default=0)

    def finds(self, content: bytes) -> bool:
        return any(spelling in content for spelling in self._spellings)

    def apply(self, line: bytes) -> bytes:
        """Return the line with its secrets masked. Its length is the same, and valid JSON stays valid."""
        if not self.finds(line):
            return line
        with contextlib.suppress(ValueError, RecursionError):
            if isinstance(json.loads(line), dict):
                return _JSON_TEXT.sub(self._mask_json_string, line)
        return re.sub(self._anywhere, _asterisks, line)

    def overwrite(self, paths: Iterable[Path], since: float) -> None:
        """Mask the files modified after `since`. Write in place, so that no secret stays in a freed disk block."""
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

    def _mask_json_string(self, found: re.Match[bytes]) -> bytes:
        return b'"' + re.sub(self._in_text, _asterisks, found[1][1:-1]) + b'"' if found[1] else found[0]


def _json_spellings(texts: set[str]) -> set[str]:
    return {json.dumps(text, ensure_ascii=in_ascii)[1:-1] for text in texts for in_ascii in (True, False)}


def _any_of(texts: set[str]) -> bytes:
    """Return a pattern that matches any of the texts, longest first, since one text may be a prefix of another."""
    return b"(" + b"|".join(re.escape(os.fsencode(text)) for text in sorted(texts, key=len, reverse=True)) + b")"


def _asterisks(found: re.Match[bytes]) -> bytes:
    return b"*" * len(found[1]) if found[1] else found[0]
