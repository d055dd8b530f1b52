"""`effort-router doctor`: does each model answer and report its usage, and does the backbone honour effort?"""

import asyncio
import random
import re
from collections.abc import AsyncIterator, Callable

from effort_router.core.config import Config
from effort_router.core.config.models import Endpoint
from effort_router.core.errors import Crash, UserError
from effort_router.core.llm.budget import LEAST_OUTPUT_TOKENS, OverBudget
from effort_router.core.llm.client import Request
from effort_router.core.progress import together
from effort_router.core.thinking import answer_of
from effort_router.core.wire.api import Reply
from effort_router.core.wire.updates import why_no_updates
from effort_router.data_pipeline.preflight.effect import Signs, lookalikes, mean_lengths, no_effect
from effort_router.data_pipeline.preflight.probes import MOST_TOKENS, PUZZLES, TOOL, Finding, asking, limited, puzzle
from effort_router.data_pipeline.preflight.updates import check_updates
from effort_router.envs.suite import rules_of
from effort_router.experiment.models import RunModels
from effort_router.experiment.run_dir import RunDir

CALL_AS_TEXT = re.compile(r'"name":\s*"read_meter"|<function=read_meter>')


async def _backbone(config: Config, models: RunModels) -> AsyncIterator[Finding]:
    backbone, rules = config.backbone, rules_of(config)
    rng = random.Random(0 if backbone.in_process else None)  # new requests, which no cache can answer
    puzzles = [(asking(puzzle(rng)), rng.getrandbits(31)) for _ in range(PUZZLES)]
    replies: dict[str, list[Reply]] = {}
    for level in rules.levels:
        requests = [Request(*each, level, params=limited(backbone, MOST_TOKENS)) for each in puzzles]
        replies[level.name] = await together(map(models.backbone.complete, requests))
    where = "the simulator" if backbone.in_process else f"{backbone.model} at {backbone.url}"
    yield Finding("ok", f"{where} answers at every level, and reports output tokens")

    every = [reply for each in replies.values() for reply in each]
    for count, meaning in {
        "input": "so costs leave the prompt out",
        "cached": "so all input is priced in full and switching looks free (vLLM needs --enable-prompt-tokens-details)",
        "reasoning": "which changes no cost",
    }.items():
        if all(getattr(reply.counts, count) is None for reply in every):
            yield Finding("note", f"no {count} tokens are reported, {meaning}")

    signs = {name: list(map(Signs.of, each)) for name, each in replies.items()}
    if reason := no_effect(rules, signs):
        yield Finding("problem", reason)
    else:
        yield Finding("ok", f"the levels differ: {mean_lengths(signs)}")
        for first, second in lookalikes(rules, signs):
            yield Finding("note", f"{first} and {second} could not be told apart; one of them may do")

    long = asking("Count from 1 to 200.")
    limit = limited(backbone, LEAST_OUTPUT_TOKENS)
    reply = await models.backbone.complete(Request(long, rng.getrandbits(31), rules.levels[0], params=limit))
    if (reply.counts.output or 0) > 2 * LEAST_OUTPUT_TOKENS:
        yield Finding(
            "problem", "the limit on output is ignored, so no budget can hold; set backbone.params.max_tokens"
        )

    if config.env.source.uses_tools:
        ask, limit = asking("Read meter 7 with the tool."), limited(backbone, MOST_TOKENS)
        reply = await models.backbone.complete(Request(ask, rng.getrandbits(31), rules.levels[-1], [TOOL], limit))
        yield _tool_use(reply)

    reports_cache = any(reply.counts.cached is not None for reply in every)
    could_help = reports_cache and not reason and not why_no_updates(backbone.speaks, rules.levels)
    if backbone.effort_updates or could_help:
        yield await check_updates(config, rules, models.backbone)


def _tool_use(reply: Reply) -> Finding:
    if reply.message.get("tool_calls"):
        return Finding("ok", "it calls tools")
    if CALL_AS_TEXT.search(answer_of(reply.message)):
        return Finding(
            "problem",
            "the server leaves tool calls in the reply's text, so none would count as a call; "
            "give it a chat template with tool calls (llama.cpp) or a --tool-call-parser (vLLM)",
        )
    return Finding("note", "it accepts tools, but did not call one when asked to")


async def _other(role: str, endpoint: Endpoint, models: RunModels) -> AsyncIterator[Finding]:
    number = random.getrandbits(31)
    if role != "judge":
        await models.connect(endpoint).complete(Request(asking("Reply with OK."), number))
        yield Finding("ok", f"{endpoint.model} at {endpoint.url} answers")
        return
    said = f"Parcel {number} left today."
    others = f"We sent parcel {number} out today.", f"Parcel {number} is lost."
    if await together(models.judge.same_message(said, other) for other in others) == [True, False]:
        yield Finding("ok", f"{endpoint.model} at {endpoint.url} tells like messages from unlike")
    else:
        yield Finding("problem", f"{endpoint.model} misjudged an easy pair of messages; set another judge.model")


def examine(config: Config, show: Callable[[str, Finding], None]) -> bool:
    """Shows each role's findings, and says whether none is a problem. The calls count toward the run's budget."""
    if not config.endpoints:
        raise UserError("these settings call no model, so there is nothing to check")
    models = RunModels(config, private=False)  # it sends no text of the user's

    async def check() -> bool:
        healthy = True
        for line in config.retirements:
            show("models", Finding("note", line))
        try:
            for role, endpoint in config.endpoints.items():
                try:
                    async for finding in (
                        _backbone(config, models) if role == "backbone" else _other(role, endpoint, models)
                    ):
                        healthy &= finding.status != "problem"
                        show(role, finding)
                except (UserError, Crash) as error:
                    if isinstance(error, OverBudget):
                        raise
                    healthy = False
                    show(role, Finding("problem", str(error)))
        finally:
            await models.close()
        return healthy

    with RunDir(config, "").claimed():
        return asyncio.run(check())
