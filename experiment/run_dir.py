"""The run directory: its files, and which stages are done for the present config."""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass

import yaml
from filelock import FileLock, Timeout

from effort_router.core.config import Config
from effort_router.core.config.evaluation import trains_router
from effort_router.core.errors import UserError
from effort_router.core.files import read_json, write_json, write_text
from effort_router.core.llm.call_cache import CallCache
from effort_router.core.progress import is_main_process
from effort_router.experiment.stamps import stages_before, stamps_of

FORMAT = 1
CALLS = "calls.sqlite"


@dataclass
class _State:
    format: int
    done: dict[str, str]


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
        self._state = self.path / "run.json"

    @contextmanager
    def claimed(self) -> Iterator[None]:
        """Holds the directory for this process, and refuses one that holds somebody else's files."""
        if not is_main_process():
            yield
            return
        self.path.mkdir(mode=0o700, parents=True, exist_ok=True)
        if not self._state.exists() and {x.name for x in self.path.iterdir()} - {".lock", "run.json.partial"}:
            raise UserError(f"{self.path} is not empty and is not a run directory; choose another run_dir")
        try:
            lock = FileLock(self.path / ".lock").acquire(timeout=0)
        except Timeout:
            raise UserError(f"another run is using {self.path}") from None
        with lock:
            write_json(self._state, self._read_state())
            self.path.chmod(0o700)
            if (self.path / CALLS).exists():
                with closing(CallCache(self.path / CALLS)) as cache:
                    cache.release_all()
            yield

    def stamp(self, stage: str) -> str:
        """A digest of all that `stage` depends on."""
        return self._stamps[stage]

    def is_done(self, stage: str) -> bool:
        return self._read_state().done.get(stage) == self._stamps[stage]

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
            self.outdate(stage)
            write_text(self.path / "config.yaml", yaml.safe_dump(self._config.model_dump(mode="json"), sort_keys=False))
        yield
        if is_main_process():
            write_json(self._state, _State(FORMAT, self._read_state().done | {stage: self._stamps[stage]}))

    def outdate(self, stage: str) -> None:
        """Marks `stage` and those after it as not done."""
        done = {name: stamp for name, stamp in self._read_state().done.items() if name in stages_before(stage)}
        write_json(self._state, _State(FORMAT, done))

    def _read_state(self) -> _State:
        if not self._state.exists():
            return _State(FORMAT, {})
        state = read_json(self._state, _State)
        if state.format != FORMAT:
            raise UserError(f"{self.path} has format {state.format}, from a newer effort-router; upgrade to open it")
        return state
