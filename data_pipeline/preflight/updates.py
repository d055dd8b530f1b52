"""Whether an update inside the conversation really changes this backbone's effort, and keeps its cache."""

import random
from dataclasses import replace

from effort_router.core.config import Config
from effort_router.core.episode import Rules
from effort_router.core.errors import Crash
from effort_router.core.llm.client import ModelClient, Request
from effort_router.core.messages import Message
from effort_router.core.progress import together
from effort_router.core.wire.api import Reply
from effort_router.core.wire.updates import NOT_WITH_TOOLS
from effort_router.data_pipeline.preflight.effect import Signs, no_effect
from effort_router.data_pipeline.preflight.probes import MOST_TOKENS, PUZZLES, TOOL, Finding, asking, limited, puzzle

FILLER_NUMBERS = 2000  # over 4,096 tokens, which is the shortest prompt that some models cache


async def check_updates(config: Config, rules: Rules, backbone: ModelClient) -> Finding:
    fault, is_on = await _fault(config, rules, backbone), config.backbone.effort_updates
    if fault and is_on:
        return Finding("problem", f"{fault}; set backbone.effort_updates=false")
    if fault:
        return Finding("note", f"{fault}, so a change of level loses the cache")
    works = "an update changes the effort and keeps the cache"
    return Finding("ok", works) if is_on else Finding("note", f"{works}; set backbone.effort_updates=true to use it")


async def _fault(config: Config, rules: Rules, backbone: ModelClient) -> str | None:
    """Opens at the cheapest level and goes on at the dearest: after a tool's result, if the tasks have tools."""
    tools = [TOOL] if config.env.source.uses_tools else []
    if tools and not config.backbone.speaks.updates_in_tool_loop:
        return NOT_WITH_TOOLS
    rng, low, high = random.Random(), rules.levels[0], rules.levels[-1]
    opening = "Read meter 7 with the tool, and answer the question that it shows." if tools else "Reply with OK."

    async def complete(messages: list[Message], update: bool = False) -> Reply:
        request = Request(messages, rng.getrandbits(31), low, tools, limited(config.backbone, MOST_TOKENS))
        return await backbone.complete(replace(request, level=high, earlier=[low]) if update else request)

    first = await complete(asking(opening))
    histories = [_continued(opening, first, puzzle(rng)) for _ in range(PUZZLES)]
    try:
        updated = await together(complete(history, update=True) for history in histories)
    except Crash:
        return "an update of the effort inside the conversation is refused"
    plain = await together(map(complete, histories))
    signs = {low.name: list(map(Signs.of, plain)), high.name: list(map(Signs.of, updated))}
    if no_effect(replace(rules, levels=[low, high]), signs):
        return "an update of the effort inside the conversation is ignored"

    filler = " ".join(str(rng.randrange(100, 1000)) for _ in range(FILLER_NUMBERS))
    opening = f"Ignore these numbers: {filler}\n{opening}"
    first = await complete(asking(opening))
    second = await complete(_continued(opening, first, "What is 2 plus 2?"), update=True)
    if (second.counts.cached or 0) < (first.counts.input or 1) / 2:
        return "an update changes the effort, but the server then reports no cached prompt"
    return None


def _continued(opening: str, reply: Reply, question: str) -> list[Message]:
    calls = reply.message.get("tool_calls") or []
    results = [{"role": "tool", "tool_call_id": call["id"], "content": question} for call in calls]
    return [*asking(opening), reply.message, *(results or asking(question))]
