"""Mean pooling as an ordinary transformer layer, so that a router that pools is still a plain checkpoint.

A few frozen layers do not gather a whole question into its last token, and the mean over its tokens predicts better.
With queries and keys of zero, causal attention is that mean. The feed-forward block is zero and does nothing.
"""

import copy
from dataclasses import dataclass

import torch
from torch import Tensor
from transformers import PreTrainedModel

LOUDNESS = 5  # of the mean, against the last token's own state that it is added to


@dataclass(frozen=True)
class Pooling:
    """Values are narrower than the model, so they carry the means' leading principal components."""

    into: Tensor  # [values, width]
    back: Tensor  # [width, values]

    @staticmethod
    def fit(lm: PreTrainedModel, states: Tensor, means: Tensor) -> "Pooling":
        """From some decisions' own `states` and the `means` of their normalised tokens."""
        values = lm.model.layers[-1].self_attn.v_proj.out_features
        spread = means.std(0) + 1e-3 * means.square().mean().sqrt()
        spread = spread / spread.mean()
        standard = (means / spread).double()
        components = torch.zeros(values, means.shape[1])
        leading = torch.linalg.eigh(standard.T @ standard).eigenvectors.flip(1).T[:values]
        components[: len(leading)] = leading
        gain = LOUDNESS * states.norm() / means.norm()
        return Pooling(components / spread, (gain * components * spread).T)

    def __call__(self, states: Tensor, means: Tensor) -> Tensor:
        """What the layer would make of them."""
        return states + means @ self.into.T @ self.back.T

    @torch.no_grad()
    def append_to(self, lm: PreTrainedModel) -> None:
        config, layers = lm.config, lm.model.layers
        layer = copy.deepcopy(layers[-1], {id(config): config})
        for parameter in layer.parameters():
            parameter.zero_()
        layer.input_layernorm.weight.fill_(1)
        attention = layer.self_attn
        attention.layer_idx = len(layers)
        attention.v_proj.weight.copy_(self.into)
        # Several query heads share each value head. The first of them writes it back.
        heads = attention.o_proj.weight.view(len(self.back), -1, attention.num_key_value_groups, attention.head_dim)
        heads[:, :, 0] = self.back.reshape(heads[:, :, 0].shape)
        layers.append(layer)
        config.num_hidden_layers += 1
        if hasattr(config, "layer_types"):
            config.layer_types = [*config.layer_types, config.layer_types[-1]]
