"""Spans and events under OpenTelemetry's GenAI conventions, as OTLP's JSON or as an SDK prints them."""

import re
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from effort_router.core.messages import Body, Message, tool_call
from effort_router.envs.data.logs.chat import decoded
from effort_router.envs.data.logs.formats.traced import CUT_SHORT, NO_HISTORY, RECORD_INSTEAD, or_skipped, read_call
from effort_router.envs.data.logs.logged import Format, Found, Logged, Record, Skipped, total_usage

# Where OTLP keeps its spans, and its events.
NESTING = {"resourcespans": ("scopeSpans", "spans"), "resourcelogs": ("scopeLogs", "logRecords")}
# An agent's span repeats the messages of the calls inside it.
MODEL_CALLS = ("chat", "generate_content", "text_completion", "completion")
EFFORTS = ("gen_ai.request.reasoning.level", "gen_ai.request.reasoning_effort")
NO_MESSAGES = (
    "model calls were traced without gen_ai.input.messages",
    "Set OTEL_SEMCONV_STABILITY_OPT_IN=gen_ai_latest_experimental and "
    "OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT=span_only.",
)
CUT = ("model calls have messages that are cut short", "Raise OTEL_ATTRIBUTE_VALUE_LENGTH_LIMIT.")
DROPPED = ("model calls lost some of their attributes", "Raise OTEL_ATTRIBUTE_COUNT_LIMIT.")
# OpenLLMetry leaves the calls and results of the Responses API out of its indexed attributes.
PARTIAL = ("model calls were traced without their tool calls", RECORD_INSTEAD)


def _recognises(record: Record) -> bool:
    context = record.get("context")
    has_id = bool(record.keys() & {"span_id", "spanid"}) or (isinstance(context, dict) and "span_id" in context)
    attributes = record.get("attributes")
    is_genai = isinstance(attributes, dict) and any(key.startswith("gen_ai.") for key in attributes)
    is_span = has_id and isinstance(attributes, dict | list)
    return bool(record.keys() & {*NESTING, "resourcemetrics", "resource_metrics"}) or is_span or is_genai


def _read(record: Record, path: Path) -> Iterator[Found]:
    for span in _spans(record):
        attributes = _attributes(span)
        for event in span.get("events") or []:
            attributes = _attributes(event) | attributes
        if _is_model_call(attributes):
            yield or_skipped(_call, span, attributes)


def _spans(record: Record) -> Iterator[Record]:
    if "attributes" in record:
        yield record
    for resources, (scopes, spans) in NESTING.items():
        for resource in record.get(resources) or []:
            for scope in resource.get(scopes) or []:
                yield from scope.get(spans) or []


def _attributes(span: Record) -> Record:
    attributes = span.get("attributes") or {}
    return attributes if isinstance(attributes, dict) else {x["key"]: _plain(x.get("value")) for x in attributes}


def _plain(value: Record | None) -> Any:
    """OTLP wraps each value in its type."""
    kind, inner = next(iter((value or {}).items()), ("", None))
    if kind == "arrayValue":
        return [_plain(each) for each in (inner or {}).get("values") or []]
    if kind == "kvlistValue":
        return _attributes({"attributes": (inner or {}).get("values")})
    return int(inner or 0) if kind == "intValue" else inner


def _is_model_call(attributes: Record) -> bool:
    if operation := attributes.get("gen_ai.operation.name") or attributes.get("llm.request.type"):
        return operation in MODEL_CALLS
    marks = ("gen_ai.input.messages", "gen_ai.prompt.0.role", "gen_ai.request.model", "llm.model_name")
    return any(mark in attributes for mark in marks)


