"""Running one training stage under `accelerate launch`."""

import gc
import sys
from collections.abc import Callable

from effort_router.core.config.recipes import load_config
from effort_router.core.errors import UserError, exit_on_user_error
from effort_router.core.heap import skip_collection_at_exit
from effort_router.experiment.experiment import Experiment, open_experiment
from effort_router.training.requirements import check_requirements
from effort_router.training.trainer import process_state


def launch(stage: str, train: Callable[[Experiment], None]) -> None:
    gc.freeze()  # the libraries have loaded, and each of the trainer's collections would walk their objects
    skip_collection_at_exit()
    with exit_on_user_error():
        if len(sys.argv) < 2 or sys.argv[1].startswith("-"):
            raise UserError(f"usage: accelerate launch -m effort_router.training.{stage} CONFIG [key=value ...]")
        config = load_config(sys.argv[1], sys.argv[2:])
        if config.folds:
            raise UserError("folds goes with `effort-router run` or `eval`, in one process")
        check_requirements(config, stage)
        with open_experiment(config) as experiment, experiment.dir.running(stage):
            train(experiment.for_stage(stage))
        process_state().destroy_process_group()
