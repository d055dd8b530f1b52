"""SALE, EoM and the prompted router win where they should: with a writer that knows something of a task."""

import random
import re

import numpy as np
import pytest
from conftest import cli, write_lines

from effort_router.core.files import read_json
from effort_router.core.ledger import Usage
from effort_router.eval.ground import RunGround
from effort_router.eval.outcomes import read_outcomes
from effort_router.eval.results import Results
from effort_router.routers.baselines.writer import Text

TOPICS = 90  # a third each are easy, need a trick, and are too hard for the cheap level


def topic_in(text):
    return int(re.search(r"topic (\d+)", text)[1])


def is_hard(topic):
    return topic % 3 == 2


class Knowing:
    """It sees whether a task is hard four times in five. Like a small model it barely shows that: it gives every plan
    about 4, says yes to everything, and always names the first level."""

    tells_plans_apart = True

    async def write(self, prompts, tokens, seed, entropy=False):
        rng = random.Random(seed)
        return [Text(self._written(prompt, rng), 10) for prompt in prompts], Usage()

    def _written(self, prompt, rng):
        if "rule" in prompt.text:  # a child's rule has nothing to do with its level
            return rng.choice(["Act on easy tasks.", "Act on hard tasks."])
        topic = topic_in(prompt.text)
        knows_how = topic % 3 == 0 or (topic % 3 == 1 and f"won: the way of {topic}." in prompt.text)
        return f"the way of {topic}." if knows_how or prompt.speaker == "dear" else "guess"

    async def choose(self, prompts, options, seed):
        return [self._chances(prompt.text, options) for prompt in prompts], Usage()

    def _chances(self, text, options):
        misreads = random.Random(text.partition("user:")[2].splitlines()[0]).random() < 0.2
        seems_hard = is_hard(topic_in(text)) != misreads
        if "judge" in text:
            will_work = "the way of" in text if self.tells_plans_apart else not seems_hard
            return [0, 0, 0, 0, 0.98, 0.02] if will_work else [0, 0, 0, 0, 1, 0]
        if "Which level" in text:
            return [0.9, 0.1] if seems_hard else [0.95, 0.05]
        keen = ("hard tasks" in text) == seems_hard if "Act on" in text else random.Random(text).random() < 0.5
        return [0.99, 0.01] if keen else [0.97, 0.03]


@pytest.fixture
def compare(tmp_path, monkeypatch, base):
    monkeypatch.setattr(RunGround, "writer", Knowing())
    monkeypatch.setattr(
        "effort_router.routers.baselines.sale.fitting.load_embedder",
        lambda name: lambda text: (np.eye(TOPICS)[topic_in(text)].tolist(), Usage()),
    )
    rows = [
        {"task_id": n, "prompt": f"Task {n}, topic {n % TOPICS}", "level": level, "success": solved, "cost": usd}
        for n in range(900)
        for level, solved, usd in (("cheap", not is_hard(n % TOPICS), 0.001), ("dear", True, 0.01))
    ]
    file = write_lines(tmp_path / "runs.jsonl", rows)

    def run(router, *settings):
        split = ["split.validation=0.02", "split.test=0.4", "eval.points=5", "eval.resamples=100"]
        place = [f"env.path={file}", f"run_dir={tmp_path / 'run'}", f"writer.local={base}"]
        cli("eval", "recorded", f"routers={router}", *place, *split, *settings)
        return read_json(tmp_path / "run/results.json", Results), read_outcomes(tmp_path / "run")

    return run


def cheap_share(outcomes, policy, wanted):
    """Among the test episodes for which `wanted(topic, play)` holds."""
    plays = [(int(task) % TOPICS, trials[0]) for task, trials in zip(outcomes.prompts, policy, strict=True)]
    return np.mean([play.episode.levels == ["cheap"] for topic, play in plays if wanted(topic, play)])


def test_sale_beats_the_random_mix_and_its_cheap_share_grows_with_its_memory(compare):
    results, outcomes = compare("sale", "sale.neighbours=1", "sale.fit_tasks=60", "sale.bounds=[2]")
    assert results.baselines[0].lift.low > 0.05
    curve = outcomes.plays["sale"]
    shares = [cheap_share(outcomes, policy, lambda *_: True) for policy in curve]
    assert shares == sorted(shares, reverse=True) and shares[0] == 1 and shares[-1] < 0.7

    policy = curve[1 if shares[1] < 1 else 2]
    early = cheap_share(outcomes, policy, lambda _, play: play.position < 40)
    late = cheap_share(outcomes, policy, lambda _, play: play.position >= 200)
    assert early + 0.15 < late and cheap_share(outcomes, policy, lambda topic, _: is_hard(topic)) == 0


def test_eom_beats_the_random_mix_and_its_agents_specialise(compare):
    results, outcomes = compare("eom", "eom.episodes=400")
    assert results.baselines[0].lift.low > 0.02
    curve = outcomes.plays["eom"]
    assert cheap_share(outcomes, curve[0], lambda *_: True) > cheap_share(outcomes, curve[-1], lambda *_: True) + 0.3
    on_easy = cheap_share(outcomes, curve[2], lambda topic, _: not is_hard(topic))
    assert on_easy > cheap_share(outcomes, curve[2], lambda topic, _: is_hard(topic)) + 0.3


@pytest.mark.parametrize("router", ["prompted", "sale", "eom"])
def test_such_a_writer_is_of_use_only_when_calibrated(compare, router, monkeypatch):
    monkeypatch.setattr(Knowing, "tells_plans_apart", False)
    settings = ["sale.memory=false", "sale.fit_tasks=30", "sale.bounds=[2]", "eom.episodes=400"]
    raw, calibrated = (compare(router, *settings, f"writer.calibrate={x}")[0].baselines[0].lift for x in (False, True))
    assert calibrated.value > raw.value + 0.02 and calibrated.low > 0
