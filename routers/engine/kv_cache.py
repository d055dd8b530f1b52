"""Keys and values of recent sequences, found again by their tokens."""

import gc
import struct
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from transformers import PretrainedConfig

from effort_router.routers.engine.attention import Piece
from effort_router.routers.learned.encoder import Ids

EMPTY = -1


@dataclass(frozen=True)
class Room:
    """How much a cache may hold."""

    conversations: int = 64
    cpu_bytes: int = 2 * 2**30
    gpu_share: float = 0.5  # of the memory that is free


class KvCache:
    """One slot for each conversation, which starts from the longest prefix that any slot holds."""

    def __init__(
        self, config: PretrainedConfig, dtype: torch.dtype, device: torch.device, longest: int, room: Room
    ) -> None:
        layers, heads = config.num_hidden_layers, config.num_key_value_heads
        width = getattr(config, "head_dim", config.hidden_size // config.num_attention_heads)
        most_bytes = room.gpu_share * _free_bytes(device) if device.type == "cuda" else room.cpu_bytes
        slot_bytes = layers * 2 * longest * heads * width * dtype.itemsize
        self.slots = slots = max(1, min(room.conversations, int(most_bytes / slot_bytes)))
        # The spare place at the end takes the keys of padding tokens.
        self.tensor = torch.empty(layers, 2, slots * longest + 1, heads, width, dtype=dtype, device=device)
        self._longest = longest
        self._tokens = np.full((slots, longest + 1), EMPTY, dtype=np.int32)
        self._owners: list[object] = [None] * slots
        self._last_used = np.zeros(slots)
        self._clock = 0

    def clear(self) -> None:
        self._tokens[:] = EMPTY

    def holds(self, owner: object) -> bool:
        return owner in self._owners

    def unread(self, sequences: Sequence[tuple[object, Ids]], tokens: int, busy: Sequence[Piece] = ()) -> list[Piece]:
        """What is left to read of the first (owner, ids) pairs that fit `tokens`: at least one, if a slot is free.

        The `busy` pieces are being read. They keep their slots, and so do the owners who may get a turn.
        """
        sequences = sequences[: self.slots - len(busy)]
        held = [self._owners.index(owner) for owner, _ in sequences if self.holds(owner)]
        self._clock += 1
        self._last_used[held + [piece.start // self._longest for piece in busy]] = self._clock
        pieces: list[Piece] = []
        for owner, ids in sequences:
            array = np.frombuffer(struct.pack(f"{len(ids)}i", *ids), np.int32)  # three times as fast as np.array
            slot, past = self._place(owner, array)
            tokens -= len(ids) - past
            if tokens < 0 and pieces:
                break
            pieces.append(Piece(slot * self._longest, past, ids[past:]))
        return pieces

    def mark_read(self, pieces: Sequence[Piece]) -> None:
        for piece in pieces:
            self._tokens[piece.start // self._longest, piece.past : piece.positions.stop] = piece.ids

    def _place(self, owner: object, ids: np.ndarray) -> tuple[int, int]:
        """A slot that holds the longest cached prefix of `ids`, short of its last token, and that prefix's length."""
        same = self._tokens[:, : len(ids)] == ids
        same[:, -1] = False
        common = same.argmin(axis=1)
        past = int(common.max())
        slot = self._owners.index(owner) if self.holds(owner) else self._slot_for_newcomer(common, past)
        if common[slot] < past:
            to, source = slot * self._longest, int(common.argmax()) * self._longest
            self.tensor[:, :, to : to + past] = self.tensor[:, :, source : source + past]
        self._tokens[slot, :past] = ids[:past]
        self._tokens[slot, past:] = EMPTY
        self._owners[slot] = owner
        self._last_used[slot] = self._clock
        return slot, past

    def _slot_for_newcomer(self, common: np.ndarray, past: int) -> int:
        """One that holds its prefix and nothing else, which spares a copy, or else the least recently used.

        `route` is a newcomer at every step of a conversation.
        """
        is_continued = (common == past) & (self._tokens[:, past] == EMPTY) & (self._last_used < self._clock)
        return int(is_continued.argmax() if past and is_continued.any() else self._last_used.argmin())


def _free_bytes(device: torch.device) -> int:
    gc.collect()  # an earlier stage's trainer may still hold memory
    torch.cuda.empty_cache()
    return torch.cuda.mem_get_info(device)[0]
