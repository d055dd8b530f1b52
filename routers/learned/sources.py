"""Finding a base model or a checkpoint, in a folder or on the Hub, without loading any weights."""

from dataclasses import dataclass
from pathlib import Path

from effort_router.core.config.training import RouterConfig
from effort_router.core.errors import UserError
from effort_router.core.files import read_json
from effort_router.core.hub_ids import HOW_TO_INSIST, has_hub_shape, is_hub_id
from effort_router.routers.learned.routing import FILE, FORMAT, Routing

# Full causal attention with the usual scaling, which is what `attention.py` computes.
ARCHITECTURES = ("llama", "qwen2", "qwen3")


@dataclass(frozen=True)
class _Shape:
    model_type: str
    num_hidden_layers: int = 0
    use_sliding_window: bool = False


@dataclass(frozen=True)
class _Versioned:
    format: int


def check_base(config: RouterConfig) -> None:
    shape = read_json(_find(config.base, "config.json", "model for router.base"), _Shape)
    if shape.model_type not in ARCHITECTURES or shape.use_sliding_window:
        raise UserError(
            f"router.base {config.base} is a {shape.model_type} model; "
            f"supported are {', '.join(ARCHITECTURES)}, without sliding windows"
        )
    if isinstance(config.layers, int) and config.layers > shape.num_hidden_layers:
        raise UserError(f"router.layers is {config.layers}, but {config.base} has only {shape.num_hidden_layers}")


def find_checkpoint(source: str | Path) -> tuple[Path, Routing]:
    """The checkpoint's folder, downloaded if `source` is a Hub id, and its settings."""
    in_run = Path(source, "router").expanduser()
    file = _find(in_run if (in_run / FILE).exists() else source, FILE, "checkpoint")
    if (found := read_json(file, _Versioned).format) > FORMAT:
        raise UserError(f"{source} has format {found}, from a newer effort-router; upgrade to open it")
    routing = read_json(file, Routing)
    if Path(source).expanduser().exists():
        return file.parent, routing

    from huggingface_hub import snapshot_download

    return Path(snapshot_download(str(source), allow_patterns=["*.json", "*.safetensors", "*.txt", "*.jinja"])), routing


def _find(source: str | Path, name: str, what: str) -> Path:
    folder = Path(source).expanduser()
    if folder.exists():
        if not (folder / name).exists():
            raise UserError(f"{source} is not a {what}: it has no {name}")
        return folder / name
    if isinstance(source, Path) or not is_hub_id(source):
        insist = f". {HOW_TO_INSIST}" if isinstance(source, str) and has_hub_shape(source) else ""
        looked_in = "" if folder.is_absolute() else f" (from {Path.cwd()})"
        raise UserError(f"there is no {what} at {source}{looked_in}{insist}")

    from huggingface_hub import hf_hub_download

    try:
        return Path(hf_hub_download(source, name))
    except (OSError, ValueError) as error:
        reason = str(error).splitlines()[0]
        raise UserError(f"found no {what} called {source}, here or on the Hugging Face Hub ({reason})") from None
