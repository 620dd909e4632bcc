"""Text from outside, made safe to show."""

import re

_UNPRINTABLE = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")


def printable(text: str) -> str:
    """Drop what could drive a terminal."""
    return _UNPRINTABLE.sub("", text)


def escaped(raw: bytes, longest: int = 300) -> str:
    """A name or a title on one line, with whatever is invisible spelled out, so that it cannot pass for another."""
    text = raw.decode(errors="backslashreplace")
    shown = "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text[:longest])
    return shown + ("..." if text[longest:] else "")


def tail(output: str | bytes, lines: int = 1) -> str:
    """The last lines of a program's output, which is where it says what went wrong."""
    text = output.decode(errors="replace") if isinstance(output, bytes) else output
    return "\n".join(line[:300] for line in printable(text).strip().splitlines()[-lines:])
