"""Random-weight models and long generated episodes, for timing and tests. Nothing is downloaded."""

import json
import random
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
import transformers
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, trainers
from transformers import PreTrainedTokenizerFast, Qwen3Config, Qwen3ForCausalLM

from effort_router.core.episode import Environment, Outcome
from effort_router.core.messages import Message, Tool
from effort_router.envs.builtin.shop import POLICY, TOOLS
from effort_router.envs.builtin.tasks import PRODUCTS, REQUESTS
from effort_router.envs.suite import Suite

QWEN3_1_7B = {
    "num_hidden_layers": 28,
    "hidden_size": 2048,
    "intermediate_size": 6144,
    "num_attention_heads": 16,
    "num_key_value_heads": 8,
    "head_dim": 128,
    "vocab_size": 151_936,
}
# One token each, and four characters with the space, which is about what JSON and English average.
WORDS = [word for word in PRODUCTS if len(word) == 3] + ["the", "and", "for", "box", "bag", "day", "new", "old"]


def filler(rng: random.Random, tokens: int) -> str:
    return " ".join(rng.choices(WORDS, k=tokens))


def save_random_qwen3(folder: Path, shape: dict[str, int]) -> None:
    """Qwen3's architecture with seeded random weights, and a tokenizer of that size trained on the help desk."""
    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer, tokenizer.decoder = pre_tokenizers.ByteLevel(add_prefix_space=False), decoders.ByteLevel()
    corpus = [POLICY, json.dumps(TOOLS), " ".join(["", *PRODUCTS, *WORDS, *REQUESTS.values(), "\nassistant: \nuser:"])]
    alphabet = pre_tokenizers.ByteLevel.alphabet()
    tokenizer.train_from_iterator(corpus, trainers.BpeTrainer(initial_alphabet=alphabet, show_progress=False))
    spec = json.loads(tokenizer.to_str())
    vocabulary = spec["model"]["vocab"]
    vocabulary |= {f"unused{index}": index for index in range(len(vocabulary), shape["vocab_size"] - 32)}
    wrapped = PreTrainedTokenizerFast(tokenizer_object=Tokenizer.from_str(json.dumps(spec)), eos_token="<|end|>")
    wrapped.save_pretrained(folder)

    transformers.logging.disable_progress_bar()
    torch.manual_seed(0)
    config = Qwen3Config(**shape, tie_word_embeddings=True, eos_token_id=wrapped.eos_token_id)
    with torch.device("cuda" if torch.cuda.is_available() else "cpu"):
        Qwen3ForCausalLM(config).bfloat16().save_pretrained(folder)


class _Wordy(Environment):
    def __init__(self, environment: Environment, tokens: int) -> None:
        self._environment = environment
        self._tokens = tokens

    async def start(self) -> tuple[list[Message], list[Tool]]:
        return await self._environment.start()

    async def step(self, action: Message) -> Outcome:
        outcome = await self._environment.step(action)
        return replace(outcome, messages=[self._padded(x) if x["role"] == "tool" else x for x in outcome.messages])

    def _padded(self, message: Message) -> Message:
        result: dict[str, Any] = json.loads(message["content"])
        return {**message, "content": json.dumps({**result, "log": filler(random.Random(str(result)), self._tokens)})}


def with_long_results(suite: Suite, tokens: int) -> Suite:
    """The help desk with `tokens` more in every tool result."""
    return replace(suite, open=lambda task, context: _Wordy(suite.open(task, context), tokens))
