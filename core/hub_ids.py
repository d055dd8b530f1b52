"""Telling an id on the Hugging Face Hub from a local path that is mistyped or given from the wrong folder.

Both can read `one/two`. A path may name a customer or a project, so whatever looks like one is not sent to the Hub.
"""

import difflib
import re
from pathlib import Path

_SHAPE = re.compile(r"(\w[\w.-]*)/(\w[\w.-]*)", re.ASCII)
_FILE = re.compile(
    r".*\.(jsonl?|ndjson|[ct]sv|parquet|xlsx?|ya?ml|txt|log|traj|eval|gz|bz2|xz|zst|zip|safetensors|gguf|bin|pt)", re.I
)
_USUAL_FOLDER = re.compile(
    r"(run|log|data|dataset|model|checkpoint|ckpt|weight|router|out|output|result|experiment|export|artifact|trace"
    r"|example|download|document|desktop|tmp|temp|work)s?([_.-]?\d+)?|trajectories",
    re.I,
)
_IN_A_RUN = re.compile(r"sft|grpo|fold-\d+")
HOW_TO_INSIST = "If you mean a repository on the Hub, fetch it with `hf download --local-dir` and name that folder."


def has_hub_shape(source: str) -> bool:
    return bool(_SHAPE.fullmatch(source))


def is_hub_id(source: str) -> bool:
    """Whether `source` is `owner/name`, with no sign that a local path was meant."""
    if not has_hub_shape(source):
        return False
    owner, name = source.split("/")
    if _FILE.fullmatch(name) or _IN_A_RUN.fullmatch(name) or _USUAL_FOLDER.fullmatch(owner):
        return False
    here = Path.cwd()
    if (here / owner).exists() or any((above / source).exists() for above in here.parents):
        return False
    if name == "router" and any(here.glob(f"*/{owner}/run.json")):  # `runs/` was left out
        return False
    folders_with_it = [found.parent.name for found in here.glob(f"*/{name}")]
    return not difflib.get_close_matches(owner, ["runs", *folders_with_it], cutoff=0.75)
