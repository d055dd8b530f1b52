"""A model made ready for inference, with faster modules that hold the same weights under the same names."""

import math
from typing import Any

import torch
from torch import Tensor, nn

from effort_router.routers.engine.model import RouterModel

MOST_PARTS = 4  # each part's output has to be kept and added up


class FeedForwardInParts(nn.Module):
    """A feed-forward block without biases, of whose neurons each core of a CPU takes a part.

    The cores share one matrix product of a few dozen tokens poorly, and do better with a product each.
    """

    def __init__(self, block: Any) -> None:
        super().__init__()
        self.gate_proj, self.up_proj, self.down_proj = block.gate_proj, block.up_proj, block.down_proj
        self.act_fn = block.act_fn

    def forward(self, states: Tensor) -> Tensor:
        """Takes and gives [1, tokens, width]."""
        parts = math.gcd(torch.get_num_threads(), self.gate_proj.out_features, MOST_PARTS)
        by_neuron = self.gate_proj.weight, self.up_proj.weight, self.down_proj.weight.T
        gate, up, down = (weight.unflatten(0, (parts, -1)) for weight in by_neuron)
        states = states.expand(parts, -1, -1)
        neurons = self.act_fn(states.bmm(gate.mT)).mul_(states.bmm(up.mT))
        return neurons.bmm(down).sum(0, keepdim=True)


def for_inference(model: RouterModel, device: torch.device, dtype: torch.dtype) -> RouterModel:
    # torch's RMSNorm is one GPU kernel where transformers' is eight.
    for name, module in list(model.named_modules()):
        if type(module).__name__.endswith("RMSNorm") and not isinstance(module, nn.RMSNorm):
            fused = nn.RMSNorm(len(module.weight), module.variance_epsilon)
            fused.weight = module.weight
            model.set_submodule(name, fused)
    if device.type == "cpu" and dtype == torch.float32:
        for layer in model.lm.model.layers:
            if layer.mlp.gate_proj.bias is None:
                layer.mlp = FeedForwardInParts(layer.mlp)
    # Parameters only: the rotary frequencies are a buffer that must stay in float32. They are copied because they may
    # be a trainer's too, or mapped from a file that a new checkpoint is copied over.
    for parameter in model.lm.parameters():
        parameter.data = parameter.data.to(device, dtype, copy=True)
    return model.to(device).eval().requires_grad_(False)
