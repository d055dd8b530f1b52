"""A closed-form start for SFT, and a router in its own right: frozen layers, perhaps pooled, and a ridge read-out."""

from dataclasses import dataclass, replace

import numpy as np
import torch
from scipy.special import softmax
from torch import Tensor
from transformers import PreTrainedTokenizerBase

from effort_router.core.config import Config
from effort_router.core.ledger import MILLION, Price
from effort_router.core.llm.prices import router_price
from effort_router.core.progress import note
from effort_router.data_pipeline.sft_rows import Example
from effort_router.routers.engine.model import RouterModel
from effort_router.routers.engine.pooling import Pooling
from effort_router.routers.learned.calibration import with_cost_range
from effort_router.routers.learned.cross_fit import FOLDS, CrossFit, key_of
from effort_router.routers.learned.drafts import draft_tokens
from effort_router.routers.learned.ridge import Linear
from effort_router.routers.learned.routing import Routing
from effort_router.routers.learned.weights import AUTO_DEPTHS, add_outputs, body_parameters, keep_layers
from effort_router.training.drafts import DraftFit, judging_in
from effort_router.training.features import frozen_states
from effort_router.training.gains import by_task, is_clear_gain
from effort_router.training.readout import label_readout, utility_readout
from effort_router.training.trainer import in_bfloat16, process_state

# Reading on gains hundredths of a success, and an optimiser step moves every logit about equally far.
GAIN_PER_LOGIT = 0.1
# Depths are compared, and drafts with none, at these multiples of the training cost weight.
COMPARED_AT = (0.25, 0.5, 1, 2)
# Each layer makes every step wait longer. This is what that is taken to cost, in a step's chance of success.
WAIT_PER_LAYER = 0.001
EVERY_MARK = slice(None)


@dataclass(frozen=True)
class _Depth:
    layers: int
    pooling: Pooling | None
    features: np.ndarray
    readout: Linear


