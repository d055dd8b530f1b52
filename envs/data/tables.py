"""Rows of a user's table, under the column names that its reader expects."""

import csv
import datetime
import io
import re
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from effort_router.core.errors import UserError
from effort_router.core.files import json_lines, read_bytes, read_text, unpacked_name
from effort_router.envs.data.parquet import parquet_rows

SEPARATORS = ",;\t|"
HEADER_WITHIN_LINES = 20

Row = dict[str, Any]
Cells = list[tuple[str, Any]]  # a row as its file has it, where two columns may have one name
Named = Mapping[str, str | list[str] | None]  # `env.columns`


def column_name(name: str) -> str:
    return re.sub(r"[\s-]+", "_", name.strip().lower())


def check_roles(named: Named, roles: Collection[str]) -> None:
    for role, name in named.items():
        if role not in roles:
            raise UserError(f"unknown key env.columns.{role}; the keys there are {', '.join(roles)}")
        if isinstance(name, list) and role != "options":
            raise UserError(f"env.columns.{role} takes one column's name")


class Table:
    """Each row with its place, such as `line 3`. Column names are in lower case, and empty cells are left out.

    `named` gives the user's name for a column, or null if it is not to be read. `synonyms` has a pattern for the
    other names that a column often has.
    """

    def __init__(self, path: Path, required: Sequence[str], named: Named, synonyms: Mapping[str, str] = {}) -> None:
        self.path = path
        self.columns: dict[str, str] = {}  # those that have held a value so far, each with the file's spelling
        self._named = named
        self._roles = {column_name(name): role for role, name in named.items() if isinstance(name, str)}
        self._required = required
        self._synonyms = {role: pattern for role, pattern in synonyms.items() if role not in named}

    def __iter__(self) -> Iterator[tuple[str, Row]]:
        keys: dict[str, str] = {}
        for place, cells in self._rows():
            if not keys and (missing := self._missing(name for name, _ in cells)):
                raise self._lacks(f"{self.path}, {place}: {missing[0]} is missing", [x for x, _ in cells], missing)
            if any(name not in keys for name, _ in cells):
                keys = self._keys([*keys, *(name for name, _ in cells)])
            row: Row = {}
            for name, cell in cells:
                key, value = keys[name], _value(cell)
                if not key or value is None or value == "":
                    continue
                if key in row and str(row[key]) != str(value):
                    raise UserError(f"{self.path}, {place}: there are two {key} columns, and they differ")
                row[key] = value
                self.columns.setdefault(key, name.strip())
            yield place, row
        for role in self._roles.values():
            if keys and role not in keys.values():
                raise self._lacks(f"{self.path} has no column {self._named[role]!r}", keys, [role])

    def notes(self, used: Collection[str]) -> list[str]:
        """Names the columns that are not among `used`, once the rows are read."""
        unused = ", ".join(repr(name) for key, name in self.columns.items() if key not in used)
        return [f"Columns of {self.path.name} that are not used: {unused:.300}. See env.columns."] if unused else []

    def _keys(self, names: Iterable[str]) -> dict[str, str]:
        keys = {name: self._key(name) for name in names}
        for role, pattern in self._synonyms.items():
            alike = [name for name, key in keys.items() if re.fullmatch(pattern, key)]
            if alike and role not in keys.values():
                keys[alike[0]] = role
        return keys

    def _key(self, name: str) -> str:
        key = column_name(name)
        if key in self._roles:
            return self._roles[key]
        return f"{key} (replaced)" if key in self._named else key

    def _missing(self, header: Iterable[str]) -> list[str]:
        keys = set(map(self._key, header))
        return [name for name in self._required if name not in keys]

    def _lacks(self, problem: str, header: Iterable[str], roles: Sequence[str]) -> UserError:
        found = ", ".join(header) or "none, for it is empty"
        naming = " ".join(f'env.columns.{role}="NAME"' for role in roles)
        return UserError(f"{problem}. The columns are: {found:.300}. To say which to read, add {naming}")

    def _no_header(self, header: list[str]) -> UserError:
        missing = self._missing(header)
        return self._lacks(f"{self.path}: no {', '.join(missing)} column in the header", header, missing)

    def _likeness(self, header: list[str]) -> tuple[int, int]:
        """The header is the row with the most required columns, and failing any, the first of the widest."""
        found = len(self._required) - len(self._missing(header))
        return found, 0 if found else sum(map(bool, header))

    def _rows(self) -> Iterator[tuple[str, Cells]]:
        suffix = unpacked_name(self.path).suffix.lower()
        if suffix in (".jsonl", ".ndjson", ".json"):
            return ((f"line {number}", list(row.items())) for number, row in json_lines(self.path))
        if suffix == ".parquet":
            return ((f"row {number}", list(row.items())) for number, row in parquet_rows(self.path))
        if suffix in (".csv", ".tsv", ".txt"):
            return self._csv_rows()
        if suffix in (".xlsx", ".xlsm", ".xls", ".ods"):
            return self._workbook_rows()
        if not self.path.exists():
            raise UserError(f"cannot read {self.path}: No such file or directory")
        raise UserError(f"{self.path}: expected a .csv, .tsv, .jsonl, .xlsx or .parquet file, which may be compressed")

    def _csv_rows(self) -> Iterator[tuple[str, Cells]]:
        lines = io.StringIO(read_text(self.path)).readlines()
        csv.field_size_limit(2**31 - 1)
        candidates = [
            (start, separator, next(csv.reader([line], delimiter=separator, skipinitialspace=True), []))
            for start, line in enumerate(lines[:HEADER_WITHIN_LINES] or [""])
            for separator in SEPARATORS
        ]
        start, separator, header = max(candidates, key=lambda each: self._likeness(each[2]))
        if self._missing(header):
            raise self._no_header(header)

        reader = csv.reader(lines[start + 1 :], delimiter=separator, skipinitialspace=True, strict=True)
        number = start + 2
        try:
            for cells in reader:
                if any(cell.strip() for cell in cells[len(header) :]):
                    raise UserError(
                        f"{self.path}, line {number}: {len(cells)} cells under {len(header)} columns; "
                        f"put quotes round any value that holds {separator!r}"
                    )
                if _holds_data(cells, header):
                    yield f"line {number}", list(zip(header, cells + [""] * len(header), strict=False))
                number = start + 2 + reader.line_num
        except csv.Error as error:
            raise UserError(f"{self.path}, line {number}: a quote is not closed properly ({error})") from None

    def _workbook_rows(self) -> Iterator[tuple[str, Cells]]:
        """From every sheet that has the required columns."""
        headers = []
        for sheet, rows in _sheets(self.path).items():
            top = [[str(_sheet_value(cell)) for cell in row] for row in rows[:HEADER_WITHIN_LINES]] or [[]]
            header = max(top, key=self._likeness)
            headers.append(header)
            if self._missing(header):
                continue
            start = top.index(header) + 1
            for number, cells in enumerate(rows[start:], start=start + 1):
                if _holds_data(cells, header):
                    yield f"row {number} of sheet {sheet!r}", list(zip(header, map(_sheet_value, cells), strict=True))
        if all(map(self._missing, headers)):
            raise self._no_header(max(headers, key=self._likeness, default=[]))


