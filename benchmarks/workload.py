"""Random-weight models and long generated episodes, for timing and tests. Nothing is downloaded."""

import json
import random
from collections.abc import Iterable
from pathlib import Path

import torch
import transformers
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, trainers
from transformers import PreTrainedTokenizerFast, Qwen3Config, Qwen3ForCausalLM

from effort_router.core.config import Config
from effort_router.core.config.recipes import load_config
from effort_router.core.messages import tool_call
from effort_router.core.records import Trajectory
from effort_router.envs.builtin.shop import POLICY, TOOLS
from effort_router.envs.builtin.tasks import PRODUCTS, REQUESTS

QWEN3_1_7B = {
    "num_hidden_layers": 28,
    "hidden_size": 2048,
    "intermediate_size": 6144,
    "num_attention_heads": 16,
    "num_key_value_heads": 8,
    "head_dim": 128,
    "vocab_size": 151_936,
}
TINY = {
    "num_hidden_layers": 2,
    "hidden_size": 64,
    "intermediate_size": 128,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "head_dim": 32,
    "vocab_size": 1024,
}
RATIONALE_TOKENS = 100
# One token each, and four characters with the space, which is about what JSON and English average.
WORDS = [word for word in PRODUCTS if len(word) == 3] + ["the", "and", "for", "box", "bag", "day", "new", "old"]


def filler(rng: random.Random, tokens: int) -> str:
    return " ".join(rng.choices(WORDS, k=tokens))


def save_random_qwen3(folder: Path, shape: dict[str, int], texts: Iterable[str] = ()) -> None:
    """Qwen3's architecture with seeded random weights, and a tokenizer trained on the help desk and on `texts`."""
    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer, tokenizer.decoder = pre_tokenizers.ByteLevel(add_prefix_space=False), decoders.ByteLevel()
    corpus = [POLICY, json.dumps(TOOLS), " ".join(["", *PRODUCTS, *WORDS, *REQUESTS.values(), "\nassistant: \nuser:"])]
    alphabet = pre_tokenizers.ByteLevel.alphabet()
    tokenizer.train_from_iterator(
        [*corpus, *texts], trainers.BpeTrainer(initial_alphabet=alphabet, show_progress=False)
    )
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


def recipe_config(recipe: str, *settings: str) -> Config:
    """A full-size recipe on the simulated backbone."""
    simulated = ["backbone.model=simulated", "backbone.base_url=null", f"router.rationale_tokens={RATIONALE_TOKENS}"]
    return load_config(recipe, [*simulated, *settings])


def generated_episodes(count: int) -> list[Trajectory]:
    """Shaped like τ-bench's airline log: about 12 steps, half of them calls with long results."""
    rng, episodes = random.Random(0), []
    for number in range(count):
        messages = [{"role": "user", "content": filler(rng, 30)}]
        for step in range(rng.randint(6, 18)):
            if rng.random() < 0.5:
                call = tool_call(str(step), "look_up", {"about": filler(rng, 20)})
                result = {"role": "tool", "tool_call_id": str(step), "content": filler(rng, rng.randint(50, 500))}
                messages += [{"role": "assistant", "content": None, "tool_calls": [call]}, result]
            else:
                messages += [{"role": role, "content": filler(rng, n)} for role, n in (("assistant", 80), ("user", 30))]
        episodes.append(Trajectory(str(number), True, messages))
    return episodes
