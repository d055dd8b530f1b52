"""The Agent Trajectory Interchange Format, version 1, which Harbor writes for every agent that it runs."""

import base64
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from effort_router.core.files import read_bytes
from effort_router.core.messages import Message, tool_call
from effort_router.core.wire.api import Item
from effort_router.core.wire.levels import asked_in
from effort_router.envs.data.logs.chat import json_object
from effort_router.envs.data.logs.formats.parts import NO_MEDIA, image_part
from effort_router.envs.data.logs.logged import Format, Found, Logged, Record, Skipped, success_in, total_usage

SOURCES = ("system", "user", "agent")
IMAGES = (".png", ".jpg", ".jpeg", ".gif", ".webp")


def _version(record: Record) -> str:
    header = record["meta"] if isinstance(record.get("meta"), dict) else record
    return str(header.get("schema_version"))


def _read(record: Record, path: Path) -> Iterator[Found]:
    if not _version(record).startswith("ATIF-v1"):
        raise Skipped("files are in a version of ATIF after 1", "Have the agent write version 1, as trajectory.json.")
    task, success = _harbors_verdict(path)
    for number, trajectory in enumerate(_with_subagents(record)):
        try:
            logged = _episode(trajectory, path.parent).cleaned()
        except Skipped as skipped:
            yield Skipped(*skipped.args)
            continue
        logged.success = success_in(record) if success is None else success
        if not number:  # a subagent has a task of its own
            logged.task_id = task if path.name == "trajectory.json" else None
            logged.conversation = record.get("session_id")
            logged.aliases = (logged.task_id,) if logged.task_id else ()
        yield logged


def _with_subagents(trajectory: Record) -> Iterator[Record]:
    yield trajectory
    for each in trajectory.get("subagent_trajectories") or []:
        yield from _with_subagents(each)


def is_harbors_copy(path: Path) -> bool:
    """Whether this is an agent's own log of a trial, which `trajectory.json` repeats with the trial's outcome."""
    folder = next((each for each in path.absolute().parents if each.name == "agent"), None)
    if not folder or not (folder / "trajectory.json").is_file() or not (folder.parent / "result.json").is_file():
        return False
    return not path.name.startswith("trajectory.")


def _harbors_verdict(path: Path) -> tuple[str | None, bool | None]:
    """Harbor keeps a trial's task and reward in `result.json`, beside the folder `agent`."""
    folder = path.absolute().parent
    if folder.name != "agent" or not (file := folder.parent / "result.json").is_file():
        return None, None
    result = json_object(read_bytes(file)) or {}
    return result.get("task_name"), success_in((result.get("verifier_result") or {}).get("rewards") or {})


def _episode(trajectory: Record, folder: Path) -> Logged:
    agent = trajectory.get("agent") or {}
    steps = [each for each in trajectory["steps"] if not (each.get("extra") or {}).get("is_sidechain")]
    logged = Logged(ATIF.title, [], agent.get("tool_definitions"))
    messages = logged.messages
    summed_up_at, has_acted = 0, False
    for step in steps:
        if step["source"] not in SOURCES:
            raise ValueError(f"a step has a source other than {', '.join(SOURCES)}")
        management = (step.get("extra") or {}).get("context_management")
        if management and management.get("boundary") == "replace":
            summed_up_at = len(messages)
        content = None if management else _content(step.get("message"), folder)
        if step["source"] != "agent":
            role = "system" if step["source"] == "system" and not has_acted else "user"
            messages += [{"role": role, "content": content}] if content else []
        elif content or step.get("tool_calls"):
            has_acted = True
            if step.get("is_copied_context") or step.get("llm_call_count") == 0:
                logged.context.append(len(messages))
            elif summed_up_at:
                history = [each for each in messages[:summed_up_at] if each["role"] == "system"]
                logged.sent[len(messages)] = Logged(ATIF.title, history + messages[summed_up_at:], logged.tools)
            messages.append(_turn(step, content))
        messages += _results(step, folder, is_last=step is steps[-1])

    first: Record = next((step for step in steps if step["source"] == "agent"), {})
    model = first.get("model_name") or agent.get("model_name")
    logged.asked = asked_in({"model": model, "reasoning_effort": first.get("reasoning_effort")})
    metrics = [step.get("metrics") or {} for step in steps]
    logged.usage = total_usage((each.get("prompt_tokens"), each.get("completion_tokens")) for each in metrics)
    return logged


def _turn(step: Record, content: Any) -> Message:
    calls = [tool_call(x["tool_call_id"], x["function_name"], x["arguments"]) for x in step.get("tool_calls") or []]
    reasoning = step.get("reasoning_content")
    return {"role": "assistant", "content": content, "tool_calls": calls, "reasoning_content": reasoning}


def _results(step: Record, folder: Path, is_last: bool) -> list[Message]:
    """One for each call, as servers demand. A result of no call goes to the last that has none, or to the user."""
    ids = [call["tool_call_id"] for call in step.get("tool_calls") or []]
    parts: dict[str | None, list[Item]] = defaultdict(list)
    for result in (step.get("observation") or {}).get("results") or []:
        source = result.get("source_call_id")
        parts[source if source in ids else None] += _content(result.get("content"), folder)
    if is_last and not parts:
        return []
    unlinked = parts.pop(None, [])
    if unanswered := [each for each in ids if each not in parts]:
        parts[unanswered[-1]], unlinked = unlinked, []
    results: list[Message] = [{"role": "tool", "tool_call_id": each, "content": parts[each] or ""} for each in ids]
    return results + ([{"role": "user", "content": unlinked}] if unlinked else [])


def _content(content: str | list[Item] | None, folder: Path) -> list[Item]:
    if not isinstance(content, list):
        return [{"type": "text", "text": content}] if content else []
    return [{"type": "text", "text": x["text"]} if x["type"] == "text" else _image(x, folder) for x in content]


def _image(part: Item, folder: Path) -> Item:
    """A file is read only if it is an image in the log's own folder, since it will be sent to a model."""
    if part["type"] != "image":
        raise Skipped(*NO_MEDIA)
    source = part["source"]
    if source["path"].startswith(("data:", "https://", "http://")):
        return image_part(source["path"])
    file = (folder / source["path"]).resolve()
    if file.suffix.lower() not in IMAGES or not file.is_relative_to(folder.resolve()) or not file.is_file():
        raise Skipped(*NO_MEDIA)
    return image_part(f"data:{source['media_type']};base64,{base64.b64encode(read_bytes(file)).decode()}")


ATIF = Format("ATIF", lambda record: _version(record).startswith("ATIF-"), _read)
