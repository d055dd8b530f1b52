"""The end of a training stage: recalibrate the scores on validation steps, and save."""

import copy

import numpy as np
from transformers import PreTrainedTokenizerBase

from effort_router.core.files import write_jsonl
from effort_router.core.progress import is_main_process
from effort_router.data_pipeline.labelled import LabelledEpisode, read_labelled
from effort_router.envs.experiment import Experiment
from effort_router.eval.calibration import recalibrate
from effort_router.routers.learned import LearnedRouter
from effort_router.routers.model import RouterModel
from effort_router.routers.routing import Routing
from effort_router.routers.weights import save_checkpoint


def finish_stage(
    experiment: Experiment,
    stage: str,
    model: RouterModel,
    tokenizer: PreTrainedTokenizerBase,
    routing: Routing,
    metrics: list[dict[str, float]],
) -> None:
    if not is_main_process():
        return
    device = model.device
    model.cpu()
    if routing.target == "utility":
        router = LearnedRouter.in_process(copy.deepcopy(model), tokenizer, routing, device)
        routing = _recalibrated(experiment, router, f"{stage.upper()}: calibration")
    save_checkpoint(experiment.dir.checkpoints[stage], model, tokenizer, routing)
    write_jsonl(experiment.dir.metrics[stage], metrics)


def _recalibrated(experiment: Experiment, router: LearnedRouter, title: str) -> Routing:
    labelled = read_labelled(experiment)

    async def logits_of(episode: LabelledEpisode) -> list[np.ndarray]:
        session = router.start()
        for step in episode.steps:
            await session.decide(episode.messages[: step.at], ())
        return [choice.logits for choice in session.choices]

    logits = np.concatenate(experiment.map(logits_of, labelled.episodes["validation"], title))
    mean_utility = labelled.utilities("train", "validation").mean(0)
    return recalibrate(router.routing, logits, labelled.utilities("validation"), mean_utility)
