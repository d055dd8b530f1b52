"""How `abtest` decides on simulated trials whose truth is known, and how fast it reads a long log.

Every trial is looked at after each 50 conversations, and ends at its first decision. The intervals and the rule are the
command's own, given all of a trial's looks at once. Its checks, which can only hold an adoption back, are left out.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from itertools import product
from pathlib import Path

import numpy as np

from effort_router.core.identity import logged_name
from effort_router.eval.abtest.decision import Comparison, Pair, decide
from effort_router.eval.abtest.sequences import Sample

TOLERANCE, LOOK_EVERY = 0.01, 50
START = datetime(2027, 1, 4, tzinfo=UTC)


@dataclass(frozen=True)
class World:
    success: float = 0.8  # of the control
    loss: float = 0
    share: float = 0.5
    cost: float = 0.5  # the routed arm's mean, as a multiple of the control's
    spread: float = 1  # the standard deviation of a conversation's log cost
    unreported: float = 0  # the share of failures that have no outcome, in `endings`

    def draw(self, rng: np.random.Generator, is_routed: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each conversation's success and cost."""
        successes = rng.random(len(is_routed)) < self.success - self.loss * is_routed
        return successes, 0.02 * rng.lognormal(0, self.spread, len(is_routed)) * np.where(is_routed, self.cost, 1)


def at_each_look(values: np.ndarray, is_routed: np.ndarray) -> Pair:
    is_known, values = ~np.isnan(values), np.nan_to_num(values)

    def so_far(each: np.ndarray) -> np.ndarray:
        return each.reshape(-1, LOOK_EVERY).sum(1).cumsum()

    def sample(is_inside: np.ndarray) -> Sample:
        count = so_far(is_inside)
        count = np.where(count > 0, count, np.nan)
        mean = so_far(values * is_inside) / count
        return Sample(mean, so_far(values**2 * is_inside) / count - mean**2, count)

    return sample(is_known & is_routed), sample(is_known & ~is_routed)


def endings(world: World, longest: int, runs: int) -> dict[str, np.ndarray]:
    """For `adopt` and `stop`, the conversations after which each run ended so, or infinity."""
    rng = np.random.default_rng(0)
    ends = {decision: np.full(runs, np.inf) for decision in ("adopt", "stop")}
    for run in range(runs):
        is_routed = rng.random(longest) < world.share
        successes, costs = world.draw(rng, is_routed)
        reported = np.where(~successes & (rng.random(longest) < world.unreported), np.nan, successes)
        looks = Comparison(*(at_each_look(values, is_routed) for values in (reported, successes, costs)))
        decisions = decide(looks, TOLERANCE)
        if len(decided := np.flatnonzero(decisions != "continue")):
            ends[decisions[decided[0]]][run] = LOOK_EVERY * (decided[0] + 1)
    return ends


def log_lines(world: World, count: int, steps: int = 1, first: int = 0, router: str = "5f1c09ab") -> Iterator[dict]:
    """What the proxy would log of the conversations `task-FIRST` and on, one a minute, each with its outcome."""
    names = [logged_name(f"task-{number}") for number in range(first, first + count)]
    is_routed = np.array([int(name, 16) < world.share * 16 ** len(name) for name in names])
    successes, costs = world.draw(np.random.default_rng(first), is_routed)
    for index, name in enumerate(names):
        began, routed = START + timedelta(minutes=first + index), bool(is_routed[index])
        for step in range(steps):
            level = "low" if routed and (index + step) % 4 else "high"
            usd = costs[index].item() / steps
            yield {
                "api": "chat", "time": _stamp(began, 5 * step), "conversation": name, "step": step,
                "arm": "routed" if routed else "control", "router": router, "share": world.share,
                "level": level, "decided": level if routed else None, "try_first": None, "draft": None,
                "scores": {"low": 0.4116389867070453, "high": 0.1731403704324433} if routed else None,
                "fallback": None, "updated": False, "resent": False, "cut_off": False, "calls": 1,
                "model": "simulated", "status": 200, "ending": "answered",
                "response_id": f"chatcmpl-{name}-{step}", "previous_response_id": None,
                "input_tokens": 1000, "cached_tokens": 400, "output_tokens": 100, "reasoning_tokens": 60,
                "usd": usd, "wasted_usd": 0, "router_usd": 2e-5 * routed, "router_ms": 12.5 if routed else None,
                "seconds": round(1 + 200 * usd, 4),
            }  # fmt: skip
        yield {"time": _stamp(began, 5 * steps), "conversation": name, "success": bool(successes[index])}


