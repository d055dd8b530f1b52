"""`effort-router publish`: a checkpoint and its model card to the Hugging Face Hub, and nothing else of the run."""

import json
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from huggingface_hub import CommitOperationAdd, CommitOperationDelete, HfApi
from huggingface_hub.errors import HTTPError, RepositoryNotFoundError
from pydantic_core import to_json

from effort_router.core.config import Config
from effort_router.core.config.recipes import load_config
from effort_router.core.errors import UserError
from effort_router.core.files import read_json
from effort_router.core.hub_ids import has_hub_shape, is_hub_id
from effort_router.core.progress import note, show
from effort_router.core.text import public, public_copy
from effort_router.experiment.run_dir import stages_done
from effort_router.routers.learned.routing import FILE, Routing
from effort_router.routers.learned.sources import find_checkpoint
from effort_router.training.hub.card import LOCAL_BASE, Facts, Findings, model_card, stage_name

CARD = "README.md"
SETTINGS = ("config.json", "generation_config.json", "tokenizer_config.json")
AS_THEY_ARE = re.compile(
    r"model(-\d+-of-\d+)?\.safetensors|model\.safetensors\.index\.json|chat_template\.jinja|merges\.txt"
    r"|(tokenizer|vocab|added_tokens|special_tokens_map)\.json"
)
# Where the base model's files lay, and code of its own that a loader might offer to run.
LEFT_OUT = re.compile(r".*name_or_path|.*_file|.*_dir|auto_map")


@dataclass(frozen=True)
class Options:
    stage: str | None = None
    public: bool = False
    data: str | None = None
    licence: str | None = None
    dry_run: bool = False


def publish(run_dir: Path, repo_id: str, options: Options, read_findings: Callable[[Path], Findings]) -> None:
    if not has_hub_shape(repo_id):
        raise UserError(f"{repo_id} is not a repository id such as your-name/my-router")
    stage, source, results = _choose(run_dir.expanduser(), options.stage, read_findings)
    config = load_config(str(run_dir.expanduser() / "config.yaml"), [])
    folder, routing = find_checkpoint(source)
    files = _checkpoint_files(folder)

    hub = HfApi()
    with _hub_errors():
        base, base_licence = _base_on_hub(hub, routing.base)
    routing = replace(public_copy(Routing, routing), base=base)
    if len(set(routing.levels)) < len(routing.levels):
        raise UserError("the levels are named after paths, which are not published; give them names of their own")
    facts = _facts(repo_id, stage, config, routing, results, base_licence, options)
    card = model_card(facts)
    files |= {FILE: to_json(routing, indent=2), CARD: card.encode()}

    if options.dry_run:
        show(card)
        note(f"Nothing was uploaded. The files are {', '.join(sorted(files))}.")
        return
    with _hub_errors():
        private = _upload(hub, repo_id, files, options.public, f"Publish the {stage_name(stage)} router")
    note(
        f"Published the {stage_name(stage)} router to {hub.endpoint}/{repo_id} ({'private' if private else 'public'})."
    )
    if private and options.public:
        note("The repository was private already, and stays so until you change that in its settings.")


def _choose(
    run_dir: Path, stage: str | None, read_findings: Callable[[Path], Findings]
) -> tuple[str, Path, Findings | None]:
    """The stage, its checkpoint, and the run's results if they are those of its present checkpoints."""
    if not (run_dir / "run.json").exists():
        raise UserError(f"{run_dir} is not a run directory")
    done = stages_done(run_dir)
    results = read_findings(run_dir) if "eval" in done else None
    if results and results.folds:
        raise UserError(f"{run_dir} is a cross-validation, which has no one router; run without folds")
    chosen = results.checkpoint if results else None
    if chosen and stage in (None, chosen):
        return chosen, run_dir / "router", results
    if stage is None:
        raise UserError(f"{run_dir} has no evaluated router; finish the run, or name a checkpoint with --stage")
    if stage not in done or not (run_dir / stage).exists():
        raise UserError(f"the {stage} stage is not done in {run_dir}")
    return stage, run_dir / stage, results if chosen else None


def _checkpoint_files(folder: Path) -> dict[str, Path | bytes]:
    files: dict[str, Path | bytes] = {x.name: x for x in folder.iterdir() if AS_THEY_ARE.fullmatch(x.name)}
    for name in SETTINGS:
        if (folder / name).exists():
            settings = read_json(folder / name, dict[str, Any])
            kept = {key: value for key, value in settings.items() if not LEFT_OUT.fullmatch(key)}
            files[name] = json.dumps(kept, indent=2).encode()
    if not ({"config.json", "tokenizer.json"} <= set(files) and any(name.endswith(".safetensors") for name in files)):
        raise UserError(f"{folder} lacks its weights, its config or its tokenizer")
    return files


def _base_on_hub(hub: HfApi, base: str) -> tuple[str, str | None]:
    """The base model's id and licence. A folder can look like an id, so the Hub is asked whether it knows it."""
    if not is_hub_id(base):
        return LOCAL_BASE, None
    try:
        card = hub.model_info(base).card_data
    except RepositoryNotFoundError:
        return LOCAL_BASE, None
    return base, card.license if card else None


def _facts(
    repo_id: str,
    stage: str,
    config: Config,
    routing: Routing,
    results: Findings | None,
    base_licence: str | None,
    options: Options,
) -> Facts:
    helpers = {"judge": config.judge, "teacher": config.teacher, "simulated user": config.user}
    return Facts(
        repo_id=repo_id,
        stage=stage,
        source=config.env.source,
        routing=routing,
        findings=results,
        helpers={role: public(endpoint.model) for role, endpoint in helpers.items() if endpoint},
        data=options.data,
        base_licence=base_licence,
        licence=options.licence or base_licence,
    )


def _upload(hub: HfApi, repo_id: str, files: dict[str, Path | bytes], may_be_public: bool, message: str) -> bool:
    """Replaces the repository's router in one commit. Returns whether the repository is private."""
    hub.create_repo(repo_id, private=not may_be_public, exist_ok=True)
    repo = hub.model_info(repo_id)
    present = {each.rfilename for each in repo.siblings or []}
    if not repo.private and not may_be_public:
        raise UserError(f"{repo_id} exists and is public; add --public to publish there")
    if FILE not in present and present - {".gitattributes", CARD}:
        raise UserError(f"{repo_id} holds something that is not a router; choose another id")
    stale = [CommitOperationDelete(name) for name in sorted(present - set(files)) if AS_THEY_ARE.fullmatch(name)]
    added = [CommitOperationAdd(name, content) for name, content in files.items()]
    hub.create_commit(repo_id, [*stale, *added], commit_message=message)
    return bool(repo.private)


@contextmanager
def _hub_errors() -> Iterator[None]:
    try:
        yield
    except (HTTPError, OSError, RuntimeError, ValueError) as error:
        status = getattr(getattr(error, "response", None), "status_code", None)
        advice = " Run `hf auth login`, or set HF_TOKEN to a token that may write." if status in (401, 403) else ""
        raise UserError(f"cannot publish to the Hub: {' '.join(str(error).split()):.400}{advice}") from None
