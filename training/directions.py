"""The few directions of the hidden state along which GRPO may move the read-out, where the layers stay frozen.

An episode's reward says little about each of its steps. A few hundred episodes cannot tell millions of weights what to
do, but they can tell which kinds of step matter, and those kinds lie along the state's leading directions.
"""

import torch
from torch import Tensor
from transformers import PreTrainedTokenizerBase

from effort_router.data_pipeline.labelled import read_labelled
from effort_router.data_pipeline.sft_rows import sft_examples
from effort_router.experiment.experiment import Experiment
from effort_router.routers.engine.model import RouterModel
from effort_router.routers.learned.encoder import Encoder
from effort_router.routers.learned.routing import Routing
from effort_router.training.features import frozen_states
from effort_router.training.trainer import in_bfloat16, process_state

EPISODES = 100  # that the directions are found on


@torch.no_grad()
def leading_directions(
    experiment: Experiment, model: RouterModel, tokenizer: PreTrainedTokenizerBase, routing: Routing, count: int
) -> Tensor:
    """[directions, width], scaled so that training steps reach equally far along each. One rate then suits them all."""
    config, episodes = experiment.config.grpo, read_labelled(experiment).episodes["train"][:EPISODES]
    rows = [each.row for each in sft_examples(episodes, [], routing, Encoder(tokenizer, routing.shared_text))]
    model.to(process_state().device)
    depth = [model.config.num_hidden_layers]
    states = frozen_states(
        model, rows, depth, False, config.micro_batch_tokens, in_bfloat16(config), "GRPO: directions"
    )
    hidden = model.cpu().lm.model.norm(states[:, 0, 0]).double()
    _, spreads, directions = torch.linalg.svd(hidden / len(hidden) ** 0.5, full_matrices=False)
    usable = min(count, int((spreads > 1e-4 * spreads[0]).sum()))
    return (directions / spreads[:, None])[:usable].float()
