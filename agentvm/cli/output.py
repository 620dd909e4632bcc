"""Printing that the commands share: JSON, tables and errors."""

import json
import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager

from agentvm.errors import AgentvmError, FailedError
from agentvm.text import printable

_CELL_STYLES = {
    **dict.fromkeys(("ok", "pass", "running"), "green"),
    **dict.fromkeys(("warning", "unknown", "stopped"), "yellow"),
    **dict.fromkeys(("problem", "fail", "absent", "differs"), "bold red"),
}
_OS_ERROR_FIX = "check the path, its permissions and the free disk space, then run the command again"


def print_json(json_value: object) -> None:
    print(json.dumps(json_value, indent=2))


def print_json_list(key: str, items: Iterable[object], after: Mapping[str, object] | None = None) -> None:
    """Print what `print_json({**after, key: list(items)})` does, but hold only one of the items at a time."""
    print(json.dumps({**(after or {}), key: []}, indent=2).removesuffix("]\n}"), end="")
    separator = ""
    for item in items:
        print(separator + f"\n{json.dumps(item, indent=2)}".replace("\n", "\n    "), end="")
        separator = ","
    print("\n  ]\n}" if separator else "]\n}")


def print_result(as_json: bool, json_value: object, text: str) -> None:
    print(json.dumps(json_value, indent=2) if as_json else text)


def print_table(headings: Sequence[str], rows: Iterable[Sequence[object]], title: str | None = None) -> None:
    """Print a table. Markup and control characters in cells are made harmless, as the text may come from a guest."""
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    table = Table(box=None, pad_edge=False, show_header=any(headings))
    for heading in headings:
        table.add_column(heading, overflow="fold")
    for row in rows:
        table.add_row(*(Text(printable(str(cell)), _CELL_STYLES.get(str(cell), "")) for cell in row))
    console = Console()
    if not console.is_terminal:
        console.width = 400  # A program that reads from a pipe expects each row on one line.
    if title:
        console.print(Text(title, "bold"))
    for line in console.render_lines(table, pad=False):
        text = Text.assemble(*((segment.text, segment.style or "") for segment in line))
        text.rstrip()
        console.print(text)


@contextmanager
def errors_as_text() -> Iterator[None]:
    """Print an expected error as its cause and its fix, with no traceback, and exit with the error's status."""
    try:
        yield
    except (AgentvmError, OSError) as error:
        failure = error if isinstance(error, AgentvmError) else FailedError(str(error), _OS_ERROR_FIX)
        print(f"error: {printable(str(failure))}", file=sys.stderr)
        sys.exit(failure.exit_status)
