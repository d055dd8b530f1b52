"""Rollouts on a vLLM server. TRL sends it the weights before each step, and the remote reader asks it for logits."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor
from transformers import PreTrainedTokenizerBase
from trl.generation.vllm_generation import VLLMGeneration

from effort_router.core.config.training import VllmConfig
from effort_router.core.errors import UserError
from effort_router.routers.engine.model import RouterModel
from effort_router.routers.engine.remote import RemoteReader
from effort_router.routers.learned.routing import Routing


@contextmanager
def _explained() -> Iterator[None]:
    try:
        yield
    except Exception as error:  # TRL's client raises nothing narrower
        raise UserError(f"grpo.vllm: {error}") from None


class VllmReader(RemoteReader):
    """Takes over `model`, in which it lays the weights out as the plain checkpoint that the server has loaded."""

    def __init__(
        self,
        config: VllmConfig,
        model: RouterModel,
        tokenizer: PreTrainedTokenizerBase,
        routing: Routing,
        accelerator: Any,
    ) -> None:
        url = config.url.rstrip("/")
        super().__init__(
            f"{url}/v1",
            routing.token_ids,
            model.config.vocab_size,
            zero=routing.zero_token_id,
            write_ahead=routing.rationale_tokens,
        )
        self._model = model.to(accelerator.device).requires_grad_(False)
        self._accelerator = accelerator
        with _explained():
            self._server = VLLMGeneration(
                model.lm,
                accelerator,
                tokenizer,
                mode="server",
                server_base_url=url,
                server_timeout=config.timeout,
                group_port=config.group_port,
            )

    @torch.no_grad()
    def load_weights(self, state: dict[str, Tensor]) -> None:
        self._model.load_state_dict(state)
        self._model.plain()
        # The server must be idle while its weights change, and have the new ones before anybody plays.
        self._accelerator.wait_for_everyone()
        with _explained():
            self._server.sync_weights()
        self._accelerator.wait_for_everyone()
