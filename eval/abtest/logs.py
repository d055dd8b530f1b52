"""Reading the proxy's logs as a stream. Of a line, only a few numbers are kept."""

import codecs
import math
import struct
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from io import BytesIO
from pathlib import Path
from typing import Annotated, Literal, NamedTuple, TypeVar

import numpy as np
from fsspec.compression import compr
from fsspec.utils import infer_compression
from pydantic import BaseModel, Field, NonNegativeFloat, ValidationError

from effort_router.core.errors import UserError
from effort_router.core.files import describe, most_torn_lines, read_bytes
from effort_router.core.wire.bodies import decode

K = TypeVar("K")

# `digest` is of the whole line. `name`, `setting` and `treatment` are places in the lists of a `Log`.
REQUEST = np.dtype(
    [(whole, "i8") for whole in ("digest", "name", "step", "setting", "treatment")]
    + [(real, "f8") for real in ("time", "usd", "router_usd", "seconds")]
)
OUTCOME = np.dtype([("name", "i8"), ("time", "f8"), ("success", "f8")])
_pack_request, _pack_outcome = struct.Struct("5q4d").pack, struct.Struct("q2d").pack
NO_NAME = -1


class Setting(NamedTuple):
    """How the proxy was run. Older logs have neither the router nor the share."""

    router: str | None
    share: float | None
    arm: str


class Treatment(NamedTuple):
    level: str | None
    decided: str | None
    fallback: str | None


@dataclass(frozen=True)
class Log:
    requests: np.ndarray  # of REQUEST, where what is unknown is NaN
    outcomes: np.ndarray  # of OUTCOME
    names: list[str]
    settings: list[Setting]
    treatments: list[Treatment]
    torn: list[str]  # the place of each line that was skipped
    repeated: int  # requests that were read more than once


class _Line(BaseModel, allow_inf_nan=False):
    """A request, which has an `arm`, or an outcome, which has a `success`."""

    time: datetime
    conversation: str | None
    success: bool | None = None
    arm: Literal["routed", "control", "shadow", "recorded", "unknown"] | None = None
    router: str | None = None
    share: Annotated[float, Field(ge=0, le=1)] | None = None
    step: Annotated[int, Field(ge=0, lt=2**31)] | None = None
    level: str | None = None
    decided: str | None = None
    fallback: str | None = None
    status: int | None = None
    usd: NonNegativeFloat | None = None
    unpriced_calls: int = 0  # that `usd` lacks
    router_usd: NonNegativeFloat | None = 0
    seconds: float | None = None


def read_logs(paths: Sequence[Path]) -> Log:
    """A line counts once, however many of the files hold it."""
    reader = _Reader()
    for path in paths:
        reader.read(path)
    requests = np.frombuffer(reader.requests, REQUEST)
    _, firsts = np.unique(requests["digest"], return_index=True)
    return Log(
        requests=requests[np.sort(firsts)],
        outcomes=np.frombuffer(reader.outcomes, OUTCOME),
        names=list(reader.names),
        settings=list(reader.settings),
        treatments=list(reader.treatments),
        torn=list(dict.fromkeys(reader.torn)),
        repeated=len(requests) - len(firsts),
    )


class _Reader:
    def __init__(self) -> None:
        self.requests, self.outcomes = bytearray(), bytearray()
        self.names: dict[str, int] = {}
        self.settings: dict[Setting, int] = {}
        self.treatments: dict[Treatment, int] = {}
        self.torn: list[str] = []

    def read(self, path: Path) -> None:
        whole, torn, is_cut_short = 0, [], False
        for number, content in enumerate(_lines(path), start=1):
            if not (text := content.removeprefix(codecs.BOM_UTF8).strip()):
                continue
            try:
                line = _parse(text)
                if line is not None:
                    self._add(line, hash(text))
            except ValueError as error:
                raise _not_a_log(
                    path, number, describe(error) if isinstance(error, ValidationError) else error
                ) from None
            if line is None:
                torn.append(number)
                is_cut_short = text.startswith(b'{"') and not content.endswith(b"\n") and b"\r" not in text
            else:
                whole += 1
        allowed = most_torn_lines(whole) if whole else int(is_cut_short)
        if len(torn) > allowed:
            raise _not_a_log(path, torn[0], f"it is not one JSON object in UTF-8 (lines like it: {len(torn):,})")
        self.torn += [f"{path}, line {number}" for number in torn]

    def _add(self, line: _Line, digest: int) -> None:
        time = (line.time if line.time.tzinfo else line.time.replace(tzinfo=UTC)).timestamp()
        name = NO_NAME if line.conversation is None else _place(self.names, line.conversation)
        if line.arm is None:
            if line.success is None:
                raise ValueError("it has neither an arm nor a success")
            self.outcomes += _pack_outcome(name, time, line.success)
            return
        setting = _place(self.settings, Setting(line.router, line.share, line.arm))
        treatment = _place(self.treatments, Treatment(line.level, line.decided, line.fallback))
        step = -1 if line.step is None else line.step
        self.requests += _pack_request(
            digest, name, step, setting, treatment, time, _usd(line), _or_nan(line.router_usd), _or_nan(line.seconds)
        )


def _parse(text: bytes) -> _Line | None:
    """None for a line that is torn."""
    try:
        return _Line.model_validate_json(text)
    except ValidationError:  # perhaps only over a body that pydantic's JSON refuses
        body = decode(text)
        return None if body is None else _Line.model_validate(body)


def _lines(path: Path) -> Iterator[bytes]:
    packing = infer_compression(path.name)
    if packing == "zip":  # which has to be checked for holding one file
        yield from BytesIO(read_bytes(path))
        return
    try:
        with path.open("rb") as file:
            yield from compr[packing](file, mode="rb")
    except Exception as error:  # each format has errors of its own
        raise UserError(f"cannot read {path}: {getattr(error, 'strerror', None) or error}") from None


def _not_a_log(path: Path, number: int, problem: object) -> UserError:
    return UserError(
        f"{path}, line {number}: {problem}. Expected a log as `serve --log` writes it, with a JSON object on each "
        "line; a table of outcomes goes after --outcomes"
    )


def _place(places: dict[K, int], key: K) -> int:
    return places.setdefault(key, len(places))


def _usd(line: _Line) -> float:
    """The backbone's cost. A request that the upstream refused has none."""
    if line.unpriced_calls:
        return math.nan
    return 0 if line.usd is None and (line.status or 0) >= 400 else _or_nan(line.usd)


def _or_nan(number: float | None) -> float:
    return math.nan if number is None else number
