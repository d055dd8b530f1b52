"""Tables as CSV. Whatever a cell holds stays text."""

import csv
import io
import re

from effort_router.core.text import Table, printable
from effort_router.eval.report.formats import Interval

_NUMBER = re.compile(r"[+-]?\d[\d,]*(\.\d+)?(e[+-]\d+)?%?")


def as_csv(table: Table) -> str:
    """An interval takes three columns. A cell that a spreadsheet would run as a formula gets an apostrophe."""
    wide = [any(isinstance(cell, Interval) for cell in column) for column in zip(*table.rows, strict=True)]

    def inert(cell: str) -> str:
        cell = printable(cell)
        if _NUMBER.fullmatch(cell):
            return cell.replace(",", "")
        # A spreadsheet may split on semicolons too, and then any part could open a formula.
        return re.sub(r"""(^|;)(?=[\s"]*[=+\-@＝＋－＠])""", r"\1'", cell)  # noqa: RUF001

    def line(cells: list[str], filler: list[str]) -> list[str]:
        parts = (getattr(x, "parts", [x, *filler]) if split else [x] for x, split in zip(cells, wide, strict=True))
        return [inert(cell) for part in parts for cell in part]

    text = io.StringIO()
    lines = [line(table.header, ["95% from", "95% to"]), *(line(row, ["", ""]) for row in table.rows)]
    csv.writer(text, lineterminator="\n").writerows(lines)
    return text.getvalue()
