"""Multi-turn GRPO: play each task several times, and move every decision towards its episode's advantage.

TRL supplies the grouping, the objective and the optimiser. How this departs from its GRPO:
- A rollout is a whole episode from the shared episode loop, and may be several token sequences.
- A level's probability is softmax(score / τ) over the reserved tokens, after the cost of switching.
- Rollouts that read the same tokens share one forward pass, as all of a one-step task's do.

Run as `effort-router grpo CONFIG`, or as `accelerate launch -m effort_router.training.grpo CONFIG`.
"""

import copy
import math
import random
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from datasets import Dataset
from torch import Tensor
from transformers import PreTrainedTokenizerBase, set_seed
from trl import GRPOConfig, GRPOTrainer

from effort_router.core.episode import Attempt
from effort_router.core.records import Episode
from effort_router.core.seeds import seed_of
from effort_router.envs.experiment import Experiment
from effort_router.routers.attention import PackedRows
from effort_router.routers.learned import Choice, Exploration, LearnedRouter
from effort_router.routers.model import RouterModel
from effort_router.routers.routing import Routing
from effort_router.routers.rows import Row, rows_of
from effort_router.routers.sources import find_checkpoint
from effort_router.routers.weights import load_checkpoint
from effort_router.training.checkpoint import finish_stage
from effort_router.training.launch import launch
from effort_router.training.reward import advantages, ledger_reward, paper_reward
from effort_router.training.trainer import MicroBatches, fit, per_process, process_state, trainable, trainer_arguments


@dataclass(frozen=True)
class SharedRow:
    """A token sequence, and for each rollout that read it, the choices made there and the advantage."""

    row: Row
    rollouts: list[tuple[list[Choice], float]]


def shared_rows(rollouts: Sequence[list[Choice]], advantage: Sequence[float]) -> list[SharedRow]:
    by_row = defaultdict(list)
    for choices, value in zip(rollouts, advantage, strict=True):
        remaining = iter(choices)
        for row in rows_of((choice.ids, choice.branch) for choice in choices):
            by_row[row].append(([next(remaining) for _ in row.marks], value))
    return [SharedRow(row, users) for row, users in by_row.items()]


class Actions:
    """Everything that was sampled in some rows, levels first and then rationale tokens, with its advantage."""

    def __init__(self, items: Sequence[SharedRow], device: torch.device) -> None:
        self.rows = PackedRows([item.row for item in items], device)
        tokens_of = defaultdict(list)
        for token, decision in enumerate(self.rows.text_decision.tolist()):
            tokens_of[decision].append(token)

        levels, tokens, first = [], [], 0
        for item in items:
            for choices, advantage in item.rollouts:
                for decision, choice in enumerate(choices, start=first):
                    tokens += [(token, advantage) for token in tokens_of[decision]]
                    if choice.level is not None:
                        levels.append((decision, choice, advantage))
            first += len(item.row.marks)

        def tensor(values: list[Any], dtype: torch.dtype) -> Tensor:
            return torch.tensor(np.array(values), dtype=dtype, device=device)

        self._decisions = tensor([decision for decision, _, _ in levels], torch.long)
        self._levels = tensor([choice.level for _, choice, _ in levels], torch.long)
        self._shifts = tensor([choice.shift for _, choice, _ in levels], torch.float32)
        self._tokens = tensor([token for token, _ in tokens], torch.long)
        self.advantages = tensor([each[-1] for each in (*levels, *tokens)], torch.float32)

    def log_probabilities(self, model: Any, scale: float, temperature: float, text_temperature: float) -> Tensor:
        logits, text = model(self.rows, text_temperature)
        values = scale * logits[self._decisions] + self._shifts.view(-1, logits.shape[1])
        levels = (values / temperature).log_softmax(-1).gather(1, self._levels[:, None])[:, 0]
        return torch.cat([levels, text[self._tokens]])


