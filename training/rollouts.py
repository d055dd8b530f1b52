"""GRPO's episodes: played concurrently, with the router's calls batched in this process or on a vLLM server."""

import copy
import random
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from torch import Tensor
from transformers import PreTrainedTokenizerBase

from effort_router.core.config import Config
from effort_router.core.episode import Attempt
from effort_router.core.ledger import MILLION
from effort_router.core.records import Episode
from effort_router.core.seeds import seed_of
from effort_router.data_pipeline.labelled import read_labelled
from effort_router.experiment.experiment import Experiment
from effort_router.routers.engine.kv_cache import Room
from effort_router.routers.engine.model import RouterModel
from effort_router.routers.learned.router import LearnedRouter
from effort_router.routers.learned.routing import Routing
from effort_router.routers.learned.session import Choice, Exploration
from effort_router.routers.learned.targets import TARGETS
from effort_router.training.reward import ledger_reward, paper_reward
from effort_router.training.vllm import VllmReader

CACHE_SHARE = 0.3  # of a GPU's free memory. Gradients, the optimiser and activations are yet to come.


@dataclass(frozen=True)
class Rollout:
    episode: Episode
    choices: list[Choice]
    reward: float  # NaN for an episode that crashed


def temperature_of(config: Config) -> float:
    return config.grpo.temperature or TARGETS[config.objective.target].temperature


def replays(experiment: Experiment) -> bool:
    return experiment.config.grpo.rollouts == "replay" or experiment.suite.measures == "agreement"


class Actor:
    """The router that plays. It has its own copy of the weights, which `load_weights` brings up to date."""

    def __init__(
        self,
        experiment: Experiment,
        model: RouterModel,
        tokenizer: PreTrainedTokenizerBase,
        routing: Routing,
        accelerator: Any,
    ) -> None:
        config = experiment.config
        self._experiment, self._routing = experiment, routing
        self._replays = replays(experiment)
        self._router: LearnedRouter[Any]
        if config.grpo.vllm:
            reader = VllmReader(config.grpo.vllm, copy.deepcopy(model), tokenizer, routing, accelerator)
            self._router = LearnedRouter(reader, tokenizer, routing)
        else:
            room = Room(config.concurrency, gpu_share=CACHE_SHARE)
            self._router = LearnedRouter.in_process(model.twin(), tokenizer, routing, accelerator.device, room)

    @property
    def tasks(self) -> list[str]:
        """The training tasks that can be played. Replay needs a reference trajectory."""
        if self._replays:
            return [episode.steps[0].task_id for episode in read_labelled(self._experiment).episodes["train"]]
        return [task.id for task in self._experiment.splits["train"]]

    def load_weights(self, state: dict[str, Tensor]) -> None:
        self._router.reader.load_weights(state)

    def play(self, plays: Sequence[tuple[str, int, int]], title: str | None = None) -> list[Rollout]:
        """Each play is a task, the backbone's seed, and the seed of the router's own draws."""
        experiment, config = self._experiment, self._experiment.config
        attempt = experiment.replay if self._replays else experiment.attempt

        async def rollout(play: tuple[str, int, int]) -> Rollout:
            task, seed, draws = play
            rng = random.Random(seed_of(seed, draws))
            exploration = Exploration(temperature_of(config), config.grpo.text_temperature, rng)
            session = self._router.start(None, exploration, drafts=True)
            episode, _ = await attempt(Attempt(task, "grpo", session, seed))
            return Rollout(episode, session.choices, self._reward(episode))

        return experiment.map(rollout, plays, title)

    def _reward(self, episode: Episode) -> float:
        config, objective = self._experiment.config.grpo, self._routing.objective
        if episode.ending == "crashed":
            return float("nan")
        if config.reward == "paper":
            return paper_reward(episode, config, self._routing.levels)
        rationale_usd = self._routing.rationale_tokens * self._routing.price.output / MILLION
        return ledger_reward(episode, objective, self._replays, rationale_usd)
