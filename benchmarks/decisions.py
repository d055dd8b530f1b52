"""How long a decision takes, from messages in to level out."""

import asyncio
import random
import time
from collections.abc import Sequence
from dataclasses import replace
from statistics import fmean, median

import torch
from transformers import AutoModelForCausalLM
from workload import filler, recipe_config

from effort_router.core.messages import Message, action_positions
from effort_router.core.records import Objective, Trajectory
from effort_router.envs.loading import load_suite
from effort_router.routers.learned.encoder import common_prefix
from effort_router.routers.learned.router import LearnedRouter
from effort_router.routers.learned.session import Session
from effort_router.routers.learned.view import View
from effort_router.routers.learned.weights import load_base
from effort_router.training.sft import untrained_routing

NEW_TOKENS, STEPS = 340, 10  # the last step reads 340 tokens after about 3,200
UNCLIPPED = ("router.view.observation_tokens=512", "router.view.glance_tokens=null")


def build(recipe: str, *settings: str, reads_on: bool = True) -> LearnedRouter:
    """An untrained router. Ours reads on wherever it can, which is its slowest, or else never."""
    config = recipe_config(recipe, *settings)
    model, tokenizer = load_base(config.router, 3, config.objective.target)
    torch.manual_seed(0)
    model.readout.weight.data.normal_(std=0.25 / model.config.hidden_size**0.5)
    routing = untrained_routing(config, load_suite(config), model, Objective(1, 1, [1, 2, 3], STEPS, "high"))
    if routing.target == "utility":
        routing = replace(routing, offsets=[*routing.offsets[:-1], 1e3 if reads_on else -1e3])
    router = LearnedRouter.in_process(model, tokenizer, routing)
    router.encoder.end = 0  # a token that is never chosen, so that every rationale runs to its full length
    return router


def conversation(seed: int, steps: int) -> list[Message]:
    rng = random.Random(seed)
    messages = [{"role": "user", "content": filler(rng, 130)}]
    for _ in range(steps):
        messages.append({"role": "assistant", "content": filler(rng, 24)})
        messages.append({"role": "user", "content": filler(rng, NEW_TOKENS - 40)})
    return messages


async def timed(session: Session, messages: list[Message]) -> float:
    """A decision's milliseconds."""
    start = time.perf_counter()
    await session.decide(messages, ())
    return 1000 * (time.perf_counter() - start)


async def play(session: Session, messages: list[Message], first: int = 0) -> list[float]:
    return [await timed(session, messages[:end]) for end in range(1 + 2 * first, len(messages) + 1, 2)]


async def latency(router: LearnedRouter, episodes: Sequence[Trajectory]) -> dict[str, float]:
    """Means over one random step of each episode, with the step before it in the KV cache."""
    rng, times, tokens, written = random.Random(0), [], [], []
    await timed(router.start(), conversation(-1, 1))
    for episode in episodes:
        positions = action_positions(episode.messages)
        step, session, before = rng.randrange(len(positions)), router.start(), ()
        view = View(router.routing.view, router.encoder)
        if step:
            before = view.extend(episode.messages[: positions[step - 1]])
            await router.reader.read(object(), before)
        times.append(await timed(session, episode.messages[: positions[step]]))
        last = session.choices[-1]
        tokens.append(len(last.ids) - common_prefix(before, last.ids) + (len(last.branch.ids) if last.branch else 0))
        written.append(len(last.branch.text) if last.branch else 0)
    return {"ms": fmean(times), "new_tokens": fmean(tokens), "written_tokens": fmean(written), "decisions": len(times)}


async def unclipped_latency(router: LearnedRouter, repeats: int) -> float:
    """Median milliseconds for 340 new tokens after about 3,200."""
    times = [(await play(router.start(), conversation(x, STEPS), first=STEPS - 1))[-1] for x in range(repeats + 1)]
    return median(times[1:])


async def throughput(router: LearnedRouter, conversations: int) -> float:
    """Decisions a second at that step, with all the conversations asking at once."""
    rates = []
    for round_ in range(1, 5):
        playing = [(router.start(), conversation(1000 * round_ + seed, STEPS)) for seed in range(conversations)]
        await asyncio.gather(*(session.decide(messages[:-2], ()) for session, messages in playing))
        start = time.perf_counter()
        await asyncio.gather(*(session.decide(messages, ()) for session, messages in playing))
        rates.append(conversations / (time.perf_counter() - start))
    return median(rates[1:])


async def late_over_early(router: LearnedRouter) -> float:
    """Mean time of steps 175 to 225, which take in a window restart, over that of steps 5 to 15."""
    await play(router.start(), conversation(-1, 50 if torch.cuda.is_available() else 1))
    times = await play(router.start(), conversation(999, 225))
    return fmean(times[175:]) / fmean(times[5:16])


async def score_error(router: LearnedRouter) -> float:
    """The largest gap between batched, cached logits and plain transformers in float32."""
    sessions = [router.start() for _ in range(3)]
    await asyncio.gather(*(play(x, conversation(500 + seed, 12 - 5 * seed)) for seed, x in enumerate(sessions)))
    readout = router.reader.model.readout
    plain = AutoModelForCausalLM.from_pretrained(router.routing.base, dtype=torch.float32).to(readout.weight.device)
    plain.model.layers = plain.model.layers[: router.reader.model.config.num_hidden_layers]
    plain.requires_grad_(False)
    gaps = []
    for choice in (session.choices[-1] for session in sessions):
        ids = choice.ids + (choice.branch.ids if choice.branch else ())
        hidden = plain.model(torch.tensor([ids], device=plain.device)).last_hidden_state[0, -1]
        gaps.append(abs(readout(hidden).cpu().numpy() - choice.logits).max())
    return float(max(gaps))
