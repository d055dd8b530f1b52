"""All that training uses of TRL's and transformers' private parts. Check this file when their versions change."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor


def on_one_gpu(arguments: Any) -> Any:
    """Seeing several GPUs in one process, transformers would pick nn.DataParallel, which TRL refuses."""
    arguments._n_gpu = min(arguments.n_gpu, 1)
    return arguments


class TrainerHooks:
    _metrics: Any

    def record(self, name: str, value: float) -> None:
        """TRL logs the mean of a step's values."""
        self._metrics["train"][name].append(value)

    def _prepare_inputs(self, inputs: Any) -> Any:
        """TRL would generate completions here, or move tensors that ours are not yet."""
        return inputs

    def _issue_warnings_after_load(self, _: Any) -> None:
        """Frozen weights are not saved, so it is right that they are missing."""


class GrpoHooks:
    accelerator: Any
    _compute_loss: Callable[..., Tensor]

    def objective(
        self, model: Any, reference: Any, log_probabilities: Callable[[Any], Tensor], advantages: Tensor
    ) -> Tensor:
        """TRL's loss on sampled actions, which it is handed as one completion with an advantage for each token."""
        self._log_probabilities = log_probabilities
        ones = torch.ones_like(advantages)[None]
        batch = dict.fromkeys(("prompt_ids", "prompt_mask", "completion_ids", "completion_mask"), ones)
        batch["advantages"] = advantages[None]
        batch["num_items_in_batch"] = ones.new_tensor(self.accelerator.num_processes)
        if reference:
            with torch.no_grad():
                batch["ref_per_token_logps"] = log_probabilities(reference)[None]
        return self._compute_loss(model, batch)

    def _get_per_token_logps_and_entropies(self, model: Any, *_: Any, **__: Any) -> tuple[Tensor, Tensor, None]:
        logps = self._log_probabilities(model)
        return logps[None], -logps.detach()[None], None  # a sample's surprise estimates the entropy
