"""The end of a training stage: recalibrate the scores on validation steps, and save."""

import copy

import numpy as np
from transformers import PreTrainedTokenizerBase

from effort_router.core.files import write_jsonl
from effort_router.core.progress import is_main_process
from effort_router.data_pipeline.labelled import LabelledEpisode, read_labelled
from effort_router.experiment.experiment import Experiment
from effort_router.routers.engine.model import RouterModel
from effort_router.routers.learned.calibration import recalibrate, with_cost_range
from effort_router.routers.learned.router import LearnedRouter
from effort_router.routers.learned.routing import Routing
from effort_router.routers.learned.weights import save_checkpoint
from effort_router.training.resume import forget
from effort_router.training.trainer import process_state


def finish_stage(
    experiment: Experiment,
    stage: str,
    model: RouterModel,
    tokenizer: PreTrainedTokenizerBase,
    routing: Routing,
    metrics: list[dict[str, float]],
    fits_labels: bool = True,
) -> None:
    """Without `fits_labels` the scores stay as trained, and only the range of cost weights is found again."""
    if not is_main_process():
        return
    refits = fits_labels and routing.predicts.is_priced
    if refits or experiment.config.router.cost_range:
        router = LearnedRouter.in_process(copy.deepcopy(model), tokenizer, routing, process_state().device)
        routing = _recalibrated(experiment, router, refits, f"{stage.upper()}: calibration")
    save_checkpoint(experiment.dir.checkpoints[stage], model, tokenizer, routing)
    write_jsonl(experiment.dir.metrics[stage], metrics)
    forget(experiment)


def _recalibrated(experiment: Experiment, router: LearnedRouter, refits: bool, title: str) -> Routing:
    routing, episodes = router.routing, read_labelled(experiment).episodes
    # Where no validation task has a reference trajectory, training steps are all there is.
    held_out = episodes["validation"] or episodes["train"]

    async def logits_of(episode: LabelledEpisode) -> list[np.ndarray]:
        session, logits = router.start(), []
        for step in episode.steps:
            await session.decide(episode.trajectory.history(step.at), ())
            logits.append(session.choices[-1].logits)
        return logits

    def targets(episodes: list[LabelledEpisode]) -> np.ndarray:
        return np.array([routing.predicts.wanted(step, routing.objective) for each in episodes for step in each.steps])

    logits = np.concatenate(experiment.map(logits_of, held_out, title))
    if refits:
        routing = recalibrate(routing, logits, targets(held_out), targets(episodes["train"] + episodes["validation"]))
    if experiment.config.router.cost_range:
        routing = with_cost_range(routing, logits)
    return routing
