"""Inspect's evaluation logs. A sample's messages are the episode, and its model events show what each step was sent."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from backports.zstd import ZstdError, zipfile

from effort_router.core.errors import UserError
from effort_router.core.messages import Body, Message, Tool, text_of, tool_call
from effort_router.core.wire.levels import asked_in
from effort_router.envs.data.logs.chat import json_object
from effort_router.envs.data.logs.formats.parts import NO_MEDIA, image_part
from effort_router.envs.data.logs.logged import Format, Found, Logged, Record, Skipped, total_usage

GRADES = {"c": 1, "p": 0.5, "i": 0, "n": 0, "yes": 1, "true": 1, "no": 0, "false": 0}
CUT_SHORT = ("max_tokens", "model_length", "content_filter")
NO_SAMPLES = ("Inspect logs hold no samples", "Run the evaluation without --no-log-samples.")


def eval_records(path: Path) -> Iterator[tuple[str, Record]]:
    """A `.eval` file is a zip of a header and the samples. Each sample becomes a log of its own."""

    def member(name: str) -> Record:
        if (record := json_object(archive.read(name))) is None:
            raise UserError(f"{path}, {name} is not a JSON object")
        return record

    try:
        with zipfile.ZipFile(path) as archive:
            names = list(dict.fromkeys(archive.namelist()))
            header = member("header.json" if "header.json" in names else "_journal/start.json")  # if unfinished
            samples = [name for name in names if name.startswith("samples/") and name.endswith(".json")]
            for name in samples:
                yield name, header | {"samples": [member(name)]}
            if not samples:
                yield "header.json", header
    except (zipfile.BadZipFile, ZstdError, KeyError):
        raise UserError(f"cannot read {path} as an Inspect log; it is another kind of file, or cut short") from None


def _recognises(record: Record) -> bool:
    return "version" in record and isinstance(record.get("eval"), dict) and "task" in record["eval"]


def _read(log: Record, path: Path) -> Iterator[Found]:
    if not log.get("samples"):
        yield Skipped(*NO_SAMPLES)
    for sample in log.get("samples") or []:
        try:
            yield _episode(_resolved(sample, sample.get("attachments") or {}), log).cleaned()
        except Skipped as skipped:
            yield Skipped(*skipped.args)


def _resolved(value: Any, attachments: dict[str, str]) -> Any:
    """Long texts are kept once, and named wherever they occur. The providers' raw calls are not needed."""
    if isinstance(value, str) and value.startswith(("attachment://", "tc://")):
        return attachments.get(value.partition("://")[2], value)
    if isinstance(value, list):
        return [_resolved(each, attachments) for each in value]
    if isinstance(value, dict):
        is_call = value.get("event") == "model"
        return {key: _resolved(each, attachments) for key, each in value.items() if not (is_call and key == "call")}
    return value


def _episode(sample: Record, log: Record) -> Logged:
    said = list(sample.get("messages") or [])
    events = [each for each in sample.get("events") or [] if each.get("event") == "model"]
    by_reply = {_choice(each).get("message", {}).get("id"): each for each in events}
    calls = {at: by_reply[each["id"]] for at, each in enumerate(said) if each.get("id") and each["id"] in by_reply}
    if (last := len(said) - 1) in calls:  # the `react` agent rewrites its last call as an answer
        said[last] = _choice(calls[last])["message"]

    # Early logs give their messages no ids. A grader's calls come after the agent's.
    own = list(calls.values()) or events[:1]
    logged = Logged(INSPECT.title, list(map(_message, said)), _tools(own[-1]) if own else None)
    logged.task_id, logged.success = f"{log['eval']['task']}/{sample['id']}", _success(sample.get("scores") or {})
    logged.aliases = (str(sample["id"]),)
    logged.ending = "error" if sample.get("error") else sample.get("limit") and f"{sample['limit']['type']}_limit"
    config = (own[0] if own else log.get("plan") or {}).get("config") or {}
    effort = config.get("reasoning_effort") or config.get("effort")
    logged.asked = asked_in({"model": log["eval"].get("model"), "reasoning_effort": effort})
    logged.usage = total_usage(map(_usage, own if calls else events))
    logged.context = [
        at for at, each in enumerate(said) if each["role"] == "assistant" and not _is_step(each, calls.get(at))
    ]

    pool = (sample.get("events_data") or {}).get("messages") or []
    for at, call in calls.items():
        history = call.get("input") or [each for start, end in call.get("input_refs") or [] for each in pool[start:end]]
        if at not in logged.context and history:
            logged.sent[at] = Logged(INSPECT.title, list(map(_message, history)), _tools(call), params=_params(call))
    return logged


def _choice(call: Record) -> Record:
    return next(iter((call.get("output") or {}).get("choices") or []), {})


def _is_step(message: Message, call: Record | None) -> bool:
    return message.get("source") != "input" and _choice(call or {}).get("stop_reason") not in CUT_SHORT


def _usage(call: Record) -> tuple[Any, Any]:
    usage = (call.get("output") or {}).get("usage") or {}
    cached = sum(usage.get(f"input_tokens_cache_{kind}") or 0 for kind in ("read", "write"))
    return (usage["input_tokens"] + cached, usage.get("output_tokens")) if "input_tokens" in usage else (None, None)


def _tools(call: Record) -> list[Tool]:
    return [{key: tool.get(key) for key in ("name", "description", "parameters")} for tool in call.get("tools") or []]


def _params(call: Record) -> Body:
    choice = call.get("tool_choice")
    if not call.get("tools") or choice in (None, "auto"):
        return {}
    if isinstance(choice, dict):
        return {"tool_choice": {"type": "function", "function": {"name": choice["name"]}}}
    return {"tool_choice": "required" if choice == "any" else choice}


def _message(logged: Message) -> Message:
    message = {"role": logged["role"], "content": logged.get("content")}
    if isinstance(parts := message["content"], list):
        message["content"] = [_part(part) for part in parts if part["type"] not in ("reasoning", "tool_use", "data")]
        # Signed reasoning can go back only in its provider's own form.
        thoughts = (x for x in parts if x["type"] == "reasoning" and not x.get("signature") and not x.get("redacted"))
        message["reasoning_content"] = "".join(each["reasoning"] for each in thoughts)
    if logged["role"] == "tool":
        error = logged.get("error") or logged.get("tool_error")
        content = f"Error: {error['message'] if isinstance(error, dict) else error}" if error else message["content"]
        return message | {"tool_call_id": logged.get("tool_call_id"), "content": content or text_of(message)}
    calls = [tool_call(each["id"], each["function"], each["arguments"]) for each in logged.get("tool_calls") or []]
    return message | {"tool_calls": calls}


def _part(part: Record) -> Record:
    if part["type"] not in ("text", "image"):
        raise Skipped(*NO_MEDIA)
    return image_part(part["image"]) if part["type"] == "image" else {"type": "text", "text": part["text"]}


def _success(scores: dict[str, Record]) -> bool | None:
    """Full marks from every scorer, or from none. A score outside 0 to 1 is on a scale that the log does not give."""
    verdicts = set()
    for score in scores.values():
        text = json.dumps(score.get("value")).strip('"').lower()
        value = float(text) if text.replace(".", "", 1).isdigit() else GRADES.get(text)
        verdicts.add(None if value is None or value > 1 else value == 1)
    return verdicts.pop() if len(verdicts) == 1 else None


INSPECT = Format("Inspect", _recognises, _read)
