"""SFT: fit the reserved tokens' logits to each level's success and cost, and learn to write the rationales.

Run as `effort-router sft CONFIG`, or on several devices as `accelerate launch -m effort_router.training.sft CONFIG`.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import torch
from datasets import Dataset
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits, cross_entropy
from transformers import PreTrainedTokenizerBase, set_seed
from trl import SFTConfig, SFTTrainer

from effort_router.core.config import Config
from effort_router.core.errors import UserError
from effort_router.core.files import read_jsonl
from effort_router.core.llm.prices import router_price
from effort_router.core.progress import note
from effort_router.core.records import Objective, Rationale
from effort_router.data_pipeline.labelled import read_labelled
from effort_router.data_pipeline.sft_rows import Example, sft_examples
from effort_router.envs.suite import Suite
from effort_router.experiment.experiment import Experiment
from effort_router.routers.engine.attention import PackedRows
from effort_router.routers.engine.model import RouterModel
from effort_router.routers.learned.routing import FORMAT, OperatingPoint, Routing
from effort_router.routers.learned.targets import TARGETS
from effort_router.routers.learned.view import Encoder
from effort_router.routers.learned.weights import body_parameters, load_base
from effort_router.training.checkpoint import finish_stage
from effort_router.training.features import frozen_features
from effort_router.training.launch import launch
from effort_router.training.learning import learner
from effort_router.training.trainer import MicroBatches, fit, in_bfloat16, per_process, process_state, trainer_arguments
from effort_router.training.warm_start import label_readout, log_odds, utility_readout

# Reading on gains hundredths of a success, and an optimiser step moves every logit about equally far.
GAIN_PER_LOGIT = 0.1
# These make an error of a given size in utility cost about the same through each kind of output.
COST_LOSS, GAIN_LOSS = 0.25, 10.0


def utility_loss(outputs: Tensor, targets: Tensor) -> Tensor:
    levels = outputs.shape[1] // 2
    success = binary_cross_entropy_with_logits(outputs[:, :levels], targets[:, :levels], reduction="sum")
    errors = (outputs - targets).where(targets.isfinite(), 0).square()
    return success + COST_LOSS * errors[:, levels:-1].sum() + GAIN_LOSS * errors[:, -1].sum()


LOSSES: dict[str, Callable[[Tensor, Tensor], Tensor]] = {
    "utility": utility_loss,
    "label": partial(cross_entropy, reduction="sum"),
}


def sft_loss(
    model: Any, examples: Sequence[Example], routing: Routing, rationale_weight: float, device: torch.device
) -> Tensor:
    """Summed over decisions, the rationales' cross-entropy included."""
    logits, text = model(PackedRows([example.row for example in examples], device))
    targets = torch.from_numpy(np.concatenate([example.targets for example in examples])).to(device)
    return LOSSES[routing.target](routing.outputs(logits, torch), targets) - rationale_weight * text.sum()


class RouterSFTTrainer(MicroBatches, SFTTrainer):
    def __init__(
        self,
        experiment: Experiment,
        model: RouterModel,
        tokenizer: PreTrainedTokenizerBase,
        routing: Routing,
        examples: list[Example],
    ) -> None:
        config = self.settings = experiment.config.sft
        self._examples, self._routing, self._rationale_weight = examples, routing, config.rationale_weight
        arguments = trainer_arguments(
            SFTConfig,
            experiment,
            "sft",
            per_device_train_batch_size=per_process(config.batch_size, "sft.batch_size"),
            max_steps=math.ceil(config.epochs * math.ceil(len(examples) / config.batch_size)),
            max_length=None,
            dataset_kwargs={"skip_prepare_dataset": True},
        )
        dataset = Dataset.from_dict({"index": range(len(examples))})
        model = learner(model, experiment.config.router, writes=routing.rationale.is_written)
        super().__init__(model, arguments, data_collator=list, train_dataset=dataset, processing_class=tokenizer)

    def items_of(self, inputs: list[dict[str, int]]) -> tuple[list[Example], float]:
        examples = [self._examples[each["index"]] for each in inputs]
        return examples, sum(example.steps for example in examples)

    def compute_loss(self, model: Any, inputs: dict[str, Any], **_: Any) -> Tensor:
        loss = sft_loss(model, inputs["items"], self._routing, self._rationale_weight, self.accelerator.device)
        return inputs["weight"] * loss


