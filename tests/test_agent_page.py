"""docs/agent.md from top to bottom: its own commands and its own code, with an agent of the OpenAI Agents SDK."""

import asyncio
import json
import random
import re
import shlex
import signal
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

import agents
from backbones import Server, completion, judged, skilled
from conftest import ROOT, cli, read_lines
from proxy_stand_ins import in_own_process

from effort_router.core.messages import text_of, tool_call

agents.set_tracing_disabled(True)

PAGE = (ROOT / "docs/agent.md").read_text()
UPSTREAM, PROXY = "https://api.openai.com/v1", "http://127.0.0.1:8100/v1"
TICKETS = {"january.jsonl": 200, "shadow.jsonl": 10, "trial.jsonl": 700, "february.jsonl": 200}


@dataclass
class Ticket:
    number: int

    @property
    def id(self):
        return f"ticket-{self.number}"

    @property
    def text(self):
        return (
            f"Please {'refund the broken lamp' if self.number % 4 == 0 else 'track the parcel'} of order {self.number}"
        )

    def is_solved_by(self, answer):
        return answer == f"Order {self.number} is handled."


@agents.function_tool
def handle_order(order: int) -> str:
    return f"Order {order} is handled."


async def model(body):
    """Below high effort it gets a refund's order number wrong. It repeats whatever the tool says."""
    if judged(body):
        return completion(body, "NO")
    last = body["messages"][-1]
    tokens = skilled(body, 0)[1]
    if last["role"] == "tool":
        return completion(body, text_of(last), tokens)
    is_wrong = "refund" in text_of(last) and body["reasoning_effort"] != "high"
    call = tool_call("call_1", "handle_order", {"order": int(text_of(last).split()[-1]) + is_wrong})
    return completion(body, {"role": "assistant", "content": None, "tool_calls": [call]}, tokens)


async def work_through(numbers, url):
    page = {}
    exec(re.search(r"```python\n(.*?)```", PAGE, re.DOTALL)[1].replace(PROXY, url), page)
    settings = agents.ModelSettings(reasoning={"effort": "high"}, max_tokens=4000)
    agent, room = agents.Agent("clerk", tools=[handle_order], model_settings=settings), asyncio.Semaphore(8)

    async def one(number):
        async with room:
            await page["handle"](agent, Ticket(number))

    async with page["client"]:
        await asyncio.gather(*map(one, numbers))


def test_from_no_logs_to_an_adopted_and_retrained_router(small, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("EFFORT_ROUTER_API_KEY", "the-proxys-key")
    lines = "".join(re.findall(r"```sh\n(.*?)```", PAGE, re.DOTALL)).splitlines()
    printed, orders = {}, random.Random(0).sample(range(1000, 10_000), sum(TICKETS.values()))
    with Server(model) as upstream, ExitStack() as running:
        for words in map(shlex.split, lines):
            match [word.replace(UPSTREAM, upstream.url) for word in words]:
                case ["effort-router", "serve", *options]:
                    running.close()
                    patience = [] if options[0].startswith("--") else ["--deadline", 60]
                    proxy, process = running.enter_context(in_own_process(*options, *patience))
                    count = TICKETS[options[options.index("--log") + 1]]
                    asyncio.run(work_through([orders.pop() for _ in range(count)], proxy.url))
                case ["effort-router", "run", *options]:
                    quick = [*small[:2], "label.samples=1"]  # this model always gives the same reply
                    printed[options[2]] = cli("run", *options, *quick, f"backbone.base_url={upstream.url}").stdout
                case ["effort-router", "abtest", log, *options]:
                    printed[log] = json.loads(cli("abtest", log, *options, "--json").stdout)
                case ["ln", "-sfn", target, link]:
                    Path(link).unlink(missing_ok=True)
                    Path(link).symlink_to(target)
                case ["pkill", "-HUP", *_]:
                    process.send_signal(signal.SIGHUP)
                    assert "has taken over" in next(line for line in process.stderr if line.startswith("Router"))
                case _:
                    assert words[0] == "export"

    assert re.search(r"Today, always-high costs .*", PAGE)[0][-50:] in printed["run_dir=runs/january"]
    assert [printed[log]["decision"] for log in ("shadow.jsonl", "trial.jsonl")] == ["continue", "adopt"]
    assert "likely: new against earlier" in printed["run_dir=runs/february"] and Path("trial.html").exists()

    def cost_and_success(log):
        lines = read_lines(Path(log))
        return sum(line.get("usd", 0) for line in lines), sum(line.get("success", 0) for line in lines)

    (usd_before, solved_before), (usd, solved) = map(cost_and_success, ("january.jsonl", "february.jsonl"))
    assert usd < usd_before / 2 and solved_before == 200 and solved >= 190
