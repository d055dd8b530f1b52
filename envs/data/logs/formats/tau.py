"""The results of τ-bench and τ²-bench. Their `info` stays behind, since it holds answers, and can hold API keys."""

from collections.abc import Iterator
from pathlib import Path

from effort_router.envs.data.logs.chat import decoded
from effort_router.envs.data.logs.logged import Format, Logged, Record, id_in, success_in


def _tau(record: Record, path: Path) -> Iterator[Logged]:
    yield Logged(TAU.title, decoded(record["traj"]), record.get("tools"), id_in(record), success_in(record)).cleaned()


def _tau2(results: Record, path: Path) -> Iterator[Logged]:
    environment = (results.get("info") or {}).get("environment_info") or {}
    tools = [
        {"name": tool["name"], "description": tool.get("doc"), "parameters": tool.get("params")}
        for tool in (environment.get("tool_defs") or {}).values()
    ]
    for simulation in results["simulations"]:
        logged = [x for each in simulation.get("messages") or [] for x in each.get("tool_messages") or [each]]
        # The agent never sees the user's own tool calls, and did not write its opening greeting.
        seen = [x for x in logged if x.get("requestor") != "user" and not (x["role"] == "user" and x.get("tool_calls"))]
        seen = seen[1:] if seen and seen[0]["role"] == "assistant" else seen
        policy = simulation.get("policy") or environment.get("policy")
        messages = [{"role": "system", "content": policy}] * bool(policy) + seen
        success, ending = success_in(simulation.get("reward_info") or {}), simulation.get("termination_reason")
        yield Logged(TAU2.title, messages, tools, simulation["task_id"], success, ending=ending).cleaned()


TAU = Format("τ-bench", lambda record: "traj" in record, _tau)
TAU2 = Format("τ²-bench", lambda record: "simulations" in record, _tau2)