def _stamp(began: datetime, seconds: float) -> str:
    return (began + timedelta(seconds=seconds)).isoformat(timespec="milliseconds")


def write_log(path: Path, lines: Iterator[dict]) -> None:
    with path.open("w") as file:
        file.writelines(json.dumps(line, separators=(",", ":")) + "\n" for line in lines)


def print_decisions(runs: int) -> None:
    print(f"Simulated, {runs:,} runs each, with a tolerance of {TOLERANCE}")
    for success, share in product((0.5, 0.8, 0.95, 0.99), (0.5, 0.1)):
        just_over = endings(World(success, TOLERANCE + 0.0001, share), 200_000, runs)["adopt"]
        bad = endings(World(success, 0.1, share), 20_000, runs)["stop"]
        harmless = endings(World(success, 0, share), 600_000, runs // 5)
        print(
            f"success {success:.0%}, share {share}: "
            f"loses 1.01 points: adopted within 200,000 in {np.isfinite(just_over).mean():.1%}; "
            f"loses 10: stopped within 2,000 in {(bad <= 2000).mean():.1%}, median {np.median(bad):,.0f}; "
            f"loses nothing: adopted after a median of {np.median(harmless['adopt']):,.0f}, "
            f"stopped in {np.isfinite(harmless['stop']).mean():.1%}",
            flush=True,
        )
    silent = endings(World(0.8, TOLERANCE + 0.0001, unreported=1), 200_000, runs)["adopt"]
    print(f"loses 1.01 points, and no failure is reported: adopted in {np.isfinite(silent).mean():.1%}")
    for spread, share in product((1, 2), (0.5, 0.1)):
        # It gains 20 points, so only its cost stands between it and adoption.
        saves_nothing = endings(World(0.7, -0.2, share, cost=1, spread=spread), 20_000, runs)["adopt"]
        print(f"saves nothing, spread {spread}, share {share}: adopted in {np.isfinite(saves_nothing).mean():.1%}")


def print_speed(lines: int) -> None:
    for steps, has_outcomes in ((9, True), (1, False)):
        with tempfile.TemporaryDirectory() as folder:
            log, conversations = Path(folder, "log.jsonl"), lines // (steps + has_outcomes)
            write_log(log, (x for x in log_lines(World(), conversations, steps) if has_outcomes or "arm" in x))
            command = [sys.executable, "-c", "from effort_router.cli.main import app; app()", "abtest", str(log)]
            if not has_outcomes:
                table = Path(folder, "outcomes.csv")
                rows = (f"task-{number},{number % 5 > 0}\n" for number in range(conversations))
                table.write_text("conversation,success\n" + "".join(rows))
                command += ["--outcomes", str(table)]
            began = time.perf_counter()
            process = subprocess.Popen([*command, "--page", f"{folder}/page.html"], stdout=subprocess.DEVNULL)
            _, status, used = os.wait4(process.pid, 0)
            assert status == 0
            print(
                f"{lines:,} lines, {conversations:,} conversations, {log.stat().st_size / 1e6:.0f} MB: "
                f"{time.perf_counter() - began:.0f} s, {used.ru_utime + used.ru_stime:.0f} s of CPU, "
                f"{used.ru_maxrss * 1024 / 1e6:.0f} MB at the peak",
                flush=True,
            )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("what", choices=["decisions", "speed", "example"], help="`example` writes trial.jsonl")
    parser.add_argument("--runs", type=int, default=1000)
    parser.add_argument("--lines", type=int, default=1_000_000)
    arguments = parser.parse_args()
    if arguments.what == "decisions":
        print_decisions(arguments.runs)
    elif arguments.what == "speed":
        print_speed(arguments.lines)
    else:
        write_log(Path("trial.jsonl"), log_lines(World(success=0.95, share=0.2), 6000, steps=4))
