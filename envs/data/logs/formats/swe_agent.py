"""SWE-agent's `.traj` files. `history` is the episode, and `trajectory` has what each step was sent."""

from collections.abc import Iterator
from pathlib import Path

from effort_router.core.files import unpacked_name
from effort_router.core.messages import Message, text_of
from effort_router.core.wire.levels import asked_in
from effort_router.core.wire.params import value_at
from effort_router.envs.data.logs.chat import decoded
from effort_router.envs.data.logs.logged import Format, Logged, Record, success_in, total_usage

GAVE_UP = "Exit due to"  # the agent's own program writes this in the model's place


def _recognises(record: Record) -> bool:
    history = record.get("history")
    if not history or not isinstance(history, list) or not isinstance(history[0], dict) or "role" not in history[0]:
        return False
    return "trajectory" in record or bool(history[0].keys() & {"agent", "message_type"})


def _read(record: Record, path: Path) -> Iterator[Logged]:
    history, info = record["history"], record.get("info") or {}
    name = unpacked_name(path)
    task_id = record.get("instance_id") or (name.stem if name.suffix == ".traj" else None)
    logged = Logged(SWE_AGENT.title, list(map(_message, history)), record.get("tools"), task_id, success_in(record))
    logged.ending = str(info["exit_status"]) if info.get("exit_status") else None

    steps = iter(record.get("trajectory") or [])  # with those that were refused and asked for again
    for at, turn in enumerate(history):
        if turn["role"] != "assistant":
            continue
        if turn.get("is_demo") or text_of(turn).startswith(GAVE_UP):
            logged.context.append(at)
            continue
        step: Record = next((x for x in steps if all(x.get(key) == turn.get(key) for key in ("thought", "action"))), {})
        if any(step.get("query") or []):
            logged.sent[at] = Logged(SWE_AGENT.title, list(map(_message, step["query"])), logged.tools)

    model = value_at(decoded(record.get("replay_config")) or {}, ("agent", "model")) or {}
    logged.asked = asked_in({"model": model.get("name"), **(model.get("completion_kwargs") or {})})
    counts = info.get("model_stats") or {}
    logged.usage = total_usage([(counts.get("tokens_sent"), counts.get("tokens_received"))])
    yield logged.cleaned()


def _message(logged: Message) -> Message:
    return logged | {"tool_call_id": logged["tool_call_ids"][0]} if logged.get("tool_call_ids") else logged


SWE_AGENT = Format("SWE-agent", _recognises, _read)