def untrained_routing(config: Config, suite: Suite, model: RouterModel, objective: Objective) -> Routing:
    router, rules = config.router, suite.rules
    # Reading on is chosen by its utility, and before anything is written.
    reads_on = TARGETS[config.objective.target].is_priced and not router.rationale.comes_first
    return Routing(
        format=FORMAT,
        base=router.base,
        simulated=suite.simulated,
        levels=rules.names,
        baseline=config.baseline.level or objective.best_level,
        token_ids=model.token_ids,
        zero_token_id=model.zero_token_id,
        target=config.objective.target,
        view=router.view if reads_on else router.view.model_copy(update={"glance_tokens": None}),
        rationale=router.rationale,
        rationale_tokens=router.rationale_tokens,
        objective=objective,
        level_prices=rules.prices,
        level_specs=rules.levels,
        shared_cache=rules.shared_cache,
        price=router.price or router_price(body_parameters(model)),
        scales=[1.0] * len(model.token_ids),
        offsets=[0.0] * len(model.token_ids),
        cost_weights=[objective.cost_weight],
        operating_point=OperatingPoint(objective.cost_weight),
    )


def started(config: Config, model: RouterModel, routing: Routing, examples: list[Example]) -> Routing:
    """Sets the pooling layer, the warm start and the examples' target for `more`, as far as each is wanted."""
    sft, levels = config.sft, len(routing.levels)
    rows = [example.row for example in examples]
    scales, offsets = np.array(routing.scales), np.array(routing.offsets)
    if routing.predicts.is_priced:
        scales[-1] = GAIN_PER_LOGIT
        offsets[:levels] = log_odds(np.concatenate([example.targets for example in examples])[:, :levels].mean(0))
    if sft.warm_start or config.router.pooling or any(mark.reads_on for row in rows for mark in row.marks):
        model.to(process_state().device)
        features = frozen_features(model, rows, config.router.pooling, sft.micro_batch_tokens, in_bfloat16(sft))
        model.cpu()
        if routing.predicts.is_priced:
            readout, gains = utility_readout(features, examples, routing)
            ends = np.cumsum([len(row.marks) for row in rows])
            for example, part in zip(examples, np.split(gains, ends[:-1]), strict=True):
                example.targets[:, -1] = part
        else:
            readout = label_readout(features, examples)
        if sft.warm_start:
            model.readout.weight.data.copy_(torch.from_numpy(readout.weights / scales[:, None]))
            offsets = readout.offsets
    return replace(routing, scales=scales.tolist(), offsets=offsets.tolist())


def train_sft(experiment: Experiment) -> None:
    config = experiment.config
    set_seed(config.seed)
    labelled = read_labelled(experiment)
    model, tokenizer = load_base(config.router, len(experiment.levels), config.objective.target)
    routing = untrained_routing(config, experiment.suite, model, labelled.objective)

    rationales = read_jsonl(experiment.dir.rationales, Rationale)
    examples = sft_examples(labelled.episodes["train"], rationales, routing, Encoder(tokenizer))
    if not examples:
        raise UserError("no training step has a label, so there is nothing to train on")
    steps = sum(len(episode.steps) for episode in labelled.episodes["train"])
    if unlabelled := steps - sum(example.steps for example in examples):
        note(f"{unlabelled:,} of {steps:,} training steps have no label and are left out.")

    routing = started(config, model, routing, examples)
    metrics = []
    if config.sft.epochs:
        metrics = fit(RouterSFTTrainer(experiment, model, tokenizer, routing, examples), model, "SFT")
    finish_stage(experiment, "sft", model, tokenizer, routing, metrics)


if __name__ == "__main__":
    launch("sft", train_sft)
