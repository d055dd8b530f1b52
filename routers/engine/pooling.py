"""Mean pooling as an ordinary transformer layer, so that a router that pools is still a plain checkpoint.

A few frozen layers do not gather a whole question into its last token, and the mean over its tokens predicts better.
With queries and keys of zero, causal attention is that mean. The feed-forward block is zero and does nothing.
"""

import copy

import torch
from torch import Tensor
from transformers import PreTrainedModel

LOUDNESS = 2.5  # of the mean, against the last token's own state that it is added to


def add_pooling_layer(lm: PreTrainedModel) -> None:
    """Appends the layer. It changes nothing until `fit_pooling` has set it."""
    config, layers = lm.config, lm.model.layers
    layer = copy.deepcopy(layers[-1], {id(config): config})
    for parameter in layer.parameters():
        parameter.data.zero_()
    layer.input_layernorm.weight.data.fill_(1)
    layer.self_attn.layer_idx = len(layers)
    layers.append(layer)
    config.num_hidden_layers += 1
    if hasattr(config, "layer_types"):
        config.layer_types = [*config.layer_types, config.layer_types[-1]]


@torch.no_grad()
def fit_pooling(lm: PreTrainedModel, states: Tensor, means: Tensor) -> Tensor:
    """Sets the layer from some decisions' own `states` and normalised `means`, and gives their final hidden states.

    Values are narrower than the model, so they carry the means' leading principal components.
    """
    attention = lm.model.layers[-1].self_attn
    spread = means.std(0) + 1e-3 * means.square().mean().sqrt()
    spread = spread / spread.mean()
    standard = (means / spread).double()
    components = torch.linalg.eigh(standard.T @ standard).eigenvectors.flip(1)[:, : attention.v_proj.out_features].T
    gain = LOUDNESS * states.norm() / means.norm()
    values = attention.v_proj.weight
    values[: len(components)] = (components / spread).to(values)
    back = torch.zeros_like(values).T
    back[:, : len(components)] = (gain * components * spread).T.to(values)
    # Several query heads share each value head. The first of them writes it back.
    heads = attention.o_proj.weight.view(len(back), -1, attention.num_key_value_groups, attention.head_dim)
    heads[:, :, 0] = back.reshape(heads[:, :, 0].shape)
    return lm.model.norm(states.to(values) + means.to(values) @ values.T @ back.T)
