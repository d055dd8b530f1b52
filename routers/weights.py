"""Loading a base model, and saving and loading checkpoints."""

from pathlib import Path

import torch
import transformers
from safetensors import SafetensorError
from transformers import AutoConfig, AutoModelForCausalLM, AutoTokenizer, PreTrainedModel, PreTrainedTokenizerBase

from effort_router.core.config.training import RouterConfig
from effort_router.core.errors import UserError
from effort_router.core.files import replacing, write_json
from effort_router.routers.attention import ATTENTION
from effort_router.routers.model import RouterModel
from effort_router.routers.routing import FILE, Routing
from effort_router.routers.sources import check_base


def load_base(config: RouterConfig, levels: int) -> tuple[RouterModel, PreTrainedTokenizerBase]:
    """The base model's first layers, with a reserved token for each level."""
    check_base(config)
    lm, tokenizer = _load(config.base, config.layers)
    reserved = [f"<|effort_{index}|>" for index in range(levels)]
    tokenizer.add_tokens(reserved, special_tokens=True)
    if len(tokenizer) > lm.config.vocab_size:
        lm.resize_token_embeddings(len(tokenizer), mean_resizing=False)
    model = RouterModel(lm, tokenizer.convert_tokens_to_ids(reserved), writes=config.rationale != "none")
    model.readout.weight.data.zero_()
    return model, tokenizer


def load_checkpoint(folder: Path, routing: Routing) -> tuple[RouterModel, PreTrainedTokenizerBase]:
    lm, tokenizer = _load(str(folder), None)
    return RouterModel(lm, routing.token_ids, writes=routing.rationale != "none"), tokenizer


def save_checkpoint(folder: Path, model: RouterModel, tokenizer: PreTrainedTokenizerBase, routing: Routing) -> None:
    head = model.lm.lm_head.weight.data
    head[model.token_ids] = model.readout.weight.data.to(head)
    with replacing(folder) as partial:
        model.lm.save_pretrained(partial)
        tokenizer.save_pretrained(partial)
        write_json(partial / FILE, routing)


def body_parameters(model: RouterModel) -> int:
    body = model.lm.model
    return sum(x.numel() for x in body.parameters()) - body.embed_tokens.weight.numel()


def _load(source: str, layers: int | None) -> tuple[PreTrainedModel, PreTrainedTokenizerBase]:
    # transformers would list every tensor of the layers that are left out on purpose.
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    try:
        config = AutoConfig.from_pretrained(source, trust_remote_code=False)
        if layers is not None:
            config.num_hidden_layers = layers
            if hasattr(config, "layer_types"):
                config.layer_types = config.layer_types[:layers]
        lm, loaded = AutoModelForCausalLM.from_pretrained(
            source, config=config, dtype=torch.float32, attn_implementation=ATTENTION, output_loading_info=True
        )
        tokenizer = AutoTokenizer.from_pretrained(source, trust_remote_code=False)
    except (OSError, ValueError, SafetensorError) as error:
        raise UserError(f"cannot load the model {source}: {str(error).splitlines()[0]}") from None
    if loaded["missing_keys"]:
        raise UserError(f"the weights of {source} are incomplete: {min(loaded['missing_keys'])} is missing")
    return lm, tokenizer
