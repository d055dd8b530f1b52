"""The run directory: its files, and which stages are done for the present config."""

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml
from filelock import FileLock, Timeout

from effort_router.core.config import Config
from effort_router.core.config.evaluation import trains_router
from effort_router.core.errors import UserError
from effort_router.core.files import parse, read_json, write_json, write_text
from effort_router.core.llm.prices import PRICES_FILE, prices_used
from effort_router.core.progress import is_main_process
from effort_router.experiment.accounts import accounted
from effort_router.experiment.earlier import keep_earlier
from effort_router.experiment.stamps import STAGES, stages_before, stamps_of

FORMAT = 1
STATE, CONFIG, LOCK = "run.json", "config.yaml", ".lock"


@dataclass
class _State:
    format: int
    done: dict[str, str]


def stages_done(run_dir: Path) -> dict[str, str]:
    """Each finished stage, with its stamp."""
    if not (run_dir / STATE).exists():
        return {}
    try:
        fields = read_json(run_dir / STATE, dict[str, Any])
        if not (isinstance(fields.get("format"), int) and fields["format"] > FORMAT):
            return parse(_State, fields, str(run_dir / STATE)).done
    except UserError as error:
        raise UserError(
            f"{error}. It is damaged: delete it and run again. The stages are then redone from the saved calls, "
            "and their present files are kept."
        ) from None
    raise UserError(f"{run_dir} has format {fields['format']}, from a newer effort-router; upgrade to open it")


class RunDir:
    def __init__(self, config: Config, data_digest: str) -> None:
        self._config = config
        self._stamps = stamps_of(config, data_digest)
        self.path = config.run_dir
        self.bought = self.path / "bought.json"
        self.recorded_runs = self.path / "recorded_runs.jsonl"
        self.splits = self.path / "splits.json"
        self.trajectories = self.path / "trajectories.jsonl"
        self.fixed_episodes = self.path / "fixed_episodes.jsonl"
        self.steps = self.path / "steps.jsonl"
        self.objective = self.path / "objective.json"
        self.rationales = self.path / "rationales.jsonl"
        self.test_episodes = self.path / "test_episodes.jsonl"
        self.results = self.path / "results.json"
        self.report = self.path / "report.html"
        self.router = self.path / "router"
        self.checkpoints = {
            stage: self.path / stage for stage in ("sft", "grpo") if stage == "sft" or config.grpo.epochs
        }
        self.metrics = {stage: self.path / f"{stage}_metrics.jsonl" for stage in self.checkpoints}

    @contextmanager
    def claimed(self, inside_another: bool = False) -> Iterator[None]:
        """Holds the directory for this process, and refuses one that holds somebody else's files."""
        if not is_main_process():
            yield
            return
        self.path.mkdir(mode=0o700, parents=True, exist_ok=True)
        names = {each.name for each in self.path.iterdir()}
        is_ours = STATE in names or {LOCK, CONFIG} <= names
        if not is_ours and names - {LOCK, PRICES_FILE, f"{PRICES_FILE}.partial", f"{STATE}.partial"}:
            raise UserError(f"{self.path} is not empty and is not a run directory; choose another run_dir")
        try:
            lock = FileLock(self.path / LOCK).acquire(timeout=0)
        except Timeout:
            raise UserError(f"another run is using {self.path}") from None
        with lock:
            self.path.chmod(0o700)
            done = stages_done(self.path)
            self._write_prices()
            self._write_state(done)
            if CONFIG not in names:
                self._write_config()
            with nullcontext() if inside_another else accounted(self.path, self._config.budget_usd):
                yield

    def stamp(self, stage: str) -> str:
        """A digest of all that `stage` depends on."""
        return self._stamps[stage]

    def is_done(self, stage: str) -> bool:
        return stages_done(self.path).get(stage) == self._stamps[stage]

    def needs(self, stage: str) -> list[str]:
        """Baselines and a checkpoint from elsewhere are evaluated with no training."""
        if stage == "eval" and not trains_router(self._config):
            return list(self._config.env.source.needs)
        return stages_before(stage)

    def check_ready_for(self, stage: str) -> None:
        for needed in self.needs(stage):
            if not self.is_done(needed):
                raise UserError(
                    f"{stage} needs the {needed} stage, which has not been run in {self.path} with these settings; "
                    f"run `effort-router {needed}` or `effort-router run` with them first"
                )

    @contextmanager
    def running(self, stage: str) -> Iterator[None]:
        """Marks `stage` and those after it as not done, and `stage` as done if the block completes."""
        self.check_ready_for(stage)
        if is_main_process():
            # A finished stage that is run again with the same settings is replaced on purpose.
            self.outdate(stage, on_purpose=self.is_done(stage))
            self._write_config()
        yield
        if is_main_process():
            self._write_prices()
            self._write_state(stages_done(self.path) | {stage: self._stamps[stage]})

    def outdate(self, stage: str, on_purpose: bool = False) -> None:
        """Marks `stage` and those after it as not done. What they made is kept in `earlier/` first."""
        standing = stages_before(stage)
        at_risk = [each for each in STAGES if each not in standing and not (on_purpose and each == stage)]
        keep_earlier(self.path, at_risk)
        self._write_state({name: stamp for name, stamp in stages_done(self.path).items() if name in standing})

    def _write_state(self, done: dict[str, str]) -> None:
        write_json(self.path / STATE, _State(FORMAT, done))

    def _write_config(self) -> None:
        write_text(self.path / CONFIG, yaml.safe_dump(self._config.model_dump(mode="json"), sort_keys=False))

    def _write_prices(self) -> None:
        write_json(self.path / PRICES_FILE, prices_used(self.path))