class WarmStart:
    """Cuts `model` to its depth, adds the pooling layer, and adds the outputs for drafts if they pay.

    `fold_of` keeps tasks that are alike in one fold.
    """

    def __init__(
        self,
        config: Config,
        model: RouterModel,
        tokenizer: PreTrainedTokenizerBase,
        routing: Routing,
        examples: list[Example],
        fold_of: dict[str, int],
    ) -> None:
        self._model, self._routing, self._fold_of = model, routing, fold_of
        self._plain = [example.without_drafts() for example in examples]
        router, layers = config.router, model.config.num_hidden_layers
        depths = sorted({min(depth, layers) for depth in AUTO_DEPTHS}) if router.layers == "auto" else [layers]

        def states_of(some: list[Example], depths: list[int]) -> Tensor:
            rows, tokens = [example.row for example in some], config.sft.micro_batch_tokens
            model.to(process_state().device)
            states = frozen_states(model, rows, depths, router.pooling, tokens, in_bfloat16(config.sft))
            model.cpu()
            return states

        def fits_at(some: list[int]) -> list[_Depth]:
            states = states_of(self._plain, some)
            return [self._fit(depth, states[:, at]) for at, depth in enumerate(some)]

        # The first two depths are read in one pass. Each further one is read only if the one before it has won.
        self._best, *deeper = fits_at(depths[:2])
        while deeper and is_clear_gain(self._earned(deeper[0], router.price) - self._earned(self._best, router.price)):
            self._best = deeper[0]
            further = depths[depths.index(self._best.layers) + 1 :]
            deeper = fits_at(further[:1]) if further else []
        keep_layers(model, self._best.layers)
        if routing.drafting:  # drafts are most of the tokens, so they are read at the chosen depth alone
            states, judging = states_of(examples, [self._best.layers])[:, 0], judging_in(examples)
            self._best = self._fit(self._best.layers, states, ~judging)
            self._draft_features = self._features(self._best.pooling, states[judging])
        if self._best.pooling:
            self._best.pooling.append_to(model.lm)
        if depths[1:]:
            note(f"Of {', '.join(map(str, depths))} layers, held-out tasks chose {self._best.layers} for the router.")
        scales = np.array(routing.scales)
        if routing.predicts.is_priced:
            scales[-1] = GAIN_PER_LOGIT
        price = router.price or router_price(body_parameters(model))
        self._routing = replace(routing, scales=scales.tolist(), price=price)

        self._examples, self._whole = self._plain, self._best.readout
        if routing.drafting:
            self._try_drafts(examples, tokenizer)

    def _try_drafts(self, examples: list[Example], tokenizer: PreTrainedTokenizerBase) -> None:
        routing, fit = self._routing, self._draft_fit(self._best.readout, examples)
        if not fit.pays(examples, routing, COMPARED_AT):
            note("The router makes no drafts: held-out tasks do not show that they pay.")
            self._routing = replace(routing, drafting=None)
            return
        note(f"The router may try {routing.levels[0]} first and read that draft: held-out tasks show that this pays.")
        added = draft_tokens(len(routing.levels))
        add_outputs(self._model, tokenizer, added)
        scales = [*routing.scales, *[1.0] * len(added)]
        self._routing = replace(routing, drafting=fit.drafting, token_ids=self._model.token_ids, scales=scales)
        self._examples, self._whole = examples, fit.readout

    def _draft_fit(self, plain: Linear, examples: list[Example]) -> DraftFit:
        """For the first examples, or all."""
        folds = self._folds(examples)[judging_in(examples)]
        return DraftFit.of(plain, self._draft_features[: len(folds)], examples, folds, self._routing)

    @torch.no_grad()
    def _fit(self, layers: int, states: Tensor, plain: np.ndarray | slice = EVERY_MARK) -> _Depth:
        """The pooling keeps what varies most over all of `states`, and the read-out is for the `plain` marks."""
        pooling = Pooling.fit(self._model.lm, *states.unbind(1)) if states.shape[1] == 2 else None
        features = self._features(pooling, states[plain])
        return _Depth(layers, pooling, features, self._readout(features, self._plain)[0])

    @torch.no_grad()
    def _features(self, pooling: Pooling | None, states: Tensor) -> np.ndarray:
        hidden = pooling(*states.unbind(1)) if pooling else states[:, 0]
        return self._model.lm.model.norm(hidden).double().numpy()

    def _folds(self, examples: list[Example]) -> np.ndarray:
        return np.array([self._fold_of[example.task_id] for example in examples for _ in example.row.marks])

    def _readout(self, features: np.ndarray, examples: list[Example]) -> tuple[Linear, np.ndarray | None]:
        if self._routing.predicts.is_priced:
            return utility_readout(features, examples, self._folds(examples), self._routing)
        return label_readout(features, examples, self._folds(examples)), None

    def _earned(self, depth: _Depth, price: Price | None) -> np.ndarray:
        """By each held-out task, less its reading's price and wait. Soft choices keep luck at near ties out of it."""
        routing, objective, examples = self._routing, self._routing.objective, self._plain
        usd = np.concatenate([example.usd for example in examples])
        success = np.concatenate([example.utilities for example in examples]) + objective.cost_weight * usd
        share = depth.layers / self._model.config.num_hidden_layers
        per_token = (price.input if price else routing.price.input * share) / MILLION
        tasks = [each.task_id for each in examples for _ in each.row.marks]
        read = np.array([len(each.row.trunk) / len(each.row.marks) for each in examples for _ in each.row.marks])
        earned, wait = np.zeros(len(tasks)), WAIT_PER_LAYER * depth.layers * objective.step_weight
        for weight in objective.cost_weight * np.array(COMPARED_AT):
            worth = routing.predicts.worth(depth.readout.held_out, objective, weight, np)
            chances = softmax(worth / routing.predicts.temperature, axis=1)
            earned += (chances * (success - weight * usd)).sum(1) - weight * per_token * read - wait
        return by_task(earned, tasks)

    def on_every_task(self, cost_range: bool) -> tuple[Routing, CrossFit]:
        """Sets the model's read-out. The cross-fit has a logit wherever the router would have one."""
        readout = self._whole
        routing = replace(self._set(readout), fluent=False)
        scales, offsets = np.array(routing.scales), np.array(routing.offsets)
        logits, judging = (readout.held_out - offsets) / scales, judging_in(self._examples)
        if cost_range:
            routing = with_cost_range(routing, logits[~judging], logits[judging])
        keys = [
            key_of(self._fold_of[example.task_id], example.row.seen_at(mark))
            for example in self._examples
            for mark in example.row.marks
        ]
        return routing, CrossFit(
            tasks=np.array(list(self._fold_of)),
            folds=np.array(list(self._fold_of.values())),
            weights=readout.weights[:FOLDS] / scales[:, None],
            biases=(readout.offsets[:FOLDS] - offsets) / scales,
            keys=np.array(keys),
            logits=logits,
        )

    def on_first(self, count: int, use: bool) -> tuple[Routing, list[Example]]:
        """For SFT: the first `count` examples with their target for `more`. With `use` it sets the read-out."""
        examples, plain = self._examples[:count], self._plain[:count]
        ends = np.cumsum([len(example.row.marks) for example in plain])
        readout, gains = self._readout(self._best.features[: ends[-1]], plain)
        if gains is not None:
            for example, part in zip(examples, np.split(gains, ends[:-1]), strict=True):
                example.targets[~example.judging, -1] = part
        if self._routing.drafting:
            readout = self._draft_fit(readout, examples).readout
        return self._set(readout) if use else self._routing, examples

    def _set(self, readout: Linear) -> Routing:
        weights = readout.weights[-1] / np.array(self._routing.scales)[:, None]
        self._model.readout.weight.data.copy_(torch.from_numpy(weights))
        return replace(self._routing, offsets=readout.offsets[-1].tolist())
