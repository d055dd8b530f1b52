"""Multi-turn GRPO: play each task several times, and move every decision towards its episode's advantage.

TRL supplies the grouping, the objective and the optimiser. How this departs from its GRPO:
- A rollout is a whole episode from the shared episode loop, live or replayed, and may be several token sequences.
- A level's probability is softmax(score / τ), after the cost of switching. Reading on and drafting are
  options too, and a draft that is made is followed by one more choice.
- Rollouts that read the same tokens share one forward pass, as all of a one-step or replayed task's do.

Run as `effort-router grpo CONFIG`, or as `accelerate launch -m effort_router.training.grpo CONFIG`.
"""

import math
import random
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import torch
from accelerate.utils import gather_object
from datasets import Dataset
from torch import Tensor
from transformers import PreTrainedTokenizerBase, set_seed
from trl import GRPOConfig, GRPOTrainer

from effort_router.core.config.training import TaskFilterConfig
from effort_router.core.errors import UserError
from effort_router.core.progress import note
from effort_router.core.seeds import seed_of
from effort_router.experiment.experiment import Experiment
from effort_router.routers.engine.inference import for_inference
from effort_router.routers.engine.model import RouterModel
from effort_router.routers.learned.routing import Routing
from effort_router.routers.learned.session import Choice
from effort_router.routers.learned.sources import find_checkpoint
from effort_router.routers.learned.weights import load_checkpoint
from effort_router.training.actions import Actions, SharedRow, shared_rows
from effort_router.training.checkpoint import finish_stage
from effort_router.training.directions import leading_directions
from effort_router.training.launch import launch
from effort_router.training.learning import learner, plain_weights
from effort_router.training.reward import advantages
from effort_router.training.rollouts import Actor, Rollout, replays, temperature_of
from effort_router.training.task_filter import kept_tasks
from effort_router.training.trainer import MicroBatches, fit, in_bfloat16, per_process, trainer_arguments
from effort_router.training.trl_private import GrpoHooks

MOST_STEPS_ALL_CRASHED = 3


