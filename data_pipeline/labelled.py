"""Phase 2's output read back: each trajectory with its steps."""

from dataclasses import dataclass

from effort_router.core.files import read_json
from effort_router.core.messages import Message
from effort_router.core.records import Objective, Split, Step, Trajectory
from effort_router.experiment.experiment import Experiment


@dataclass(frozen=True)
class LabelledEpisode:
    trajectory: Trajectory
    steps: list[Step]

    @property
    def messages(self) -> list[Message]:
        return self.trajectory.messages


@dataclass(frozen=True)
class Labelled:
    objective: Objective
    episodes: dict[Split, list[LabelledEpisode]]


def read_labelled(experiment: Experiment) -> Labelled:
    table = {task: LabelledEpisode(each, steps) for task, (each, steps) in experiment.labelled.items()}
    splits = read_json(experiment.dir.splits, dict[Split, list[str]])  # these name imported tasks too
    episodes = {name: [table[task] for task in tasks if task in table] for name, tasks in splits.items()}
    return Labelled(read_json(experiment.dir.objective, Objective), episodes)
