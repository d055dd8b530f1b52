"""Reading users' files with errors that name the place, and writing ours whole or not at all."""

import json
import re
import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import cache
from io import BytesIO, TextIOWrapper
from itertools import chain
from pathlib import Path
from typing import Any, TypeVar
from zipfile import ZipFile

from pydantic import TypeAdapter, ValidationError
from pydantic_core import to_json

from effort_router.core.errors import UserError

T = TypeVar("T")

DEEPEST = 100  # pydantic cannot write what is nested some 250 deep
TOO_DEEP = f"it is nested too deeply, more than {DEEPEST} levels; flatten or remove that value"

_NEXT = re.compile(r"[^\s,\ufeff]")
_SURROGATE = re.compile(r"\\u[dD][89a-fA-F]")


def read_bytes(path: Path) -> bytes:
    """A file's content, unpacked if its name ends in .gz, .bz2, .xz, .zst or .zip."""
    from fsspec.compression import compr
    from fsspec.utils import infer_compression

    packing = infer_compression(path.name)
    try:
        content = path.read_bytes()
    except OSError as error:
        raise UserError(f"cannot read {path}: {error.strerror}") from None
    try:
        if packing == "zip" and len(ZipFile(BytesIO(content)).namelist()) != 1:
            raise ValueError("it must hold exactly one file")
        return compr[packing](BytesIO(content), mode="rb").read() if packing else content
    except Exception as error:  # each format has errors of its own
        raise UserError(f"cannot unpack {path} as {packing}: {error}") from None


def unpacked_name(path: Path) -> Path:
    """`runs.csv` for `runs.csv.gz`. Its suffix tells the format."""
    from fsspec.utils import infer_compression

    return path.with_suffix("") if infer_compression(path.name) else path


def read_text(path: Path) -> str:
    try:
        return TextIOWrapper(BytesIO(read_bytes(path)), encoding="utf-8-sig").read()
    except UnicodeDecodeError as error:
        raise UserError(f"{path} is not UTF-8 text (byte {error.start}); save it as UTF-8") from None


def json_lines(path: Path) -> Iterator[tuple[int, dict[str, Any]]]:
    """Each object of a file that holds one per line, a list of them or just one, with the line that it starts on."""
    text, decoder = read_text(path), json.JSONDecoder()
    start = end = 0
    line, in_list = 1, False

    def refusal(problem: str) -> UserError:
        return UserError(f"{path}, line {line}: expected one JSON object per line, or a list of them ({problem})")

    while found := _NEXT.search(text, end):
        line, start = line + text.count("\n", start, found.start()), found.start()
        if found[0] == ("]" if in_list else "["):
            in_list, end = not in_list, start + 1
            continue
        try:
            value, end = decoder.raw_decode(text, start)
        except json.JSONDecodeError as error:
            raise refusal(f"{error.msg}: line {error.lineno}, column {error.colno}") from None
        except RecursionError:
            raise UserError(f"{path}, line {line}: {TOO_DEEP}") from None
        if text.count("{", start, end) + text.count("[", start, end) > DEEPEST and too_deep(value):
            raise UserError(f"{path}, line {line}: {TOO_DEEP}")
        if not isinstance(value, dict):
            raise refusal(f"found a {type(value).__name__}")
        if _SURROGATE.search(text, start, end):  # perhaps half an emoji, where a logger cut a text short
            value = json.loads(json.dumps(value, ensure_ascii=False).encode(errors="replace"))
        yield line, value
    if in_list:
        raise refusal("the list is never closed, so the file may be cut short")


def most_torn_lines(whole: int) -> float:
    """Of a log with `whole` whole lines. A crash tears one line, so more than these have another cause."""
    return max(3, 0.01 * whole)


def too_deep(value: Any) -> bool:
    """Whether lists and objects are nested more than `DEEPEST` deep."""
    layer = [value] if isinstance(value, dict | list) else []
    for _ in range(DEEPEST):
        if not layer:
            return False
        inside = (each.values() if isinstance(each, dict) else each for each in layer)
        # By identity, since YAML can put one object in many places.
        layer = list({id(x): x for x in chain.from_iterable(inside) if isinstance(x, (dict, list))}.values())
    return bool(layer)


@cache
def _adapter(kind: Any) -> TypeAdapter[Any]:
    return TypeAdapter(kind)


def parse(kind: type[T], value: Any, where: str) -> T:
    try:
        return _adapter(kind).validate_python(value)  # type: ignore[arg-type]
    except ValidationError as error:
        raise UserError(f"{where}: {describe(error)}") from None


def describe(error: ValidationError) -> str:
    """The first problem, as `key: what is wrong (got value)`."""
    problem = error.errors()[0]
    key = ".".join(map(str, problem["loc"]))
    if problem["type"] == "missing":
        return f"{key} is missing"
    message = problem["msg"].removeprefix("Value error, ")
    if problem["type"] != "value_error":
        message += f" (got {problem['input']!r:.80})"
    return f"{key}: {message}" if key else message


def read_jsonl(path: Path, kind: type[T]) -> list[T]:
    return [parse(kind, value, f"{path}, line {number}") for number, value in json_lines(path)]


def read_json(path: Path, kind: type[T]) -> T:
    try:
        return parse(kind, json.loads(read_text(path)), str(path))
    except json.JSONDecodeError as error:
        raise UserError(f"{path} is not valid JSON: {error}") from None
    except RecursionError:
        raise UserError(f"{path}: {TOO_DEEP}") from None


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """A place to write a file or a folder, which becomes `path` only once it is complete."""
    partial = path.with_name(f"{path.name}.partial")
    _remove(partial)
    try:
        yield partial
    except BaseException as error:
        _remove(partial)
        if isinstance(error, OSError) and error.errno and not error.filename:
            error.filename = str(path)
        raise
    shutil.rmtree(path, ignore_errors=True)
    partial.replace(path)


def _remove(path: Path) -> None:
    if path.is_dir():
        shutil.rmtree(path, ignore_errors=True)
    else:
        path.unlink(missing_ok=True)


def write_text(path: Path, text: str) -> None:
    with replacing(path) as partial:
        partial.write_text(text, encoding="utf-8")


def write_json(path: Path, value: Any) -> None:
    write_text(path, to_json(value, indent=2, inf_nan_mode="null").decode() + "\n")


def write_jsonl(path: Path, records: Iterable[Any]) -> None:
    """Readable by its owner only, since records hold conversations."""
    with replacing(path) as partial, partial.open("wb") as file:
        partial.chmod(0o600)
        file.writelines(to_json(record) + b"\n" for record in records)
