"""Loopback model servers that speak both APIs and keep their own count of what they have charged."""

import asyncio
import json
import random
from collections import Counter

from conftest import serving
from fastapi import FastAPI, Request
from fastapi.responses import JSONResponse, Response

from effort_router.core.llm.paid_calls import PROBE
from effort_router.core.llm.prices import SIMULATOR_PRICE as PRICE
from effort_router.core.messages import action_positions, text_of, transcript
from effort_router.core.wire.items import items_of
from effort_router.core.wire.responses import messages_of
from effort_router.envs.builtin.simulator import Simulator

TOKENS = {"low": 40, "medium": 150, "high": 700}


def completion(body, message, tokens=5):
    message = {"role": "assistant", "content": message} if isinstance(message, str) else message
    cut = tokens > body["max_completion_tokens"]
    usage = {"prompt_tokens": len(json.dumps(body["messages"])) // 4, "completion_tokens": tokens}
    if cut:
        message, usage["completion_tokens"] = {"role": "assistant", "content": ""}, body["max_completion_tokens"]
    return {"choices": [{"message": message, "finish_reason": "length" if cut else "stop"}], "usage": usage}


def judged(body):
    """The texts that a request to the judge holds."""
    return json.loads(body["messages"][1]["content"]) if "YES or NO" in text_of(body["messages"][0]) else None


def as_output(item):
    """A reply's message is typed and in parts, where a request's may be plain."""
    if item.get("role") != "assistant":
        return item
    return item | {"type": "message", "content": [{"type": "output_text", "text": item["content"], "annotations": []}]}


class Server:
    """`answer(body)` gives a chat completion. `fault(body)` may name a way to fail instead."""

    def __init__(self, answer=None, fault=lambda body: None):
        self.answer, self.fault = answer or Simulator(), fault
        self.seen, self.headers, self.answered = [], [], Counter()
        self.usd, self.open, self.most_open = 0.0, 0, 0
        self.app = FastAPI()
        self.app.post("/v1/chat/completions")(self._chat)
        self.app.post("/v1/responses")(self._responses)

    def __enter__(self):
        self._serving = serving(self.app)
        self.url = self._serving.__enter__()
        return self

    def __exit__(self, *error):
        return self._serving.__exit__(*error)

    async def _chat(self, request: Request):
        self.seen.append(body := await request.json())
        self.headers.append(request.headers)
        return await self._complete(body)

    async def _responses(self, request: Request):
        self.seen.append(body := await request.json())
        tools = [{"type": "function", "function": tool} for tool in body.get("tools", [])]
        chat = {
            "model": body["model"],
            "messages": messages_of(body["input"]),
            "tools": tools,
            "reasoning_effort": body["reasoning"]["effort"],
            "max_completion_tokens": body["max_output_tokens"],
            "seed": len(self.seen),
        }
        reply = await self._complete(chat)
        [choice], usage = reply["choices"], reply["usage"]
        thought = {"type": "reasoning", "id": f"rs_{len(self.seen)}", "summary": [], "encrypted_content": "abc"}
        cut = choice["finish_reason"] == "length"
        counts = {"input_tokens": usage["prompt_tokens"], "output_tokens": usage["completion_tokens"]}
        return {
            "id": f"resp_{len(self.seen)}",
            "object": "response",
            "status": "incomplete" if cut else "completed",
            "incomplete_details": {"reason": "max_output_tokens"} if cut else None,
            "output": [thought, *map(as_output, items_of([choice["message"]]))],
            "usage": counts | {"total_tokens": sum(counts.values())},
        }

    async def _complete(self, body):
        fault = self.fault(body)
        if isinstance(fault, Response):
            return fault
        if isinstance(fault, int):
            return JSONResponse({"error": {"message": "no"}}, fault, {"Retry-After": "0.001"})
        self.open += 1
        self.most_open = max(self.most_open, self.open)
        await asyncio.sleep(0.002)
        reply = await self.answer(body)
        self.open -= 1
        usage = reply["usage"]
        cached = usage.get("prompt_tokens_details", {}).get("cached_tokens", 0)
        self.usd += (usage["prompt_tokens"] - cached) * PRICE.input / 1e6 + cached * PRICE.cached / 1e6
        self.usd += usage["completion_tokens"] * PRICE.output / 1e6
        self.answered[json.dumps(body, sort_keys=True)] += 1
        if fault == "late":
            await asyncio.sleep(1)
        return Response(json.dumps(reply)[:40], media_type="application/json") if fault == "broken" else reply


def skilled(body, difficulty):
    """Whether this level gets a step of difficulty 0, 1 or 2 right, and how long it takes over it."""
    effort = body.get("reasoning_effort", "medium")
    rng = random.Random(f"{body['seed']} {effort}")
    right = rng.random() < (0.95 if list(TOKENS).index(effort) >= difficulty else 0.1)
    return right, round(TOKENS[effort] * rng.uniform(0.7, 1.3))


def knowing(trajectories):
    """A model that does what the logs did, given enough effort. A call needs more than a message does."""
    actions = {
        transcript(each.messages[:at]): each.messages[at]
        for each in trajectories
        for at in action_positions(each.messages)
    }

    async def answer(body):
        if judged(body):
            return completion(body, "NO" if "Pardon?" in judged(body).values() else "YES")
        action = actions.get(transcript(body["messages"]), {"role": "assistant", "content": "OK"})
        right, tokens = skilled(body, 2 if action.get("tool_calls") else body["messages"][-1]["role"] == "tool")
        return completion(body, action if right else "Pardon?", tokens)

    return answer


async def calculating(body):
    """Answers `What is A plus B?` at any effort, and `What is A times B?` at high."""
    if judged(body):
        return completion(body, "NO")
    if body["messages"] == PROBE:
        return completion(body, "OK")
    *_, first, operation, second = text_of(body["messages"][-1]).strip("?").split()
    right, tokens = skilled(body, 2 * (operation == "times"))
    value = int(first) * int(second) if operation == "times" else int(first) + int(second)
    return completion(body, f"Let me see.\nThat comes to {value + (not right):,}.", tokens)
