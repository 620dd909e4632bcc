"""Making untrusted text safe to print on a terminal."""

import json
import re
from typing import Any

_UNPRINTABLE = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")


def printable(text: str) -> str:
    """Remove control characters and bidirectional overrides, which could manipulate a terminal."""
    return _UNPRINTABLE.sub("", text)


def escaped(raw: bytes, longest: int = 300) -> str:
    """Return an untrusted name on one line, with invisible characters escaped so that it cannot imitate another."""
    text = raw.decode(errors="backslashreplace")
    shown = "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text[:longest])
    return shown + ("..." if text[longest:] else "")


def one_line(text: str, longest: int) -> str:
    """Return the text on one line, truncated and with control characters escaped."""
    return escaped(text[: longest + 1].encode(errors="replace"), longest)


def parse_json(text: str | bytes) -> Any:
    """Return the value of untrusted JSON text, or None if it is not JSON."""
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        return None


def tail(output: str | bytes, lines: int = 1) -> str:
    """Return the last lines of a program's output, made safe to print, for quoting in an error message."""
    text = output.decode(errors="replace") if isinstance(output, bytes) else output
    return "\n".join(line[:300] for line in printable(text).strip().splitlines()[-lines:])


def byte_count(count: int) -> str:
    """Return a number of bytes for a person to read, such as 12 B or 1.5 GiB."""
    power = min(max(count.bit_length() - 1, 0) // 10, 4)
    return f"{count / 1024**power:.1f} {'KMGT'[power - 1]}iB" if power else f"{count} B"
