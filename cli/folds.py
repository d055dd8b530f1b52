"""Cross-validation by task: the whole pipeline once for each fold, and one report on all their test tasks."""

from collections.abc import Callable
from dataclasses import replace

from effort_router.core.progress import note
from effort_router.core.seeds import digest_of
from effort_router.core.splits import fold_tasks
from effort_router.eval.evaluate import report_folds
from effort_router.experiment.experiment import Experiment


def cross_validate(experiment: Experiment, folds: int, run: Callable[[Experiment], None]) -> None:
    """`run` is given each fold as an experiment of its own, so nothing is fitted or chosen on a fold's test tasks."""
    config, suite = experiment.config, experiment.suite
    folders = []
    for number, splits in enumerate(fold_tasks(suite.tasks, config.split, folds, config.seed), start=1):
        note(f"Fold {number} of {folds}")
        digest = digest_of([suite.digest, [[task.id for task in tasks] for tasks in splits.values()]])
        part = replace(suite, splits=splits, digest=digest)
        with experiment.within(f"fold-{number}", config.model_copy(update={"folds": None}), part) as fold:
            run(fold)
            folders.append(fold.dir.path)
    experiment.dir.outdate("eval")  # the pooled results take the place of a single split's
    report_folds(experiment, folders)
