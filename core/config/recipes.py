"""From a recipe's name or a YAML file, plus `key=value` overrides, to a checked config."""

import difflib
from collections.abc import Hashable, Sequence
from importlib import resources
from pathlib import Path
from typing import Any, get_args

import yaml
from pydantic import BaseModel, ValidationError

from effort_router.core.config import Config
from effort_router.core.config.run_names import default_run_dir
from effort_router.core.errors import UserError
from effort_router.core.files import TOO_DEEP, describe, read_text, too_deep
from effort_router.core.llm.prices import prices_of_run
from effort_router.core.wire.params import value_at


def shipped_recipes() -> dict[str, Path]:
    folder = Path(str(resources.files("effort_router.configs")))
    return {path.stem: path for path in sorted(folder.glob("*.yaml"))}


def load_config(source: str, overrides: Sequence[str] = ()) -> Config:
    recipes = shipped_recipes()
    path = recipes.get(source, Path(source))
    if not path.exists():
        raise UserError(f"{source} is neither a file nor a shipped recipe ({', '.join(recipes)})")
    settings = _parse_yaml(read_text(path), str(path))
    if not isinstance(settings, dict):
        raise UserError(f"{path} should hold `key: value` settings")
    for override in overrides:
        _apply(settings, override)
    if too_deep(settings):
        raise UserError(f"a setting cannot be used: {TOO_DEEP}")
    if settings.get("run_dir") is None:
        settings["run_dir"] = default_run_dir(path.stem, value_at(settings, ("env", "path")))
    try:
        with prices_of_run(Path(str(settings["run_dir"])).expanduser()):
            return Config.model_validate(settings)
    except ValidationError as error:
        unknown = [problem["loc"] for problem in error.errors() if problem["type"] == "extra_forbidden"]
        raise UserError(_unknown_key(unknown[0]) if unknown else describe(error)) from None


class _UniqueKeyLoader(yaml.SafeLoader):
    """PyYAML would let a repeated section silently replace the first."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Hashable, Any]:
        seen = set()
        for key, _ in node.value:
            if str(key.value) in seen:
                raise yaml.MarkedYAMLError(problem=f"{key.value} is set twice", problem_mark=key.start_mark)
            seen.add(str(key.value))
        return super().construct_mapping(node, deep)


def _parse_yaml(text: str, where: str) -> Any:
    try:
        return yaml.load(text, _UniqueKeyLoader)
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        raise UserError(f"{where}{line}: {error.problem}") from None
    except yaml.YAMLError as error:
        raise UserError(f"{where}: {str(error).splitlines()[0]}") from None
    except RecursionError:
        raise UserError(f"{where}: {TOO_DEEP}") from None


def _apply(settings: dict[str, Any], override: str) -> None:
    key, equals, text = override.partition("=")
    if not equals or not key or not text:
        raise UserError(f"expected key=value, got {override!r}")
    *parents, last = key.split(".")
    for parent in parents:
        if settings.get(parent) is None:
            settings[parent] = {}
        settings = settings[parent]
        if not isinstance(settings, dict):
            raise UserError(f"cannot set {key}: {parent} is not a section")
    # Scalars stay text for the schema to convert, so a level called `no` is not a boolean.
    # Request parameters have no schema.
    as_yaml = text == "null" or text[0] in "[{" or "params" in parents
    settings[last] = _parse_yaml(text, key) if as_yaml else text


def _unknown_key(location: tuple[int | str, ...]) -> str:
    section: Any = Config
    for name in location[:-1]:
        if isinstance(name, str):
            annotation = section.model_fields[name].annotation
            options = (annotation, *get_args(annotation))
            section = next(x for x in options if isinstance(x, type) and issubclass(x, BaseModel))
    known = list(section.model_fields)
    prefix = "".join(f"{name}." for name in location[:-1])
    close = difflib.get_close_matches(str(location[-1]).lower(), known, n=1)
    hint = f"did you mean {prefix}{close[0]}?" if close else f"the keys there are {', '.join(known)}"
    return f"unknown key {prefix}{location[-1]}; {hint}"
