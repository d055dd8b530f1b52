"""SFT: fit the reserved tokens' logits to each level's success and cost, and learn to write the rationales.

Run as `effort-router sft CONFIG`, or on several devices as `accelerate launch -m effort_router.training.sft CONFIG`.
"""

import math
import shutil
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import torch
from datasets import Dataset
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits, cross_entropy, pad
from transformers import PreTrainedTokenizerBase, set_seed
from trl import SFTConfig, SFTTrainer

from effort_router.core.config import Config
from effort_router.core.errors import UserError
from effort_router.core.files import read_jsonl
from effort_router.core.llm.prices import router_price
from effort_router.core.progress import is_main_process, note
from effort_router.core.records import Objective, Rationale
from effort_router.core.seeds import seed_of
from effort_router.core.splits import clusters_of
from effort_router.data_pipeline.labelled import Labelled, read_labelled
from effort_router.data_pipeline.sft_rows import Example, sft_examples
from effort_router.envs.data.logs.openings import tasks_of
from effort_router.envs.suite import Suite
from effort_router.experiment.experiment import Experiment
from effort_router.routers.engine.attention import PackedRows
from effort_router.routers.engine.model import RouterModel
from effort_router.routers.learned import cross_fit
from effort_router.routers.learned.encoder import Encoder
from effort_router.routers.learned.ridge import log_odds
from effort_router.routers.learned.routing import FORMAT, WARM, OperatingPoint, Routing
from effort_router.routers.learned.shared_text import learn_shared
from effort_router.routers.learned.targets import TARGETS
from effort_router.routers.learned.weights import body_parameters, load_base, save_checkpoint
from effort_router.training.checkpoint import finish_stage
from effort_router.training.drafts import drafting_to_try, judging_in
from effort_router.training.launch import launch
from effort_router.training.learning import learner
from effort_router.training.trainer import MicroBatches, fit, in_bfloat16, per_process, trainer_arguments
from effort_router.training.warm_start import WarmStart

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
    outputs = routing.outputs(logits, torch)
    if routing.drafting:  # a mark after a draft trains the outputs that follow the others, which have no `more`
        judging, width = torch.from_numpy(judging_in(examples)).to(device), targets.shape[1]
        outputs = torch.where(judging[:, None], pad(outputs[:, width:], (0, 1)), outputs[:, :width])
    return LOSSES[routing.target](outputs, targets) - rationale_weight * text.sum()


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
        batches = math.ceil(len(examples) / config.batch_size)
        arguments = trainer_arguments(
            SFTConfig,
            experiment,
            "sft",
            per_device_train_batch_size=per_process(config.batch_size, "sft.batch_size"),
            max_steps=math.ceil(config.epochs * batches),
            max_length=None,
            dataset_kwargs={"skip_prepare_dataset": True},
        )
        # Several processes would fill a last, smaller batch and one would not, so it is filled here for both.
        dataset = Dataset.from_dict({"index": [at % len(examples) for at in range(batches * config.batch_size)]})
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
        baseline=config.baseline.level or suite.current_level or objective.best_level,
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
        effort_updates=rules.effort_updates,
        price=router.price or router_price(body_parameters(model)),
        scales=[1.0] * len(model.token_ids),
        offsets=[0.0] * len(model.token_ids),
        cost_weights=[objective.cost_weight],
        operating_point=OperatingPoint(objective.cost_weight),
        fluent=router.layers is None and config.sft.epochs > 0,
        bfloat16=in_bfloat16(config.sft),
    )


