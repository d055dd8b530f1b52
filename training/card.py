"""A router's model card. It is written from settings and figures, and never from the run's data."""

import json
import re
import shlex
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml

from effort_router.eval.export import escaped, markdown
from effort_router.eval.formats import Table
from effort_router.eval.results import Results
from effort_router.eval.summary import headline_tables, verdict
from effort_router.routers.routing import Routing

LOCAL_BASE = "a local model"
DATA = {
    "builtin": "effort-router's built-in help desk, which is generated (MIT licence)",
    "recorded": "a file of recorded runs, whose source and licence the publisher has not stated",
    "tau": "tasks in τ-bench's environment (github.com/sierra-research/tau-bench, MIT licence)",
}
OWN_DATA = "the publisher's own, whose source and licence are not stated"
STAGES = {"sft": "SFT", "grpo": "SFT, then GRPO"}

_ADDRESS = re.compile(r"\b\w+://\S+|\b\d{1,3}(\.\d{1,3}){3}(:\d+)?\S*|\blocalhost:\d+\S*")
# Up to the last separator. `owner/name` is no path, and neither is a word with one slash ahead, like `/no_think`.
_FOLDERS = re.compile(r"(?<![\w./-])(?:(?:~|\.\.?|[A-Za-z]:)[/\\]|/(?=\S.*/.))(?:.*[/\\](?=.))?")
_SECRET = re.compile(r"(.*[_-])?(key|token|secret|password|authorization)", re.IGNORECASE)


@dataclass(frozen=True)
class Facts:
    repo_id: str
    stage: str
    kind: str  # of environment
    routing: Routing
    results: Results | None
    helpers: dict[str, str]  # the other models that made the training data, by role
    data: str | None
    base_licence: str | None
    licence: str | None


def public(value: Any) -> Any:
    """A JSON value without this machine's folders, without addresses, and without strings named like keys."""
    if isinstance(value, dict):
        secret = [key for key, each in value.items() if isinstance(each, str) and _SECRET.fullmatch(key)]
        return {public(key): public(each) for key, each in value.items() if key not in secret}
    if isinstance(value, list):
        return list(map(public, value))
    if not isinstance(value, str):
        return value
    if re.fullmatch(r"\w[\w./-]{0,200}", value) and "/" in value and Path(value).exists():
        return Path(value).name
    return _FOLDERS.sub("", _ADDRESS.sub("[address]", value))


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
        ["Data", facts.data or DATA.get(facts.kind, OWN_DATA)],
        ["Labels", "recorded outcomes" if facts.kind == "recorded" else "model-labelled, by replaying each step"],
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
    results = facts.results
    if results is None:
        return ["This checkpoint has not been evaluated, and its operating point has not been validated."]
    tables = list(map(markdown, headline_tables(results)))
    if results.deployment.checkpoint == facts.stage:
        return [*map(escaped, verdict(results)), *tables]
    other = f"{results.deployment.checkpoint}".upper()
    return [
        f"The run chose its {other} checkpoint, not this one. Only the rows marked {facts.stage.upper()} below "
        "describe this checkpoint, and its operating point has not been validated.",
        *tables,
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
