"""The logs against the config's backbone: whether it can replay them, and what they say of its levels."""

import json
import shlex
from collections import Counter
from pathlib import Path

from effort_router.core.config.models import BackboneConfig
from effort_router.core.errors import UserError
from effort_router.core.records import Trajectory
from effort_router.core.wire.levels import EFFORTS, effort_of, find_level
from effort_router.core.wire.obstacles import unreplayable
from effort_router.envs.data.logs.logged import Logged
from effort_router.envs.data.logs.schemas import lacks_tools


def check_replayable(references: list[Trajectory], backbone: BackboneConfig, path: Path) -> None:
    if bare := sum(map(lacks_tools, references)):
        raise UserError(
            f"{bare:,} of the {len(references):,} conversations in {path} call tools but have no tool schemas. "
            "Replayed without them, no level could make those calls, and every such step would look too hard. "
            f"Give the schemas with env.tools=FILE. `effort-router import {shlex.quote(str(path))} --write-tools FILE` "
            "drafts them from the calls."
        )
    if reasons := Counter(filter(None, (_obstacle(each, backbone) for each in references))):
        [(reason, number)] = reasons.most_common(1)
        raise UserError(f"{number:,} of the {len(references):,} conversations in {path} {reason}")


def _obstacle(trajectory: Trajectory, backbone: BackboneConfig) -> str | None:
    # The last step that was sent everything stands for all the others that were.
    plain = [at for at in trajectory.steps if at not in trajectory.sent]
    for at in (*plain[-1:], *trajectory.sent):
        if reason := unreplayable(trajectory.history(at), trajectory.tools_at(at), trajectory.params_at(at), backbone):
            return reason
    return None


def routing_notes(lines: list[Logged]) -> list[str]:
    reasons = Counter(each.unroutable for each in lines if each.unroutable)
    return [
        f"{number:,} of {len(lines):,} logged requests {reason}. The proxy cannot route such requests, "
        "so what the router would save on them cannot be had as they are."
        for reason, number in reasons.most_common()
    ]


def current_level(lines: list[Logged], backbone: BackboneConfig) -> tuple[str | None, str | None]:
    """The level that most requests were sent at, and a note on those that set an effort which is no level."""
    asked = Counter(json.dumps(each.asked, sort_keys=True) for each in lines if each.asked and not each.steered)
    one_model = len({level.model or backbone.model for level in backbone.levels}) == 1
    at_level: Counter[str] = Counter()
    at_other: Counter[str] = Counter()
    for text, number in asked.items():
        request = json.loads(text)
        if one_model:  # the logs may know it by another name, such as a deployment's
            request.pop("model", None)
        sets_effort = bool(request.keys() - {"model"})
        index = find_level(request, backbone.levels, backbone.model)
        if index is not None:
            at_level[backbone.levels[index].name] += number
        elif sets_effort:
            effort = effort_of(request)
            at_other[effort if effort in EFFORTS else "another setting"] += number

    note = None
    if at_other:
        note = (
            f"{at_other.total():,} logged requests were sent at an effort that is none of backbone.levels "
            f"({', '.join(sorted(at_other))}). Add it as a level to compare the router with it."
        )
    most = max(at_level, key=at_level.__getitem__, default=None)
    return most if most and at_level[most] >= max(at_other.values(), default=0) else None, note