def train_sft(experiment: Experiment) -> None:
    config, run = experiment.config, experiment.dir
    set_seed(config.seed)
    labelled = read_labelled(experiment)
    model, tokenizer = load_base(config.router, len(experiment.levels), config.objective.target)
    routing = untrained_routing(config, experiment.suite, model, labelled.objective)
    # A router that writes before it chooses has no answer until it has learned to write.
    stands_alone = config.sft.warm_start and not routing.rationale.comes_first
    if config.router.drafts and stands_alone and routing.predicts.is_priced:
        steps = [step for episode in labelled.episodes["train"] for step in episode.steps]
        routing = replace(routing, drafting=drafting_to_try(steps))
    routing, training, validation = _examples(experiment, labelled, routing, tokenizer)
    if is_main_process():
        shutil.rmtree(run.path / WARM, ignore_errors=True)
        (run.path / cross_fit.FILE).unlink(missing_ok=True)

    trains_on = config.sft.epochs or config.grpo.epochs or not stands_alone
    reads_on = any(mark.reads_on for example in training for mark in example.row.marks)
    if config.sft.warm_start or config.router.pooling or config.router.layers == "auto" or reads_on:
        examples = training + validation if stands_alone else training
        start = WarmStart(config, model, tokenizer, routing, examples, _folds(experiment, examples))
        if stands_alone and is_main_process():
            whole, fits = start.on_every_task(config.router.cost_range)
            save_checkpoint(run.path / WARM if trains_on else run.checkpoints["sft"], model, tokenizer, whole)
            fits.save(run.path)
        if not trains_on:
            note("The warm start is the router: SFT and GRPO are off. Set sft.epochs=1 or grpo.epochs=1 to try them.")
            run.metrics["sft"].unlink(missing_ok=True)
            return
        routing, training = start.on_first(len(training), use=config.sft.warm_start)

    metrics = []
    if config.sft.epochs:
        metrics = fit(RouterSFTTrainer(experiment, model, tokenizer, routing, training), model, "SFT")
    finish_stage(experiment, "sft", model, tokenizer, routing, metrics)


def _examples(
    experiment: Experiment, labelled: Labelled, routing: Routing, tokenizer: PreTrainedTokenizerBase
) -> tuple[Routing, list[Example], list[Example]]:
    """Those of the training and the validation tasks, and `routing` with what the view has learned from them."""
    episodes, rationales = labelled.episodes, read_jsonl(experiment.dir.rationales, Rationale)
    if routing.view.kind == "focused":
        routing = replace(routing, shared_text=learn_shared([each.messages for each in episodes["train"]]))
    encoder, tally = Encoder(tokenizer, routing.shared_text), Counter[str]()
    training = sft_examples(episodes["train"], rationales, routing, encoder, tally)
    if not training:
        raise UserError("no training step has a label, so there is nothing to train on")
    steps = sum(len(episode.steps) for episode in episodes["train"])
    if unlabelled := steps - sum(example.steps for example in training):
        note(f"{unlabelled:,} of {steps:,} training steps have no label and are left out.")

    clipped = {kind: tally[f"clipped_{kind}"] / tally[kind] for kind in ("requests", "observations") if tally[kind]}
    routing = replace(routing, clipped=clipped)
    if routing.predicts.is_priced:
        levels, targets = len(routing.levels), np.concatenate([each.without_drafts().targets for each in training])
        offsets = [*log_odds(targets[:, :levels].mean(0)).tolist(), *routing.offsets[levels:]]
        routing = replace(routing, offsets=offsets)
    return routing, training, sft_examples(episodes["validation"], [], routing, encoder)


def _folds(experiment: Experiment, examples: list[Example]) -> dict[str, int]:
    """Tasks that the splits would keep together share a fold."""
    ids = dict.fromkeys(example.task_id for example in examples)
    imported = [experiment.labelled[each][0] for each in ids if each not in experiment.tasks]
    tasks = [experiment.tasks[each] for each in ids if each in experiment.tasks] + tasks_of(imported)
    by_group = experiment.config.split.by_group and all(task.group for task in tasks)
    clusters = clusters_of(tasks, by_group, seed_of(experiment.config.seed, "cross-fit"))
    return {task.id: number % cross_fit.FOLDS for number, cluster in enumerate(clusters) for task in cluster}


if __name__ == "__main__":
    launch("sft", train_sft)
