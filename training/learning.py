"""The copy of the router that learns, and its weights back in a plain model."""

import copy
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from peft import LoraConfig, LoraModel
from peft.tuners.lora import LoraLayer
from torch import Tensor
from trl.distributed import DistributedBackend

from effort_router.core.config.training import RouterConfig
from effort_router.routers.engine.model import RouterModel


def learner(model: RouterModel, config: RouterConfig, writes: bool, directions: Tensor | None = None) -> RouterModel:
    """A copy with the chosen weights trainable. A trainer may wrap it, cast it and shard it.

    With `directions`, only the read-out learns, and only along them.
    """
    only_adapts = directions is not None or config.lora_rank
    model = model.twin() if only_adapts else copy.deepcopy(model)
    model.writes = writes
    if directions is not None:
        LoraModel(
            model, LoraConfig(r=len(directions), lora_alpha=len(directions), target_modules=["readout"]), "default"
        )
        down = model.get_parameter("readout.lora_A.default.weight")
        down.requires_grad_(False).copy_(directions)
    elif config.lora_rank:
        adapter = LoraConfig(r=config.lora_rank, lora_alpha=2 * config.lora_rank, target_modules="all-linear")
        LoraModel(model.lm, adapter, "default")  # changes its argument
    else:
        # In this order, because the two may be one tensor.
        model.lm.lm_head.requires_grad_(config.train_embeddings and writes)
        model.lm.get_input_embeddings().requires_grad_(config.train_embeddings)
    return model


@contextmanager
def plain_weights(model: RouterModel, accelerator: Any) -> Iterator[dict[str, Tensor]]:
    """A learner's weights, gathered and with LoRA merged in. Every process must ask; they last for the block."""
    with torch.no_grad(), DistributedBackend(accelerator).gather_params(list(model.parameters())):
        state = {name: tensor for name, tensor in model.state_dict().items() if ".lora_" not in name}
        for name, module in model.named_modules():
            if isinstance(module, LoraLayer):
                state[f"{name}.base_layer.weight"] = module.weight + module.get_delta_weight("default")
        yield {name.replace(".base_layer", ""): tensor for name, tensor in state.items()}