class RouterGRPOTrainer(MicroBatches, GrpoHooks, GRPOTrainer):
    def __init__(
        self, experiment: Experiment, model: RouterModel, tokenizer: PreTrainedTokenizerBase, routing: Routing
    ) -> None:
        config = self.settings = self._config = experiment.config.grpo
        self._experiment, self._routing = experiment, routing
        arguments = trainer_arguments(
            GRPOConfig,
            experiment,
            "grpo",
            per_device_train_batch_size=per_process(config.batch_size, "grpo.batch_size") * config.group_size,
            num_generations=config.group_size,
            shuffle_dataset=False,
            loss_type="dapo",  # a sum over actions, divided by the `num_items_in_batch` that we give
            use_bias_correction_kl=False,
        )
        directions = None
        if config.directions:
            directions = leading_directions(experiment, model, tokenizer, routing, config.directions)
        super().__init__(
            learner(model, experiment.config.router, routing.rationale.comes_first, directions),
            self.items_of,  # TRL wants a reward function, which it is never asked to call
            arguments,
            train_dataset=Dataset.from_dict({"prompt": [""]}),  # replaced below, once the tasks can be played
            processing_class=tokenizer,
        )
        self.beta = config.kl  # set late, or TRL would load a reference model of its own
        self._reference = None
        if config.kl:
            dtype = torch.bfloat16 if in_bfloat16(config) else torch.float32
            self._reference = for_inference(model.twin(), self.accelerator.device, dtype)
            self._reference.writes = self.model.writes
        self._actor = Actor(experiment, model, tokenizer, routing, self.accelerator)
        self._steps_all_crashed = 0

        tasks = self._filtered(config.task_filter) if config.task_filter else self._actor.tasks
        # TRL would drop a last, smaller batch, so it is filled from the next shuffle.
        steps = self.args.max_steps = math.ceil(config.epochs * len(tasks) / config.batch_size)
        rng, shuffles = random.Random(experiment.config.seed), math.ceil(steps * config.batch_size / len(tasks))
        order = [task for _ in range(shuffles) for task in rng.sample(tasks, len(tasks))][: steps * config.batch_size]
        self.train_dataset = Dataset.from_dict({"prompt": order, "number": range(len(order))})

    def _play(self, plays: list[tuple[str, int, int]], title: str | None = None) -> list[Rollout]:
        with plain_weights(self.model, self.accelerator) as state:
            self._actor.load_weights(state)
        return self._actor.play(plays, title)

    def _filtered(self, config: TaskFilterConfig) -> list[str]:
        tasks, seed = self._actor.tasks, self._experiment.config.seed
        own = tasks[self.accelerator.process_index :: self.accelerator.num_processes]
        plays = [(task, seed_of(seed, "filter", task, k), k) for task in own for k in range(config.rollouts)]
        finished = [x for x in self._play(plays, "GRPO: task filter") if x.episode.ending != "crashed"]
        played: dict[str, list[tuple[float, float]]] = {task: [] for task in tasks}
        for task, success, reward in gather_object(
            [(x.episode.task_id, x.episode.success, x.reward) for x in finished]
        ):
            played[task].append((success, reward))
        if not (kept := kept_tasks(played, config.always_solved)):
            raise UserError("grpo.task_filter keeps no task: train the SFT router for longer, or set it to null")
        note(f"The task filter keeps {len(kept):,} of {len(tasks):,} training tasks.")
        return kept

    def items_of(self, inputs: list[dict[str, Any]]) -> tuple[list[SharedRow], float]:
        """Plays this process's groups. TRL has already repeated each task once for each rollout."""
        config, seed = self._config, self._experiment.config.seed
        # A group shares the backbone's seed, so its rollouts differ by the router's choices alone.
        played = self._play(
            [(x["prompt"], seed_of(seed, "grpo", x["number"]), at % config.group_size) for at, x in enumerate(inputs)]
        )
        self._record(played)
        rewards = np.array([rollout.reward for rollout in played])
        advantage = advantages(rewards.reshape(-1, config.group_size), config.scale_advantages).ravel()
        finished = np.flatnonzero(np.isfinite(rewards))
        items = shared_rows([played[at].choices for at in finished], advantage[finished].tolist())
        if not config.kl:  # rows with no advantage then have no gradient either
            items = [item for item in items if any(abs(value) > 1e-12 for _, _, value in item.choices)]
        return items or self._nothing(), len(finished)

    def _nothing(self) -> list[SharedRow]:
        """A row with no advantage, for a process that has none: it must still take part in the backward pass."""
        charges = self._routing.charges(0, (), 0, 0)
        return shared_rows([[Choice((0,), None, np.zeros(len(self._routing.token_ids)), charges, 0)]], [0])

    def _record(self, played: list[Rollout]) -> None:
        everyone = gather_object([(rollout.reward, rollout.episode) for rollout in played])
        finished = [(reward, x) for reward, x in everyone if x.ending != "crashed"]
        self._steps_all_crashed = 0 if finished else self._steps_all_crashed + 1
        if self._steps_all_crashed == min(MOST_STEPS_ALL_CRASHED, self.args.max_steps):
            raise UserError(f"every episode of GRPO crashes; the last said: {everyone[-1][1].error}")
        self.record("crashed", len(everyone) - len(finished))
        for reward, episode in finished:
            self.record("reward", reward)
            self.record("success", episode.success)
            self.record("usd", episode.ledger.usd)
            self.record("router_usd", episode.ledger.router.usd)

    def compute_loss(self, model: Any, inputs: dict[str, Any], **_: Any) -> Tensor:
        actions = Actions(inputs["items"], self._routing, self.accelerator.device, bool(self._config.directions))
        log_probabilities = partial(
            actions.log_probabilities,
            temperature=temperature_of(self._experiment.config),
            text_temperature=self._config.text_temperature,
        )
        return inputs["weight"] * self.objective(model, self._reference, log_probabilities, actions.advantages)


def train_grpo(experiment: Experiment) -> None:
    if "grpo" not in experiment.dir.checkpoints:
        return
    set_seed(experiment.config.seed)
    folder, routing = find_checkpoint(experiment.dir.checkpoints["sft"])
    routing = replace(routing, bfloat16=in_bfloat16(experiment.config.grpo))
    model, tokenizer = load_checkpoint(folder, routing)
    metrics = fit(RouterGRPOTrainer(experiment, model, tokenizer, routing), model, "GRPO")
    if crashed := sum(step["crashed"] for step in metrics):
        note(f"{crashed:,.0f} of GRPO's episodes crashed and were left out.")
    # Live episodes show which misses an agent recovers from. Fitting the scores to the labels again would undo that.
    fits_labels = replays(experiment) or routing.objective.mean_steps == 1
    finish_stage(experiment, "grpo", model, tokenizer, routing, metrics, fits_labels)


if __name__ == "__main__":
    launch("grpo", train_grpo)