def _holds_data(cells: Sequence[Any], header: list[str]) -> bool:
    return any(str(cell).strip() for cell in cells) and cells != header


def _value(cell: Any) -> Any:
    if isinstance(cell, datetime.date | datetime.time | datetime.timedelta):
        return str(cell)
    return cell.strip() if isinstance(cell, str) else cell


def _sheet_value(cell: Any) -> Any:
    """A spreadsheet keeps every number as a float, and shows 15 digits of it."""
    if not isinstance(cell, float):
        return cell
    return int(cell) if cell.is_integer() else float(f"{cell:.15g}")


def _sheets(path: Path) -> dict[str, list[list[Any]]]:
    """The rows of each sheet that is not hidden."""
    from python_calamine import CalamineError, CalamineWorkbook, SheetVisibleEnum

    try:
        book = CalamineWorkbook.from_filelike(io.BytesIO(read_bytes(path)))
        names = [sheet.name for sheet in book.sheets_metadata if sheet.visible == SheetVisibleEnum.Visible]
        return {name: _unmerged(book.get_sheet_by_name(name, load_merged_cells=True)) for name in names}
    except CalamineError as error:
        raise UserError(f"cannot read {path} as a workbook: {error}") from None


def _unmerged(sheet: Any) -> list[list[Any]]:
    """A cell that is merged down, such as the passage of several questions, belongs to each of its rows."""
    rows = sheet.to_python(skip_empty_area=False)
    for (top, left), (bottom, _) in sheet.merged_cell_ranges or []:
        for row in rows[top + 1 : bottom + 1]:
            row[left : left + 1] = rows[top][left : left + 1]
    return rows
