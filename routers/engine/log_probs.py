"""Chosen tokens' log-probabilities, with no second tensor the size of the logits.

Plain `cross_entropy` makes about six float32 copies of [tokens, vocabulary], which on a CPU is half of an SFT step.
"""

from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor


def token_log_probs(logits: Tensor, ids: Tensor, vocabulary: int, temperature: float) -> Tensor:
    """Among the first `vocabulary` tokens, in float32. The backward pass overwrites `logits` with their gradient."""
    return _TokenLogProbs.apply(logits, ids[:, None], vocabulary, temperature)[:, 0]


def _blocks(logits: Tensor, temperature: float, *others: Tensor) -> Iterator[tuple[Tensor, ...]]:
    """A few rows at a time: their log-probabilities, in one reused buffer, then their part of each tensor."""
    rows = 1024 if logits.is_cuda else 8  # a CPU's block stays in its cache
    scaled, buffer = torch.empty(2, min(rows, len(logits)), logits.shape[1], device=logits.device)
    for block, *rest in zip(*(each.split(rows) for each in (logits, *others)), strict=True):
        tempered = scaled[: len(block)].copy_(block).mul_(1 / temperature)
        yield torch.log_softmax(tempered, -1, out=buffer[: len(block)]), block, *rest


class _TokenLogProbs(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, logits: Tensor, ids: Tensor, vocabulary: int, temperature: float) -> Tensor:
        ctx.save_for_backward(logits, ids)
        ctx.vocabulary, ctx.temperature = vocabulary, temperature
        blocks = _blocks(logits[:, :vocabulary], temperature, ids)
        return torch.cat([log_probs.gather(1, chosen) for log_probs, _, chosen in blocks])

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None, None, None]:
        logits, ids = ctx.saved_tensors
        blocks = _blocks(logits[:, : ctx.vocabulary], ctx.temperature, ids, gradient / ctx.temperature)
        for log_probs, block, chosen, weight in blocks:
            block.copy_(log_probs.exp_().mul_(-weight).scatter_add_(1, chosen, weight))
        logits[:, ctx.vocabulary :] = 0
        return logits, None, None, None