def _call(span: Record, attributes: Record) -> Logged:
    settings = settings_in(attributes)
    try:
        given = decoded(attributes.get("gen_ai.input.messages"))
        answer = decoded(attributes.get("gen_ai.output.messages"))
    except ValueError:
        raise Skipped(*CUT) from None
    if attributes.get("gen_ai.request.previous_response.id"):
        raise Skipped(*NO_HISTORY)
    if not given:
        given, answer = _indexed_call(span, attributes)
    if set(attributes.get("gen_ai.response.finish_reasons") or ()) & set(CUT_SHORT) or attributes.get("error.type"):
        answer = None
    logged = read_call(OPENTELEMETRY.title, with_instructions(given, attributes), answer, settings)

    name = attributes.get("gen_ai.conversation.id")
    logged.conversation = str(name) if name else None
    ids = (span.get("context") or span).items()
    trace_id = next((str(value) for key, value in ids if key.lower() in ("traceid", "trace_id")), None)
    logged.aliases = (trace_id.removeprefix("0x"),) if trace_id else ()

    def tokens(name: str, earlier_name: str) -> Any:
        return attributes.get(f"gen_ai.usage.{name}_tokens", attributes.get(f"gen_ai.usage.{earlier_name}_tokens"))

    logged.usage = total_usage([(tokens("input", "prompt"), tokens("output", "completion"))])
    return logged


def settings_in(attributes: Record) -> Body:
    """A span's model, effort and tools, as a request has them."""
    tools = decoded(attributes.get("gen_ai.tool.definitions")) or _indexed(attributes, "llm.request.functions")
    tools = [tool | {"parameters": decoded(tool["parameters"])} if "parameters" in tool else tool for tool in tools]
    # By default only the tools' names are traced, and a model could not call them by those.
    has_schemas = any(tool.get("parameters") or tool.get("function") or tool.get("input_schema") for tool in tools)
    effort = next((str(attributes[key]).lower() for key in EFFORTS if attributes.get(key)), None)
    return {
        "model": attributes.get("gen_ai.request.model"),
        "reasoning_effort": effort,
        "tools": tools if has_schemas else None,
    }


def with_instructions(given: Any, attributes: Record) -> Any:
    instructions = attributes.get("gen_ai.system_instructions")
    if not instructions or not isinstance(given, list) or given[0].get("role") == "system":
        return given
    is_text = isinstance(instructions, str) and not re.match(r"\s*\[\s*\{", instructions)
    parts = [{"type": "text", "content": instructions}] if is_text else decoded(instructions)
    return [{"role": "system", "parts": parts}, *given]


def _indexed(attributes: Record, prefix: str) -> list[Record]:
    """The list that was flattened into `prefix.0.key`, `prefix.1.key` and so on."""
    entries: dict[int, Record] = defaultdict(dict)
    for key, value in attributes.items():
        number, _, field = key.removeprefix(f"{prefix}.").partition(".")
        if number.isdigit():
            entries[int(number)][field] = value
    if sorted(entries) != list(range(len(entries))):  # an SDK drops the oldest
        raise Skipped(*DROPPED)
    return [entries[number] for number in sorted(entries)]


def _indexed_call(span: Record, attributes: Record) -> tuple[list[Message], list[Message]]:
    prompt, completion = _indexed(attributes, "gen_ai.prompt"), _indexed(attributes, "gen_ai.completion")
    if not any("content" in each for each in prompt):
        raise Skipped(*NO_MESSAGES)
    if span.get("droppedAttributesCount") or "role" not in prompt[0]:
        raise Skipped(*DROPPED)
    given = [_indexed_message(each) for each in prompt]
    by_responses = str(attributes.get("gen_ai.response.id")).startswith("resp_")
    shows_calls = any(each["tool_calls"] for each in given)
    if by_responses and "llm.request.functions.0.name" in attributes and not shows_calls:
        raise Skipped(*PARTIAL)
    return given, [_indexed_message({"role": "assistant"} | each) for each in completion]


def _indexed_message(fields: Record) -> Message:
    calls = []
    for call in _indexed(fields, "tool_calls"):
        call = {key.removeprefix("function."): value for key, value in call.items()}
        calls.append(tool_call(call.get("id") or "call", call["name"], call.get("arguments") or "{}"))
    content = fields.get("content")
    if isinstance(content, str) and re.match(r'\[\{"\w+": ?', content) and '"type"' in content:  # a list of parts
        content = content if fields["role"] == "tool" else decoded(content)
    is_null = calls and content in ("null", "None")
    return fields | {"content": None if is_null else content, "tool_calls": calls}


OPENTELEMETRY = Format("OpenTelemetry", _recognises, _read)
