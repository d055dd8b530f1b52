"""Sentences and tables on standard output. Whatever they hold stays text."""

from rich import box
from rich.console import Console
from rich.table import Table

from effort_router.core import text
from effort_router.core.text import printable

WIDEST_UNBROKEN = 28


def say(*lines: str, style: str | None = None) -> None:
    console = _console()
    for line in lines:
        console.print(printable(line), soft_wrap=True, style=style)


def draw(table: text.Table) -> None:
    drawn = Table(
        title=printable(table.title), title_justify="left", box=box.SIMPLE_HEAD, pad_edge=False, show_edge=False
    )
    for index, name in enumerate(table.header):
        # In a narrow terminal the first column and the headings wrap between words, and the figures stay whole.
        unbroken = [*name.split(), *(row[index] for row in table.rows if index)]
        width = min(max(map(len, unbroken), default=0), WIDEST_UNBROKEN)
        drawn.add_column(printable(name), justify="right" if index else "left", overflow="fold", min_width=width)
    for row in table.rows:
        drawn.add_row(*map(printable, row))
    _console().print(drawn, "")


def _console() -> Console:
    return Console(markup=False, highlight=False, emoji=False)
