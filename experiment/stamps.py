"""A stamp is a digest of all that a stage depends on. A stage whose stamp has changed is done again.

A stamp covers every setting that differs from its value in `stamp_origin.yaml`, whether the user or a default made it
differ. Those values never change, so a stored run stays current for as long as its settings do. A setting that is not
listed there is left out while it is null, false or empty, so that value must behave as runs did without the setting.
"""

import hashlib
import json
from functools import cache
from importlib import resources
from typing import Any

import yaml
from pydantic import BaseModel
from pydantic_core import to_jsonable_python

from effort_router.core.config import Config
from effort_router.core.wire.params import value_at

# The stages in order, each with the settings that it adds to those of the stages before it.
STAGES = {
    "collect": ["seed", "env", "split", "backbone", "collect", "user"],
    "label": ["label", "judge", "objective.cost_weight", "objective.step_weight"],
    "rationales": ["objective", "teacher"],
    "sft": ["router", "sft"],
    "grpo": ["grpo"],
    "eval": ["baseline", "eval", "routers", "sale", "eom", "writer"],
}

# How a server is reached, where a file lies and how a run is watched change no result.
_TRANSPORT = {"api_key_env", "timeout", "retries"}
_WATCHING = {"report_to", "checkpoint_minutes"}
_IGNORED: Any = {
    "env": {
        "path": True,
        "tools": True,
        "outcomes": True,
        "search": {"corpus"},
        "browser": {"python", "chromium", "timeout"},
    },
    "collect": {"path"},
    **dict.fromkeys(("backbone", "judge", "teacher", "user"), _TRANSPORT),
    "writer": {"server": _TRANSPORT},
    "sft": _WATCHING,
    "grpo": {*_WATCHING, "vllm"},
}


def stages_before(stage: str) -> list[str]:
    return list(STAGES)[: list(STAGES).index(stage)]


def stamps_of(config: Config, data_digest: str) -> dict[str, str]:
    settings = _changed(config, config.model_dump(mode="json", exclude=_IGNORED))
    if not config.router.rationale.is_written:
        settings["teacher"] = "unused"
    digest, stamps = hashlib.sha256(data_digest.encode()), {}
    for stage, keys in STAGES.items():
        if stage == "collect" and config.env.source.judged:
            keys = [*keys, "judge"]
        values = {key: value_at(settings, tuple(key.split("."))) for key in keys}
        digest.update(json.dumps({key: value for key, value in values.items() if value}, sort_keys=True).encode())
        stamps[stage] = digest.hexdigest()[:16]
    return stamps


@cache
def _origin() -> dict[str, dict[str, Any]]:
    return yaml.safe_load(resources.files(__package__).joinpath("stamp_origin.yaml").read_bytes())


def _changed(value: Any, dumped: Any) -> Any:
    """`dumped`, which is `value` as JSON, without the settings that have their original value."""
    if isinstance(value, BaseModel):
        # A backbone that differs in anything has its levels in the stamp, as stored stamps do.
        kept = (name for name in dumped if name == "levels" or not _is_original(value, name))
        return {name: _changed(getattr(value, name), dumped[name]) for name in kept}
    if isinstance(value, list):
        return [_changed(*pair) for pair in zip(value, dumped, strict=True)]
    if isinstance(value, dict):
        return dict(zip(dumped, map(_changed, value.values(), dumped.values()), strict=True))
    return dumped


def _is_original(section: BaseModel, name: str) -> bool:
    value, origin = getattr(section, name), _origin().get(type(section).__name__, {})
    if name in origin:
        return bool(to_jsonable_python(value) == origin[name])
    if isinstance(value, BaseModel):
        return all(_is_original(value, inner) for inner in type(value).model_fields)
    return not value and not type(section).model_fields[name].is_required()
