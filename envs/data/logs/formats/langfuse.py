"""Langfuse's traces, observations and scores, as its page, its API and its exports to storage give them."""

import json
from collections.abc import Iterator
from datetime import datetime
from pathlib import Path

from effort_router.core.wire.levels import THINKING_PARAMS
from effort_router.envs.data.logs.chat import decoded
from effort_router.envs.data.logs.formats.opentelemetry import settings_in, with_instructions
from effort_router.envs.data.logs.formats.parts import NO_MEDIA
from effort_router.envs.data.logs.formats.requests import DEFAULTS
from effort_router.envs.data.logs.formats.traced import or_skipped, perhaps_decoded, read_call
from effort_router.envs.data.logs.logged import Format, Found, Logged, Outcome, Record, Skipped, total_usage

SETTINGS = ("reasoning_effort", "output_config", "tools", "system", *DEFAULTS, *THINKING_PARAMS)
NO_INPUT = ("Langfuse generations have no input", "Export them with their input and output.")
NO_OBSERVATIONS = ("Langfuse traces come without their observations", "Export the observations as JSON.")


def _spelt(record: Record) -> Record:
    """The API writes `traceId`, and an export `trace_id`."""
    return {key.lower().replace("_", ""): value for key, value in record.items()}


def _kind(record: Record) -> str | None:
    keys = record.keys()
    if isinstance(record.get("observations"), list) and keys & {"trace", "id"}:
        return "trace"
    if "bookmarked" in keys and keys & {"projectid", "tags"}:
        return "trace"
    if {"traceid", "datatype", "value"} <= keys:
        return "score"
    is_typed = isinstance(record.get("type"), str) and record["type"].isupper()
    return "observation" if record.get("type") == "GENERATION" or (is_typed and "traceid" in keys) else None


def _read(record: Record, path: Path) -> Iterator[Found]:
    record = _spelt(record)
    kind = _kind(record)
    if kind == "score":
        yield from _outcome(record, {})
        return
    trace = _spelt(record.get("trace") or record) if kind == "trace" else {}
    listed = (record.get("observations") or []) if trace else [record]
    observations = [_spelt(each) for each in listed if isinstance(each, dict)]  # a list of traces has only their ids
    if not observations:
        yield Skipped(*NO_OBSERVATIONS)
    for each in sorted(observations, key=lambda each: str(each.get("starttime"))):
        if each.get("type") == "GENERATION":
            yield or_skipped(_generation, each, trace)
    for score in trace.get("scores") or []:
        if isinstance(score, dict):
            yield from _outcome(_spelt(score), trace)


def _outcome(score: Record, trace: Record) -> Iterator[Outcome]:
    """Other scores may measure anything, so only one that is named `success` counts."""
    name = score.get("traceid") or score.get("sessionid") or trace.get("id")
    is_verdict = score.get("value") in (0, 1) and score.get("datatype") != "CATEGORICAL"
    if str(score.get("name")).lower() == "success" and is_verdict and name:
        time = datetime.fromisoformat(score["timestamp"]).timestamp() if score.get("timestamp") else 0
        yield Outcome(time, name, bool(score["value"]))


def _generation(observation: Record, trace: Record) -> Logged:
    if not observation.get("input"):
        raise Skipped(*NO_INPUT)
    if "@@@langfuseMedia:" in json.dumps(observation["input"]):
        raise Skipped(*NO_MEDIA)
    metadata = perhaps_decoded(observation.get("metadata"))
    # Those of the span, if it came through OpenTelemetry.
    attributes = (decoded(metadata.get("attributes")) or {}) if isinstance(metadata, dict) else {}
    parameters = decoded(observation.get("modelparameters")) or {}

    settings = settings_in(attributes)
    settings |= {key: perhaps_decoded(parameters[key]) for key in SETTINGS if parameters.get(key)}
    settings["model"] = observation.get("model") or observation.get("providedmodelname")
    given = with_instructions(perhaps_decoded(observation["input"]), attributes)
    answer = None if observation.get("level") == "ERROR" else observation.get("output")
    logged = read_call(LANGFUSE.title, given, answer, settings)

    logged.conversation = observation.get("sessionid") or trace.get("sessionid") or None
    trace_id = observation.get("traceid") or trace.get("id")  # of one turn, or of a whole conversation
    logged.aliases = (str(trace_id),) if trace_id else ()
    usage = decoded(observation.get("usagedetails") or observation.get("usage")) or {}
    logged.usage = logged.usage or total_usage([(_tokens(usage, "input"), _tokens(usage, "output"))])
    return logged


def _tokens(usage: Record, side: str) -> float | None:
    """Langfuse counts each kind apart, as in `input` and `input_cached_tokens`."""
    counts = [count for kind, count in usage.items() if side in kind.split("_") and isinstance(count, int)]
    return sum(counts) if counts else None


LANGFUSE = Format("Langfuse", lambda record: bool(_kind(_spelt(record))), _read)
