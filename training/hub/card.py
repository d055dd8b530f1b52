"""A router's model card. It is written from settings and figures, and never from the run's data."""

import json
import re
import shlex
from dataclasses import dataclass
from typing import Protocol

import yaml

from effort_router.core.config.sources import Source
from effort_router.core.text import Table, markdown
from effort_router.routers.learned.routing import Routing

LOCAL_BASE = "a local model"
STAGES = {"warm": "The warm start", "sft": "SFT", "grpo": "SFT, then GRPO"}


class Findings(Protocol):
    """What a run's evaluation found, in Markdown that is fit to publish."""

    folds: bool
    checkpoint: str | None  # the one that it chose
    verdict: list[str]
    tables: list[str]


@dataclass(frozen=True)
class Facts:
    repo_id: str
    stage: str
    source: Source
    routing: Routing
    findings: Findings | None
    helpers: dict[str, str]  # the other models that made the training data, by role
    data: str | None
    base_licence: str | None
    licence: str | None


def stage_name(stage: str) -> str:
    """As the report's tables have it."""
    return "warm start" if stage == "warm" else stage.upper()


def model_card(facts: Facts) -> str:
    routing = facts.routing
    metadata = {
        "library_name": "transformers",
        "license": facts.licence,
        "base_model": None if routing.base == LOCAL_BASE else routing.base,
        "tags": ["effort-router", "llm-routing", *(["simulated"] if routing.simulated else [])],
        "inference": False,
    }
    simulated = "**Trained and measured against a simulated backbone. It says nothing about a real model.**"
    parts = [
        f"---\n{yaml.safe_dump({key: value for key, value in metadata.items() if value is not None})}---",
        f"# {facts.repo_id.partition('/')[2]}",
        "A router made with effort-router. It reads an LLM agent's conversation and chooses the level, such as the "
        "reasoning effort, for the next step. It is not a chat model.",
        *([simulated] if routing.simulated else []),
        "## About",
        markdown(_about(facts)),
        markdown(_levels(routing)),
        "## Results" + (" (simulated backbone)" if routing.simulated else ""),
        *_results(facts),
        "## Use",
        *_usage(facts),
        "## Limits",
        "The figures hold for the backbone, the prices and the kind of task above. Elsewhere the router may do worse "
        "than a fixed level, so first route a part of the traffic with `effort-router serve --share`. "
        "No training data is included, but weights can memorise some of what they were trained on.",
    ]
    return "\n\n".join(part.strip() for part in parts) + "\n"


def _backbones(routing: Routing) -> list[str]:
    return list(dict.fromkeys(spec.model for spec in routing.level_specs if spec.model))


def _about(facts: Facts) -> Table:
    routing, point = facts.routing, facts.routing.operating_point
    weight = routing.objective.cost_weight if point.cost_weight is None else point.cost_weight
    rows = [
        ["Base model", f"{routing.base} (licence: {facts.base_licence or 'not stated'})"],
        ["Licence", facts.licence or "not stated"],
        ["Stage", STAGES[facts.stage]],
        ["Backbone", ", ".join(_backbones(routing)) or "that of the recorded runs"],
        ["Data", facts.data or facts.source.credit],
        ["Labels", "model-labelled, by replaying each step" if facts.source.calls_models else "recorded outcomes"],
        *([role.capitalize(), model] for role, model in facts.helpers.items()),
        ["Operating point", f"always {point.level}" if point.level else f"cost weight λ = {weight:.6g}"],
    ]
    return Table("The router", ["", ""], rows)


def _levels(routing: Routing) -> Table:
    rows = [
        [spec.name, spec.model or "", json.dumps(spec.params, ensure_ascii=False) if spec.params else ""]
        for spec in routing.level_specs
    ]
    return Table("Levels, cheapest first", ["Level", "Model", "Request parameters"], rows)


def _results(facts: Facts) -> list[str]:
    findings = facts.findings
    if findings is None:
        return ["This checkpoint has not been evaluated, and its operating point has not been validated."]
    if findings.checkpoint == facts.stage:
        return findings.verdict + findings.tables
    other = stage_name(str(findings.checkpoint))
    return [
        f"The run chose its {other} checkpoint, not this one. Only the rows marked {stage_name(facts.stage)} below "
        "describe this checkpoint, and its operating point has not been validated.",
        *findings.tables,
    ]


def _usage(facts: Facts) -> list[str]:
    backbones = _backbones(facts.routing)
    model = backbones[-1] if backbones and re.fullmatch(r"[\w./:@-]+", backbones[-1]) else "MODEL"
    python = f"""```python
from effort_router.routers import load_router

router = load_router("{facts.repo_id}")
decision = router.route([{{"role": "user", "content": "Please cancel my last order."}}])
print(decision.level, decision.scores)
```"""
    serve = f"effort-router serve {facts.repo_id} --upstream http://127.0.0.1:8000/v1 --model {shlex.quote(model)}"
    unsaid = [spec.name for spec in facts.routing.level_specs if not (spec.model or spec.params)]
    advice = (
        "The recorded runs gave only the levels' names. Unless those are efforts, add `--level NAME=MODEL` for each."
    )
    return [
        "With effort-router installed; loading runs no code from this repository:",
        python,
        "Or in front of an OpenAI-compatible server, with the agent's base URL set to `http://127.0.0.1:8100/v1`:",
        f"```sh\n{serve} --port 8100\n```",
        *([advice] if unsaid else []),
    ]
