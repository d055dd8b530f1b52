"""LiteLLM's StandardLoggingPayload, which its callbacks write, and the rows of its proxy's spend logs."""

import base64
from collections.abc import Iterator
from pathlib import Path

from effort_router.core.messages import text_of
from effort_router.envs.data.logs.chat import decoded
from effort_router.envs.data.logs.formats.traced import or_skipped, perhaps_decoded, read_call
from effort_router.envs.data.logs.logged import Format, Found, Logged, Record, Skipped, conversation_in, success_in

MODEL_CALLS = ("completion", "acompletion", "responses", "aresponses", "anthropic_messages")
WITHHELD = ("redacted-by-litellm", "litellm_truncated", "truncated by litellm")
NO_TEXT = (
    "LiteLLM calls have their text left out, redacted or cut",
    "Turn off its turn_off_message_logging; for spend logs, turn on store_prompts_in_spend_logs and raise "
    "MAX_STRING_LENGTH_PROMPT_IN_DB.",
)


def _recognises(record: Record) -> bool:
    return "call_type" in record and bool(record.keys() & {"model_parameters", "proxy_server_request", "spend"})


def _read(record: Record, path: Path) -> Iterator[Found]:
    if record["call_type"] in MODEL_CALLS:
        yield or_skipped(_call, record)
    else:
        yield Skipped("LiteLLM calls are of another kind than chat, such as embeddings")


def _call(record: Record) -> Logged:
    received = decoded(record.get("proxy_server_request")) or {}
    given = decoded(received.get("body")) or received or perhaps_decoded(record.get("messages"))
    if not given or (isinstance(given, str) and _is_withheld(given)):
        raise Skipped(*NO_TEXT)
    settings = {"model": record.get("model"), **(decoded(record.get("model_parameters")) or {})}
    answer = None if record.get("status") == "failure" else record.get("response")
    logged = read_call(LITELLM.title, given, answer, settings)
    if any(_is_withheld(text_of(message)) for message in logged.messages):
        raise Skipped(*NO_TEXT)

    logged.response_id, logged.continues = _providers_id(logged.response_id), _providers_id(logged.continues)
    logged.success, logged.conversation = success_in(record), conversation_in(record)
    # LiteLLM makes these up for each call unless the caller sets them, so they do not part conversations.
    logged.aliases = tuple(str(record[key]) for key in ("session_id", "trace_id") if record.get(key))
    return logged


def _is_withheld(text: str) -> bool:
    return any(mark in text for mark in WITHHELD)


def _providers_id(response_id: str | None) -> str | None:
    """LiteLLM wraps a response's id in one of its own, and logs the next request with the id unwrapped."""
    if not response_id or not response_id.startswith("resp_bGl0ZWxsbTp"):  # "litellm:" in base64
        return response_id
    return base64.b64decode(response_id.removeprefix("resp_") + "==").decode().rpartition("response_id:")[2]


LITELLM = Format("LiteLLM", _recognises, _read)
