"""Saving a trainer's state every few minutes, so that a killed stage goes on where it was."""

import hashlib
import shutil
import time
from pathlib import Path
from typing import Any

import torch
from transformers import TrainerCallback

from effort_router.experiment.experiment import Experiment

COMPLETE = "complete"


def resume_folder(experiment: Experiment, stage: str, processes: int) -> Path:
    """A state is of use only to the same settings and steps, on as many processes. A larger budget adds steps."""
    with experiment.dir.steps.open("rb") as file:
        steps = hashlib.file_digest(file, "sha256").hexdigest()[:16]
    return experiment.dir.path / "resume" / stage / f"{experiment.dir.stamp(stage)}-{steps}-{processes}"


def forget(experiment: Experiment) -> None:
    shutil.rmtree(experiment.dir.path / "resume", ignore_errors=True)


def last_state(folder: Path) -> Path | None:
    """The latest state that every process finished writing."""
    complete = [mark.parent for mark in folder.glob(f"checkpoint-*/{COMPLETE}")]
    return max(complete, key=lambda each: int(each.name.rpartition("-")[2]), default=None)


class SaveEvery(TrainerCallback):
    def __init__(self, minutes: float, accelerator: Any) -> None:
        self._seconds, self._accelerator = 60 * minutes, accelerator
        self._last = time.monotonic()

    def on_step_end(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        # Processes save together, so they must agree that it is time.
        due = torch.tensor(float(time.monotonic() - self._last >= self._seconds), device=self._accelerator.device)
        control.should_save = bool(self._accelerator.reduce(due, "sum")) and state.global_step < state.max_steps

    def on_save(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        self._accelerator.wait_for_everyone()
        if self._accelerator.is_main_process:
            latest = Path(args.output_dir, f"checkpoint-{state.global_step}")
            (latest / COMPLETE).touch()
            for older in set(latest.parent.glob("checkpoint-*")) - {latest}:
                shutil.rmtree(older)
        self._accelerator.wait_for_everyone()
        self._last = time.monotonic()
