"""The benchmark's parts on a tiny model, so that they keep working. Nothing here depends on how long they take."""

import asyncio

import decisions
import pytest
from trainers import training_speed
from workload import RATIONALE_TOKENS, generated_episodes


@pytest.mark.parametrize("recipe", ["qwen3", "paper"])
def test_both_recipes_are_timed_on_the_same_decisions(base, recipe):
    episodes = generated_episodes(2)
    router = decisions.build(recipe, f"router.base={base}")
    figures = asyncio.run(decisions.latency(router, episodes))
    view = router.routing.view
    if recipe == "paper":
        assert figures["new_tokens"] > RATIONALE_TOKENS
    else:
        assert figures["new_tokens"] < view.action_tokens + view.observation_tokens + 40
        assert asyncio.run(decisions.score_error(router)) < 0.05
    short = [type(each)(each.task_id, True, each.messages[:5]) for each in episodes]
    speeds = training_speed(recipe, [f"router.base={base}"], short, tasks=1, group=2)
    assert all(speeds[name] > 0 for name in ("sft", "grpo", "sft_tokens", "grpo_tokens"))
