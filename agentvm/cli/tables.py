"""Tables for a terminal."""

from collections.abc import Iterable, Sequence

from rich.console import Console
from rich.table import Table
from rich.text import Text

from agentvm.text import printable

_STYLES = {
    **dict.fromkeys(("ok", "pass", "running"), "green"),
    **dict.fromkeys(("warning", "unknown", "stopped"), "yellow"),
    **dict.fromkeys(("problem", "fail", "absent", "differs"), "bold red"),
}


def print_table(headings: Sequence[str], rows: Iterable[Sequence[object]], title: str | None = None) -> None:
    """Cells are data, some of it a guest's: neither markup nor control characters in them have any effect."""
    table = Table(box=None, pad_edge=False, show_header=any(headings))
    for heading in headings:
        table.add_column(heading, overflow="fold")
    for row in rows:
        table.add_row(*(Text(printable(str(cell)), _STYLES.get(str(cell), "")) for cell in row))
    console = Console()
    if not console.is_terminal:
        console.width = 400  # A pipe wants each row on one line.
    if title:
        console.print(Text(title, "bold"))
    for line in console.render_lines(table, pad=False):
        text = Text.assemble(*((segment.text, segment.style or "") for segment in line))
        text.rstrip()
        console.print(text)
