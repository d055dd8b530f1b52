"""The end of a training stage: recalibrate the scores on validation steps, and save."""

from dataclasses import replace

import numpy as np
from transformers import PreTrainedTokenizerBase

from effort_router.core.files import write_jsonl
from effort_router.core.progress import is_main_process
from effort_router.data_pipeline.labelled import LabelledEpisode, read_labelled
from effort_router.experiment.experiment import Experiment
from effort_router.routers.engine.model import RouterModel
from effort_router.routers.learned.calibration import recalibrate, with_cost_range
from effort_router.routers.learned.drafts import surprises_of, wanted_after_draft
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
        router = LearnedRouter.in_process(model.twin(), tokenizer, routing, process_state().device)
        routing = _recalibrated(experiment, router, refits, f"{stage.upper()}: calibration")
    save_checkpoint(experiment.dir.checkpoints[stage], model, tokenizer, routing)
    write_jsonl(experiment.dir.metrics[stage], metrics)
    forget(experiment)


def _recalibrated(experiment: Experiment, router: LearnedRouter, refits: bool, title: str) -> Routing:
    routing, episodes = router.routing, read_labelled(experiment).episodes
    # Where no validation task has a reference trajectory, training steps are all there is.
    held_out = episodes["validation"] or episodes["train"]

    async def logits_of(episode: LabelledEpisode) -> list[tuple[np.ndarray, np.ndarray | None]]:
        """At each step, before its draft and after it."""
        session, logits = router.start(), []
        for step in episode.steps:
            await session.decide(episode.trajectory.history(step.at), ())
            before, after = session.choices[-1].logits, None
            if routing.drafting and step.draft:
                await session.judge(step.draft)
                after = session.choices[-1].logits
            logits.append((before, after))
        return logits

    read = [pair for pairs in experiment.map(logits_of, held_out, title) for pair in pairs]
    steps = [step for episode in held_out for step in episode.steps]
    labelled = [step for episode in episodes["train"] + episodes["validation"] for step in episode.steps]

    def refitted(routing: Routing, logits: np.ndarray, judging: bool) -> Routing:
        wanted = wanted_after_draft if judging else routing.predicts.wanted
        targets, known = (
            np.array([wanted(step, routing.objective) for step in some if step.draft or not judging])
            for some in (steps, labelled)
        )
        return recalibrate(routing, logits, targets, known, judging) if refits else routing

    logits, judged = np.array([before for before, _ in read]), None
    routing = refitted(routing, logits, judging=False)
    if (drafting := routing.drafting) and (pairs := [pair for pair in read if pair[1] is not None]):
        drafted, judged = np.array(pairs).swapaxes(0, 1)
        routing = refitted(routing, judged, judging=True)
        after = routing.outputs(judged)[:, -2 * len(routing.levels) :]
        routing = replace(routing, drafting=replace(drafting, surprises=surprises_of(routing.outputs(drafted), after)))
    return with_cost_range(routing, logits, judged) if experiment.config.router.cost_range else routing
