"""Rows of a user's table, from JSONL or from CSV as spreadsheets save it."""

import csv
import io
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from effort_router.core.errors import UserError
from effort_router.core.files import json_lines, read_text

SEPARATORS = ",;\t|"
HEADER_WITHIN_LINES = 20


def read_table(path: Path, required: Sequence[str]) -> Iterator[tuple[int, dict[str, Any]]]:
    """Each row with its line number. Column names are in lower case, and empty cells are left out."""
    rows: Iterator[tuple[int, list[tuple[str, Any]]]]
    suffix = path.suffix.lower()
    if suffix in (".jsonl", ".ndjson", ".json"):
        rows = ((number, list(row.items())) for number, row in json_lines(path))
    elif suffix in (".csv", ".tsv", ".txt"):
        rows = _csv_rows(path, required)
    elif not path.exists():
        raise UserError(f"cannot read {path}: No such file or directory")
    else:
        raise UserError(f"{path}: expected a .jsonl or .csv file")
    for number, cells in rows:
        named = [(_column(name), value.strip() if isinstance(value, str) else value) for name, value in cells]
        filled = [(name, value) for name, value in named if name and value is not None and value != ""]
        row = dict(filled)
        for name, value in filled:
            if str(row[name]) != str(value):
                raise UserError(f"{path}, line {number}: there are two {name} columns, and they differ")
        yield number, row


def _column(name: str) -> str:
    return re.sub(r"[\s-]+", "_", name.strip().lower())


def _csv_rows(path: Path, required: Sequence[str]) -> Iterator[tuple[int, list[tuple[str, Any]]]]:
    lines = io.StringIO(read_text(path)).readlines()
    csv.field_size_limit(2**31 - 1)
    # The header is the line, and the separator the character, that give the most of the required columns.
    candidates = [
        (start, separator, next(csv.reader([line], delimiter=separator, skipinitialspace=True), []))
        for start, line in enumerate(lines[:HEADER_WITHIN_LINES] or [""])
        for separator in SEPARATORS
    ]
    start, separator, header = max(candidates, key=lambda each: len(set(required) & set(map(_column, each[2]))))
    if missing := [name for name in required if name not in map(_column, header)]:
        raise UserError(f"{path}: no {', '.join(missing)} column in the header ({', '.join(header):.200})")

    reader = csv.reader(lines[start + 1 :], delimiter=separator, skipinitialspace=True, strict=True)
    number = start + 2
    try:
        for cells in reader:
            if any(cell.strip() for cell in cells[len(header) :]):
                raise UserError(
                    f"{path}, line {number}: {len(cells)} cells under {len(header)} columns; "
                    f"put quotes round any value that holds {separator!r}"
                )
            if any(cell.strip() for cell in cells) and cells != header:
                yield number, list(zip(header, cells, strict=False))
            number = start + 2 + reader.line_num
    except csv.Error as error:
        raise UserError(f"{path}, line {number}: a quote is not closed properly ({error})") from None
