"""A closed-form start for SFT, and a router in its own right: frozen layers, perhaps pooled, and a ridge read-out."""

from dataclasses import dataclass, replace

import numpy as np
import torch
from scipy.special import softmax
from torch import Tensor

from effort_router.core.config import Config
from effort_router.core.ledger import MILLION, Price
from effort_router.core.llm.prices import router_price
from effort_router.core.progress import note
from effort_router.data_pipeline.sft_rows import Example
from effort_router.routers.engine.model import RouterModel
from effort_router.routers.engine.pooling import Pooling
from effort_router.routers.learned.cross_fit import FOLDS, CrossFit, key_of
from effort_router.routers.learned.ridge import Linear
from effort_router.routers.learned.routing import Routing
from effort_router.routers.learned.weights import AUTO_DEPTHS, body_parameters, keep_layers
from effort_router.training.features import frozen_states
from effort_router.training.readout import label_readout, utility_readout
from effort_router.training.trainer import in_bfloat16, process_state

# Reading on gains hundredths of a success, and an optimiser step moves every logit about equally far.
GAIN_PER_LOGIT = 0.1
# Depths are compared at these multiples of the training cost weight.
COMPARED_AT = (0.25, 0.5, 1, 2)


@dataclass(frozen=True)
class _Depth:
    layers: int
    pooling: Pooling | None
    features: np.ndarray
    readout: Linear


class WarmStart:
    """Cuts `model` to its depth, and adds the pooling layer. `fold_of` keeps tasks that are alike in one fold."""

    def __init__(
        self, config: Config, model: RouterModel, routing: Routing, examples: list[Example], fold_of: dict[str, int]
    ) -> None:
        self._model, self._routing, self._examples, self._fold_of = model, routing, examples, fold_of
        router, layers = config.router, model.config.num_hidden_layers
        depths = sorted({min(depth, layers) for depth in AUTO_DEPTHS}) if router.layers == "auto" else [layers]
        model.to(process_state().device)
        rows, tokens = [example.row for example in examples], config.sft.micro_batch_tokens
        states = frozen_states(model, rows, depths, router.pooling, tokens, in_bfloat16(config.sft))
        model.cpu()

        fitted = [self._fit(depth, states[:, at]) for at, depth in enumerate(depths)]
        self._best = max(fitted, key=lambda each: self._utility(each, router.price)) if fitted[1:] else fitted[0]
        keep_layers(model, self._best.layers)
        if self._best.pooling:
            self._best.pooling.append_to(model.lm)
        if fitted[1:]:
            note(f"The router keeps {self._best.layers} layers, which did best of {', '.join(map(str, depths))}.")
        scales = np.array(routing.scales)
        if routing.predicts.is_priced:
            scales[-1] = GAIN_PER_LOGIT
        price = router.price or router_price(body_parameters(model))
        self._routing = replace(routing, scales=scales.tolist(), price=price)

    @torch.no_grad()
    def _fit(self, layers: int, states: Tensor) -> _Depth:
        pooling = Pooling.fit(self._model.lm, *states.unbind(1)) if states.shape[1] == 2 else None
        hidden = pooling(*states.unbind(1)) if pooling else states[:, 0]
        features = self._model.lm.model.norm(hidden).double().numpy()
        return _Depth(layers, pooling, features, self._readout(features, self._examples)[0])

    def _readout(self, features: np.ndarray, examples: list[Example]) -> tuple[Linear, np.ndarray | None]:
        folds = np.array([self._fold_of[example.task_id] for example in examples for _ in example.row.marks])
        if self._routing.predicts.is_priced:
            return utility_readout(features, examples, folds, self._routing)
        return label_readout(features, examples, folds), None

    def _utility(self, depth: _Depth, price: Price | None) -> float:
        """On held-out steps, less the price of reading them. Soft choices keep luck at near ties out of it."""
        routing, objective, examples = self._routing, self._routing.objective, self._examples
        usd = np.concatenate([example.usd for example in examples])
        success = np.concatenate([example.utilities for example in examples]) + objective.cost_weight * usd
        share = depth.layers / self._model.config.num_hidden_layers
        per_token = price.input if price else routing.price.input * share
        reading_usd = per_token * sum(len(example.row.trunk) for example in examples) / MILLION
        earned = 0.0
        for weight in objective.cost_weight * np.array(COMPARED_AT):
            worth = routing.predicts.worth(depth.readout.held_out, objective, weight, np)
            chances = softmax(worth / routing.predicts.temperature, axis=1)
            earned += (chances * (success - weight * usd)).sum() - weight * reading_usd
        return earned

    def on_every_task(self) -> tuple[Routing, CrossFit]:
        """Sets the model's read-out. The cross-fit has a logit wherever the router would have one."""
        readout = self._best.readout
        routing = replace(self._set(readout), fluent=False)
        scales, offsets = np.array(routing.scales), np.array(routing.offsets)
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
            logits=(readout.held_out - offsets) / scales,
        )

    def on_first(self, count: int, use: bool) -> Routing:
        """For SFT on the first `count` examples: sets their target for `more`, and with `use` the read-out."""
        examples = self._examples[:count]
        ends = np.cumsum([len(example.row.marks) for example in examples])
        readout, gains = self._readout(self._best.features[: ends[-1]], examples)
        if gains is not None:
            for example, part in zip(examples, np.split(gains, ends[:-1]), strict=True):
                example.targets[:, -1] = part
        return self._set(readout) if use else self._routing

    def _set(self, readout: Linear) -> Routing:
        weights = readout.weights[-1] / np.array(self._routing.scales)[:, None]
        self._model.readout.weight.data.copy_(torch.from_numpy(weights))
        return replace(self._routing, offsets=readout.offsets[-1].tolist())
