"""Keys and values of recent sequences, found again by their tokens."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import numpy as np
import torch
from transformers import PretrainedConfig

from effort_router.routers.attention import Piece
from effort_router.routers.view import Ids

CPU_BYTES = 2 * 2**30
GPU_SHARE = 0.5  # of the memory that is free
EMPTY = -1


class KvCache:
    """One slot per sequence. A sequence that continues a slot extends it; one that parts from it takes a copy."""

    def __init__(
        self, config: PretrainedConfig, dtype: torch.dtype, device: torch.device, longest: int, conversations: int
    ) -> None:
        layers, heads = config.num_hidden_layers, config.num_key_value_heads
        width = getattr(config, "head_dim", config.hidden_size // config.num_attention_heads)
        room = GPU_SHARE * torch.cuda.mem_get_info(device)[0] if device.type == "cuda" else CPU_BYTES
        slots = max(1, min(conversations, int(room / (layers * 2 * longest * heads * width * dtype.itemsize))))
        # The spare place at the end takes the keys of padding tokens.
        self.tensor = torch.empty(layers, 2, slots * longest + 1, heads, width, dtype=dtype, device=device)
        self._longest = longest
        self._tokens = np.full((slots, longest + 1), EMPTY, dtype=np.int32)
        self._lengths = np.zeros(slots, dtype=int)
        self._last_used = np.zeros(slots)
        self._clock = 0

    def clear(self) -> None:
        self._tokens[:] = EMPTY
        self._lengths[:] = 0

    @contextmanager
    def extending(self, sequences: Sequence[Ids], tokens: int) -> Iterator[list[Piece]]:
        """What is left to read of the first sequences, up to about `tokens`. The block must fill those places."""
        self._clock += 1
        placed: list[tuple[int, np.ndarray, int]] = []
        for ids in sequences[: len(self._lengths)]:
            array = np.array(ids, dtype=np.int32)
            slot, past = self._place(array)
            placed.append((slot, array, past))
            if (tokens := tokens - (len(ids) - past)) <= 0:
                break
        yield [
            Piece(slot * self._longest, past, ids[past:])
            for (slot, _, past), ids in zip(placed, sequences, strict=False)
        ]
        for slot, array, _ in placed:
            self._tokens[slot, : len(array)] = array
            self._lengths[slot] = len(array)

    def _place(self, ids: np.ndarray) -> tuple[int, int]:
        """A slot that holds the longest cached prefix of `ids`, short of its last token, and that prefix's length."""
        same = self._tokens[:, : len(ids)] == ids
        same[:, -1] = False
        common = same.argmin(axis=1)
        past = int(common.max())
        free = self._last_used < self._clock
        continued = np.flatnonzero(free & (common == past) & (self._lengths == past))
        slot = int(continued[0] if len(continued) else self._last_used.argmin())
        if common[slot] < past:
            to, source = slot * self._longest, int(common.argmax()) * self._longest
            self.tensor[:, :, to : to + past] = self.tensor[:, :, source : source + past]
        self._tokens[slot, :past] = ids[:past]
        self._tokens[slot, past:] = EMPTY
        self._lengths[slot] = past
        self._last_used[slot] = self._clock
        return slot, past
