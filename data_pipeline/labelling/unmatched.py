"""Tools whose calls no level reproduces. Their steps look the same at every level, so the cheapest would get them."""

from collections import defaultdict
from collections.abc import Iterable

from effort_router.core.files import write_json
from effort_router.data_pipeline.labelling.matching import Matcher
from effort_router.data_pipeline.labelling.replay import Place
from effort_router.data_pipeline.labelling.rules import Grid, tally
from effort_router.experiment.experiment import Experiment

ENOUGH_STEPS = 5  # of one tool, none of them matched, for that to be more than hard luck
FILE = "unmatched_tools.json"


class ToolMatches:
    def __init__(self, matcher: Matcher) -> None:
        self._matcher = matcher
        self._matched: set[str] = set()
        self._judged: dict[str, set[tuple[str, int]]] = defaultdict(set)

    def _tools(self, place: Place) -> list[str]:
        return self._matcher.tools_called(place.trajectory.messages[place.at])

    def add(self, place: Place, grid: Grid) -> None:
        matches, judged = tally([sample for samples in grid for sample in samples])
        for tool in self._tools(place) if judged else []:
            self._judged[tool].add((place.trajectory.task_id, place.at))
            if matches:
                self._matched.add(tool)

    def worth_trying(self, places: Iterable[Place]) -> list[Place]:
        """One more step for each tool that has no match yet, and too few steps to tell."""
        chosen: dict[str, Place] = {}
        for place in places:
            for tool in set(self._tools(place)) - self._matched - set(chosen):
                judged = self._judged[tool]
                if len(judged) < ENOUGH_STEPS and (place.trajectory.task_id, place.at) not in judged:
                    chosen[tool] = place
        return list(chosen.values())

    def report(self, experiment: Experiment) -> tuple[str | None, bool]:
        """What to tell the user, and whether there were steps enough to be sure. Private names go to a file."""
        steps = {tool: len(judged) for tool, judged in self._judged.items() if judged and tool not in self._matched}
        path = experiment.dir.path / FILE
        path.unlink(missing_ok=True)
        if not steps:
            return None, False
        names = ", ".join(steps)
        if experiment.config.env.source.private:
            write_json(path, steps)
            names = f"{len(steps)} of the tools, named in {path}"
        return (
            f"no level ever matched a call of {names} ({sum(steps.values())} steps tried), so a router would learn to "
            "give those steps the cheapest level. If an argument can differ and still be right, as a time or a new id "
            "can, list the ones that count: label.tools.TOOL.key_arguments=[NAME]. `effort-router doctor` checks that "
            "the server returns tool calls at all.",
            max(steps.values()) >= ENOUGH_STEPS,
        )
