"""The router's network: a language model whose reserved tokens' logits score the levels."""

import copy

import torch
from torch import Tensor, nn
from transformers import PreTrainedModel

from effort_router.routers.engine.attention import Layout, PackedRows
from effort_router.routers.engine.log_probs import token_log_probs


class Readout(nn.Linear):
    """Computes in float32 whatever its weights are stored in: scores differ by less than bfloat16 can tell."""

    def forward(self, input: Tensor) -> Tensor:
        with torch.autocast(input.device.type, enabled=False):
            return nn.functional.linear(input.float(), self.weight.float())


class RouterModel(PreTrainedModel):
    """Keeps the reserved tokens' output rows apart, in float32, so that no decision needs the whole vocabulary.

    Saving puts them back, and the result is a plain transformers checkpoint.
    """

    supports_gradient_checkpointing = True

    def __init__(self, lm: PreTrainedModel, token_ids: list[int], zero_token_id: int, writes: bool) -> None:
        super().__init__(lm.config)
        self.generation_config = lm.generation_config
        self.lm = lm
        self.token_ids = token_ids
        self.zero_token_id = zero_token_id
        self.writes = writes
        self.readout = Readout(lm.config.hidden_size, len(token_ids), bias=False)
        self.readout.weight.data = lm.lm_head.weight.data[token_ids].float()

    def get_input_embeddings(self) -> nn.Module:
        return self.lm.get_input_embeddings()

    def twin(self) -> "RouterModel":
        """A copy that takes no memory: the language model's weights are shared until they are cast or moved."""
        shared = {id(each): nn.Parameter(each.data, each.requires_grad) for each in self.lm.parameters()}
        return copy.deepcopy(self, shared)

    def embedded(self, layout: Layout) -> tuple[Tensor, tuple[Tensor, Tensor]]:
        """The first layer's input and the positions' rotations, for a caller that runs the layers itself."""
        states = self.lm.model.embed_tokens(layout.ids[None])
        return states, self.lm.model.rotary_emb(states, layout.positions[None])

    def hidden(self, layout: Layout) -> Tensor:
        output = self.lm.model(layout.ids[None], position_ids=layout.positions[None], use_cache=False, layout=layout)
        return output.last_hidden_state[0]

    def level_logits(self, hidden: Tensor) -> Tensor:
        return self.readout(hidden)

    @torch.no_grad()
    def plain(self) -> PreTrainedModel:
        """The language model, with the read-out written into its output rows."""
        head = self.lm.lm_head.weight
        head[self.token_ids] = self.readout.weight.to(head)
        head[self.zero_token_id] = 0
        return self.lm

    @property
    def writable(self) -> int:
        """Reserved tokens come last in the vocabulary and are never written."""
        return min(*self.token_ids, self.zero_token_id)

    def text_logits(self, hidden: Tensor) -> Tensor:
        return self.lm.lm_head(hidden)[:, : self.writable].float()

    def forward(self, rows: PackedRows, text_temperature: float = 1.0) -> tuple[Tensor, Tensor]:
        """Each decision's level logits, and each rationale token's log-probability."""
        hidden = self.hidden(rows)
        logits = self.level_logits(hidden[rows.decisions])
        if not self.writes:
            return logits, logits.new_zeros(0)
        text = self.lm.lm_head(hidden[rows.text_at])
        return logits, token_log_probs(text, rows.text_ids, self.writable, text_temperature)
