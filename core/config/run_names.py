"""Where a run goes if the config does not say: `runs/RECIPE-FILE`, with a suffix if that is another input's."""

import filecmp
import hashlib
import os
from pathlib import Path

import yaml

from effort_router.core.files import unpacked_name
from effort_router.core.hub_ids import is_hub_id
from effort_router.core.wire.params import value_at


def default_run_dir(recipe: str, env_path: object) -> Path:
    if not env_path:
        return Path("runs", recipe)
    source = Path(str(env_path)).expanduser()
    plain = Path("runs", f"{recipe}-{unpacked_name(source).stem}")
    suffix = hashlib.sha256(os.fsencode(os.path.relpath(source.resolve()))).hexdigest()[:6]
    own = plain.with_name(f"{plain.name}-{suffix}")
    earlier = _input_of(plain)
    return own if own.exists() or (earlier and not _is_same_input(earlier, source)) else plain


def _input_of(run_dir: Path) -> Path | None:
    try:
        path = value_at(yaml.safe_load((run_dir / "config.yaml").read_bytes()), ("env", "path"))
    except (OSError, yaml.YAMLError):
        return None
    return Path(str(path)) if path else None


def _is_same_input(earlier: Path, source: Path) -> bool:
    """The same file, a copy of it, or the file after it has been moved."""
    if earlier.resolve() == source.resolve():
        return True
    if not earlier.exists():
        return source.exists() and earlier.name == source.name and not is_hub_id(str(earlier))
    return earlier.is_file() and source.is_file() and filecmp.cmp(earlier, source, shallow=False)
