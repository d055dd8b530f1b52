"""SFT: fit the reserved tokens' logits to each level's utility, and learn to write the rationales.

Run as `effort-router sft CONFIG`, or on several devices as `accelerate launch -m effort_router.training.sft CONFIG`.
"""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from datasets import Dataset
from torch import Tensor
from transformers import PreTrainedTokenizerBase, set_seed
from trl import SFTConfig, SFTTrainer

from effort_router.core.config import Config
from effort_router.core.errors import UserError
from effort_router.core.files import read_jsonl
from effort_router.core.ledger import router_price
from effort_router.core.progress import note
from effort_router.core.records import Objective, Rationale
from effort_router.data_pipeline.labelled import read_labelled
from effort_router.data_pipeline.sft_rows import Example, sft_examples
from effort_router.envs.experiment import Experiment
from effort_router.envs.suite import Suite
from effort_router.routers.attention import PackedRows
from effort_router.routers.model import RouterModel
from effort_router.routers.routing import FORMAT, OperatingPoint, Routing
from effort_router.routers.view import Encoder
from effort_router.routers.weights import body_parameters, load_base
from effort_router.training.checkpoint import finish_stage
from effort_router.training.launch import launch
from effort_router.training.trainer import MicroBatches, fit, per_process, process_state, trainable, trainer_arguments
from effort_router.training.warm_start import warm_start


def sft_loss(
    model: Any, examples: Sequence[Example], routing: Routing, rationale_weight: float, device: torch.device
) -> Tensor:
    """Summed over decisions: squared error of the utilities, or the label's cross-entropy, plus the rationale's."""
    logits, text = model(PackedRows([example.row for example in examples], device))
    targets = torch.from_numpy(np.concatenate([example.targets for example in examples])).to(device)
    if routing.target == "utility":
        decisions = (logits + logits.new_tensor(routing.offsets) - targets).square().sum()
    else:
        decisions = torch.nn.functional.cross_entropy(logits, targets, reduction="sum")
    return decisions - rationale_weight * text.sum()


class RouterSFTTrainer(MicroBatches, SFTTrainer):
    def __init__(
        self,
        experiment: Experiment,
        model: RouterModel,
        tokenizer: PreTrainedTokenizerBase,
        routing: Routing,
        examples: list[Example],
    ) -> None:
        config = experiment.config.sft
        self.micro_batch_tokens = config.micro_batch_tokens
        self._examples, self._routing, self._rationale_weight = examples, routing, config.rationale_weight
        arguments = trainer_arguments(
            SFTConfig,
            experiment,
            config,
            per_device_train_batch_size=per_process(config.batch_size, "sft.batch_size"),
            max_steps=math.ceil(config.epochs * math.ceil(len(examples) / config.batch_size)),
            max_length=None,
            dataset_kwargs={"skip_prepare_dataset": True},
        )
        dataset = Dataset.from_dict({"index": range(len(examples))})
        super().__init__(model, arguments, data_collator=list, train_dataset=dataset, processing_class=tokenizer)

    def items_of(self, inputs: list[dict[str, int]]) -> tuple[list[Example], float]:
        examples = [self._examples[each["index"]] for each in inputs]
        return examples, sum(len(example.targets) for example in examples)

    def compute_loss(self, model: Any, inputs: dict[str, Any], **_: Any) -> Tensor:
        loss = sft_loss(model, inputs["items"], self._routing, self._rationale_weight, self.accelerator.device)
        return inputs["weight"] * loss


def untrained_routing(config: Config, suite: Suite, model: RouterModel, objective: Objective) -> Routing:
    return Routing(
        format=FORMAT,
        base=config.router.base,
        simulated=suite.simulated,
        levels=suite.rules.names,
        token_ids=model.token_ids,
        target=config.objective.target,
        view=config.router.view,
        rationale=config.router.rationale,
        rationale_tokens=config.router.rationale_tokens,
        objective=objective,
        level_prices=suite.rules.prices,
        level_specs=suite.rules.levels,
        shared_cache=suite.rules.shared_cache,
        price=config.router.price or router_price(body_parameters(model)),
        scale=1.0,
        offsets=[0.0] * len(suite.rules.levels),
        cost_weights=[objective.cost_weight],
        operating_point=OperatingPoint(objective.cost_weight),
    )


def train_sft(experiment: Experiment) -> None:
    config = experiment.config
    set_seed(config.seed)
    labelled = read_labelled(experiment)
    model, tokenizer = load_base(config.router, len(experiment.levels))
    model.to(process_state().device)
    routing = untrained_routing(config, experiment.suite, model, labelled.objective)

    rationales = read_jsonl(experiment.dir.rationales, Rationale)
    examples = sft_examples(labelled.episodes["train"], rationales, routing, Encoder(tokenizer))
    utilities = labelled.utilities("train")
    if not examples:
        raise UserError("no training step has a label, so there is nothing to train on")
    if unlabelled := len(utilities) - sum(len(example.targets) for example in examples):
        note(f"{unlabelled:,} of {len(utilities):,} training steps have no label and are left out.")
    if routing.target == "utility":
        warm = config.sft.warm_start
        offsets = warm_start(model, examples, config.sft.micro_batch_tokens) if warm else utilities.mean(0).tolist()
        routing = replace(routing, offsets=offsets)

    with trainable(model, config.router, writes=routing.rationale != "none"):
        metrics = fit(RouterSFTTrainer(experiment, model, tokenizer, routing, examples), "SFT")
    finish_stage(experiment, "sft", model, tokenizer, routing, metrics)


if __name__ == "__main__":
    launch("sft", train_sft)
