"""Decision speed of the `qwen3` recipe against the `paper` recipe, on the same base model and conversations.

    python benchmarks/decisions.py

Uses Qwen3-1.7B's architecture with random weights on a GPU, and all of SmolLM2-135M on a CPU.
"""

import asyncio
import json
import random
import tempfile
import time
from pathlib import Path
from statistics import fmean, median

import torch
from transformers import AutoModelForCausalLM
from workload import QWEN3_1_7B, filler, save_random_qwen3

from effort_router.core.messages import Message
from effort_router.core.recipes import load_config
from effort_router.core.records import Objective
from effort_router.envs.suite import load_suite
from effort_router.routers.learned import LearnedRouter
from effort_router.routers.session import Session
from effort_router.routers.weights import load_base
from effort_router.training.sft import untrained_routing

GPU = torch.cuda.is_available()
NEW_TOKENS = 340
STEPS = 10  # the last step reads 340 tokens after about 3,200


def build(recipe: str, base: str) -> LearnedRouter:
    # The clip is widened so that the router reads all 340 tokens. The shipped clip would leave it at most 260.
    overrides = [f"router.base={base}", "router.rationale_tokens=100", "router.view.observation_tokens=512"]
    overrides.append("router.view.glance_tokens=null")
    config = load_config(recipe, overrides)
    model, tokenizer = load_base(config.router, 3, config.objective.target)
    torch.manual_seed(0)
    model.readout.weight.data.normal_(std=0.25 / model.config.hidden_size**0.5)
    routing = untrained_routing(config, load_suite(config), model, Objective(1, 1, [1, 2, 3], STEPS, "high"))
    router = LearnedRouter.in_process(model, tokenizer, routing)
    router.encoder.end = 0  # a token that is never chosen, so that every rationale is 100 tokens long
    return router


def conversation(seed: int, steps: int) -> list[Message]:
    rng = random.Random(seed)
    messages = [{"role": "user", "content": filler(rng, 130)}]
    for _ in range(steps):
        messages.append({"role": "assistant", "content": filler(rng, 24)})
        messages.append({"role": "user", "content": filler(rng, NEW_TOKENS - 40)})
    return messages


async def play(session: Session, messages: list[Message], first: int = 0) -> list[float]:
    """Each decision's milliseconds, from messages in to level out."""
    times = []
    for end in range(1 + 2 * first, len(messages) + 1, 2):
        start = time.perf_counter()
        await session.decide(messages[:end], ())
        times.append(1000 * (time.perf_counter() - start))
    return times


async def latency(router: LearnedRouter, repeats: int) -> dict[str, float]:
    times = []
    for seed in range(repeats + 1):
        session = router.start()
        times.append((await play(session, conversation(seed, STEPS), first=STEPS - 1))[-1])
    before, last = (len(choice.ids) for choice in session.choices)
    branch = session.choices[-1].branch
    return {
        "ms": median(times[1:]),
        "tokens_before": before,
        "tokens": last,
        "wrote": len(branch.text) if branch else 0,
    }


async def throughput(router: LearnedRouter, conversations: int) -> float:
    """Decisions a second at the last step, with all the conversations asking at once."""
    rates = []
    for round_ in range(1, 5):
        playing = [(router.start(), conversation(1000 * round_ + seed, STEPS)) for seed in range(conversations)]
        await asyncio.gather(*(session.decide(messages[:-2], ()) for session, messages in playing))
        start = time.perf_counter()
        await asyncio.gather(*(session.decide(messages, ()) for session, messages in playing))
        rates.append(conversations / (time.perf_counter() - start))
    return median(rates[1:])


async def late_over_early(router: LearnedRouter) -> float:
    """Steps 181 to 200, window restarts included, against steps 6 to 15."""
    await play(router.start(), conversation(-1, 30 if GPU else 1))
    times = await play(router.start(), conversation(999, 200))
    return fmean(times[-20:]) / fmean(times[6:16])


async def score_error(router: LearnedRouter, base: str) -> float:
    """The largest gap between batched, cached scores and plain transformers in float32."""
    sessions = [router.start() for _ in range(3)]
    await asyncio.gather(*(play(x, conversation(500 + seed, 12 - 5 * seed)) for seed, x in enumerate(sessions)))
    readout = router.reader.model.readout
    plain = AutoModelForCausalLM.from_pretrained(base, dtype=torch.float32).to(readout.weight.device)
    plain.requires_grad_(False)
    gaps = []
    for choice in (session.choices[-1] for session in sessions):
        hidden = plain.model(torch.tensor([choice.ids], device=plain.device)).last_hidden_state[0, -1]
        gaps.append(abs(readout(hidden).cpu().numpy() - choice.logits).max())
    return float(max(gaps))


async def measure(base: str) -> None:
    def report(name: str, value: object) -> None:
        print(json.dumps({name: value}), flush=True)

    report("device", torch.cuda.get_device_name() if GPU else f"CPU, {torch.get_num_threads()} threads")
    router = build("qwen3", base)
    report("ours", ours := await latency(router, 30 if GPU else 3))
    if GPU:
        report("decisions_a_second_at_64", await throughput(router, 64))
    report("late_over_early", await late_over_early(router))
    report("score_error", await score_error(router, base))
    router = build("paper", base)
    report("paper", paper := await latency(router, 5 if GPU else 3))
    report("decision", paper["ms"] / ours["ms"])


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        if GPU:
            save_random_qwen3(Path(folder), QWEN3_1_7B)
        asyncio.run(measure(folder if GPU else "HuggingFaceTB/SmolLM2-135M-Instruct"))
