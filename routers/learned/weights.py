"""Loading a base model, and saving and loading checkpoints."""

from pathlib import Path
from typing import Any

import torch
import transformers
from safetensors import SafetensorError
from transformers import AutoConfig, AutoModelForCausalLM, AutoTokenizer, PreTrainedModel, PreTrainedTokenizerBase

from effort_router.core.config.training import RouterConfig
from effort_router.core.errors import UserError
from effort_router.core.files import replacing, write_json
from effort_router.routers.engine.attention import ATTENTION
from effort_router.routers.engine.model import RouterModel
from effort_router.routers.learned.routing import FILE, ZERO_TOKEN, Routing
from effort_router.routers.learned.sources import check_base
from effort_router.routers.learned.targets import TARGETS

AUTO_DEPTHS = (2, 4, 8)  # that `layers=auto` chooses among


def load_base(
    config: RouterConfig, levels: int, target: str = "utility"
) -> tuple[RouterModel, PreTrainedTokenizerBase]:
    """The base model's first layers, with a reserved token for each output."""
    check_base(config)
    lm, tokenizer = load_model(config.base, max(AUTO_DEPTHS) if config.layers == "auto" else config.layers)
    *token_ids, zero_token_id = _reserve(lm, tokenizer, [*TARGETS[target].tokens(levels), ZERO_TOKEN])
    model = RouterModel(lm, token_ids, zero_token_id, writes=config.rationale.is_written)
    model.readout.weight.data.zero_()
    return model, tokenizer


def add_outputs(model: RouterModel, tokenizer: PreTrainedTokenizerBase, tokens: list[str]) -> None:
    """They come after those that it has, and start at zero."""
    model.token_ids = [*model.token_ids, *_reserve(model.lm, tokenizer, tokens)]
    weight = model.readout.weight.data
    model.readout.weight.data = torch.cat([weight, weight.new_zeros(len(tokens), weight.shape[1])])
    model.readout.out_features = len(model.token_ids)


def _reserve(lm: PreTrainedModel, tokenizer: PreTrainedTokenizerBase, tokens: list[str]) -> list[int]:
    tokenizer.add_tokens(tokens, special_tokens=True)
    if len(tokenizer) > lm.config.vocab_size:
        lm.resize_token_embeddings(len(tokenizer), mean_resizing=False)
    return list(tokenizer.convert_tokens_to_ids(tokens))


def load_checkpoint(folder: Path, routing: Routing) -> tuple[RouterModel, PreTrainedTokenizerBase]:
    lm, tokenizer = load_model(str(folder))
    return RouterModel(lm, routing.token_ids, routing.zero_token_id, writes=routing.rationale.is_written), tokenizer


def save_checkpoint(folder: Path, model: RouterModel, tokenizer: PreTrainedTokenizerBase, routing: Routing) -> None:
    with replacing(folder) as partial:
        model.plain().save_pretrained(partial)
        tokenizer.save_pretrained(partial)
        write_json(partial / FILE, routing)


def body_parameters(model: RouterModel) -> int:
    body = model.lm.model
    return sum(x.numel() for x in body.parameters()) - body.embed_tokens.weight.numel()


def load_model(source: str, layers: int | None = None) -> tuple[PreTrainedModel, PreTrainedTokenizerBase]:
    # transformers would list every tensor of the layers that are left out on purpose.
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    try:
        config = AutoConfig.from_pretrained(source, trust_remote_code=False)
        if layers is not None:
            _shorten(config, layers)
        lm, loaded = AutoModelForCausalLM.from_pretrained(
            source, config=config, dtype=torch.float32, attn_implementation=ATTENTION, output_loading_info=True
        )
        tokenizer = AutoTokenizer.from_pretrained(source, trust_remote_code=False)
    except (OSError, ValueError, SafetensorError) as error:
        raise UserError(f"cannot load the model {source}: {str(error).splitlines()[0]}") from None
    if loaded["missing_keys"]:
        raise UserError(f"the weights of {source} are incomplete: {min(loaded['missing_keys'])} is missing")
    return lm, tokenizer


def keep_layers(model: RouterModel, layers: int) -> None:
    del model.lm.model.layers[layers:]
    _shorten(model.lm.config, layers)


def _shorten(config: Any, layers: int) -> None:
    config.num_hidden_layers = min(layers, config.num_hidden_layers)
    if hasattr(config, "layer_types"):
        config.layer_types = config.layer_types[:layers]