class RouterGRPOTrainer(MicroBatches, GRPOTrainer):
    def __init__(
        self, experiment: Experiment, model: RouterModel, tokenizer: PreTrainedTokenizerBase, routing: Routing
    ) -> None:
        config = self._config = experiment.config.grpo
        self.micro_batch_tokens = config.micro_batch_tokens
        self._experiment, self._routing = experiment, routing
        # Rollouts use a copy, which on a GPU is in bfloat16 and replays CUDA graphs.
        device = process_state().device
        self._actor = LearnedRouter.in_process(
            copy.deepcopy(model), tokenizer, routing, device, experiment.config.concurrency
        )
        self._reference = copy.deepcopy(self._actor.reader.model) if config.kl else None

        # TRL would drop a last, smaller batch, so it is filled from the next shuffle.
        tasks, rng = [task.id for task in experiment.splits["train"]], random.Random(experiment.config.seed)
        steps = math.ceil(config.epochs * len(tasks) / config.batch_size)
        shuffles = math.ceil(steps * config.batch_size / len(tasks))
        order = [task for _ in range(shuffles) for task in rng.sample(tasks, len(tasks))][: steps * config.batch_size]
        arguments = trainer_arguments(
            GRPOConfig,
            experiment,
            config,
            per_device_train_batch_size=per_process(config.batch_size, "grpo.batch_size") * config.group_size,
            num_generations=config.group_size,
            max_steps=steps,
            shuffle_dataset=False,
            loss_type="dapo",  # a sum over actions, divided by the `num_items_in_batch` that we give
            use_bias_correction_kl=False,
        )
        dataset = Dataset.from_dict({"prompt": order, "number": range(len(order))})
        super().__init__(model, self._rewards, arguments, train_dataset=dataset, processing_class=tokenizer)
        self.beta = config.kl  # set late, or TRL would load a reference model of its own

    def _rewards(self, episodes: list[Episode]) -> list[float]:
        if self._config.reward == "paper":
            return [paper_reward(episode, self._config, self._routing.levels) for episode in episodes]
        objective = self._routing.objective
        most_usd = max(objective.step_usd) * objective.mean_steps
        return [ledger_reward(episode, objective.cost_weight, most_usd) for episode in episodes]

    def items_of(self, inputs: list[dict[str, Any]]) -> tuple[list[SharedRow], float]:
        """Plays this process's groups. TRL has already repeated each task once for each rollout."""
        config, experiment = self._config, self._experiment
        self._actor.reader.load_weights(self.accelerator.get_state_dict(self.model_wrapped))

        async def rollout(index: int) -> tuple[Episode, list[Choice]]:
            # A group shares the backbone's seed, so its rollouts differ by the router's choices alone.
            seed = seed_of(experiment.config.seed, "grpo", inputs[index]["number"])
            rng = random.Random(seed_of(seed, index % config.group_size))
            session = self._actor.start(exploration=Exploration(config.temperature, config.text_temperature, rng))
            episode, _ = await experiment.attempt(Attempt(inputs[index]["prompt"], "grpo", session, seed))
            return episode, session.choices

        played = experiment.map(rollout, range(len(inputs)), None)
        episodes, rollouts = [episode for episode, _ in played], [choices for _, choices in played]
        rewards = np.array(self._rewards(episodes))
        advantage = advantages(rewards.reshape(-1, config.group_size), config.scale_advantages).ravel()
        figures = [(r, x.success, x.ledger.usd, x.ledger.router.usd) for r, x in zip(rewards, episodes, strict=True)]
        means = self.accelerator.reduce(torch.tensor(figures, device=self.accelerator.device).mean(0), "mean")
        for name, mean in zip(("reward", "success", "usd", "router_usd"), means.tolist(), strict=True):
            self._metrics["train"][name].append(mean)

        items = shared_rows(rollouts, advantage.tolist())
        if not config.kl:  # rows with no advantage then have no gradient either
            items = [item for item in items if any(abs(value) > 1e-12 for _, value in item.rollouts)] or items[:1]
        return items, len(episodes)

    def compute_loss(self, model: Any, inputs: dict[str, Any], **_: Any) -> Tensor:
        """Hands TRL the sampled actions as one completion, with an advantage for each token."""
        actions = self._actions = Actions(inputs["items"], self.accelerator.device)
        ones = torch.ones_like(actions.advantages)[None]
        batch = dict.fromkeys(("prompt_ids", "prompt_mask", "completion_ids", "completion_mask"), ones)
        batch["advantages"] = actions.advantages[None]
        batch["num_items_in_batch"] = ones.new_tensor(self.accelerator.num_processes)
        if self._reference:
            with torch.no_grad():
                batch["ref_per_token_logps"] = self._get_per_token_logps_and_entropies(self._reference)[0]
        return inputs["weight"] * self._compute_loss(model, batch)

    def _get_per_token_logps_and_entropies(self, model: Any, *_: Any, **__: Any) -> tuple[Tensor, Tensor, None]:
        config = self._config
        logps = self._actions.log_probabilities(model, self._routing.scale, config.temperature, config.text_temperature)
        return logps[None], -logps.detach()[None], None  # a sample's surprise estimates the entropy


def train_grpo(experiment: Experiment) -> None:
    set_seed(experiment.config.seed)
    folder, routing = find_checkpoint(experiment.dir.checkpoints["sft"])
    model, tokenizer = load_checkpoint(folder, routing)
    with trainable(model, experiment.config.router, writes=routing.rationale == "before"):
        metrics = fit(RouterGRPOTrainer(experiment, model, tokenizer, routing), "GRPO")
    finish_stage(experiment, "grpo", model, tokenizer, routing, metrics)


if __name__ == "__main__":
    launch("grpo", train_grpo)
