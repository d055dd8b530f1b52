"""ShareGPT's dialogues, with tool calls as APIGen-MT writes them."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from effort_router.core.messages import Message, text_of
from effort_router.envs.data.logs.chat import decoded
from effort_router.envs.data.logs.logged import Format, Logged, Record, id_in, success_in

SHAREGPT_ROLES = {"human": "user", "gpt": "assistant", "observation": "tool", "function_response": "tool"}


def _read(record: Record, path: Path) -> Iterator[Logged]:
    messages: list[Message] = [{"role": "system", "content": record["system"]}] if record.get("system") else []
    calls: list[Message] = []
    for turn in decoded(record["conversations"]):
        if "from" not in turn:  # some files keep OpenAI's messages under this key
            messages.append(turn)
            continue
        speaker, value = turn["from"].strip().lower(), turn["value"]
        role = SHAREGPT_ROLES.get(speaker, speaker)
        if speaker == "function_call":
            called = decoded(value.rpartition("</think>")[2] if isinstance(value, str) else value)
            calls = called if isinstance(called, list) else [called]
            said = (
                text_of(messages.pop())
                if messages and messages[-1].keys() == {"role", "content"} and messages[-1]["role"] == "assistant"
                else None
            )
            messages.append({"role": "assistant", "content": said, "tool_calls": calls})
        elif role == "tool":
            messages += [{"role": role, "content": result} for result in _results(value, len(calls))]
        else:
            messages.append({"role": role, "content": value})
    yield Logged(SHAREGPT.title, messages, record.get("tools"), id_in(record), success_in(record)).cleaned()


def _results(observation: Any, calls: int) -> list[Any]:
    """Parallel calls share one observation, which is usually a list of their results."""
    try:
        results = decoded(observation) if calls > 1 else None
    except ValueError:
        results = None
    return results if isinstance(results, list) and len(results) == calls else [observation] + [""] * (calls - 1)


SHAREGPT = Format("ShareGPT", lambda record: "conversations" in record, _read)
