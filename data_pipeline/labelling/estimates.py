"""From a step's samples to each level's evidence. What lazy replay did not draw is estimated from exhaustive steps.

Each exhaustive step is cut where lazy replay would have stopped. The samples past the cut show what lazy steps that
stopped the same way are missing. Rare ways of stopping are shrunk towards their label's mean, and that towards all.
"""

import math
from collections import defaultdict
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import replace

from effort_router.core.config.labelling import LabelConfig
from effort_router.core.episode import Rules
from effort_router.core.errors import UserError
from effort_router.core.ledger import Counts, mean_count
from effort_router.core.records import Evidence
from effort_router.core.switching import PrefixCaches
from effort_router.data_pipeline.labelling.rules import Grid, Sample, lazy_part, leading_label, tally

PRIOR_SAMPLES = 3


class _Means:
    """Means under keys that go from coarse to fine."""

    def __init__(self) -> None:
        self._sums: dict[Hashable, list[float]] = defaultdict(lambda: [0.0, 0])

    def add(self, keys: Iterable[Hashable], total: float, count: int) -> None:
        for key in keys:
            self._sums[key][0] += total
            self._sums[key][1] += count

    def get(self, keys: Sequence[Hashable]) -> float | None:
        total, count = self._sums[keys[0]]
        if not count:
            return None
        mean = total / count
        for total, count in (self._sums[key] for key in keys[1:]):
            mean = (total + PRIOR_SAMPLES * mean) / (count + PRIOR_SAMPLES)
        return mean


class Estimator:
    def __init__(self, exhaustive: Iterable[Grid], config: LabelConfig, rules: Rules) -> None:
        self._config = config
        self._rules = rules
        self._rates, self._tokens = _Means(), _Means()
        self._shortest_cached = math.inf  # of the prompts that the server was seen to have cached
        self._bills_writes = False
        for grid in exhaustive:
            for counts in (x.counts for samples in grid for x in samples if x.counts):
                self._bills_writes |= bool(counts.written)
                if counts.cached:
                    self._shortest_cached = min(self._shortest_cached, counts.input or 0)
            drawn = lazy_part(grid, config)
            for samples, seen, (overall, *alike) in zip(grid, drawn, self._keys(drawn), strict=True):
                for keys, part in (([overall], samples), (alike, samples[len(seen) :])):
                    self._rates.add(keys, *tally(part))
                    self._tokens.add(keys, sum(outputs := _outputs(part)), len(outputs))

    def _keys(self, drawn: Grid) -> list[list[Hashable]]:
        label, stop = leading_label(drawn, self._config), tuple(map(tally, drawn))
        return [[level, (level, label), (level, label, stop)] for level in range(len(drawn))]

    def evidence(self, grids: Sequence[Grid]) -> list[dict[str, Evidence]]:
        """For one trajectory's steps, each of which has at least one verdict.

        A step is priced as if the episode had been at that level all along, whatever replay found cached.
        """
        table, caches = [], PrefixCaches(len(self._rules.levels), shared=True)
        for grid in grids:
            answered = [[x.counts for x in samples if x.counts] for samples in grid]
            some = next(counts for each in answered for counts in each)
            row = {}
            for level, keys in enumerate(self._keys(grid)):
                prompt = next(iter(answered[level]), some)
                prompt = self._in_episode(prompt, caches.lengths[level])
                row[self._rules.names[level]] = self._level(level, grid[level], keys, prompt)
            table.append(row)
            caches.use(0, some.input or 0)
        return table

    def _in_episode(self, prompt: Counts, previous: float) -> Counts:
        """The prompt as an episode would be billed for it, after one of `previous` tokens."""
        if prompt.cached is None:
            return prompt
        tokens = prompt.input or 0
        cached = min(tokens, previous) if previous >= self._shortest_cached else 0
        written = tokens - cached if self._bills_writes and tokens >= self._shortest_cached else None
        return replace(prompt, cached=cached, written=written)

    def _level(self, level: int, samples: list[Sample], keys: list[Hashable], prompt: Counts) -> Evidence:
        rate, tokens = self._rates.get(keys), self._tokens.get(keys)
        if rate is None or tokens is None:
            raise UserError(
                f"no reply at {self._rules.names[level]} could be judged: each failed or was cut short. "
                "Raise backbone.max_output_tokens, or run `effort-router doctor`"
            )
        (matches, judged), outputs = tally(samples), _outputs(samples)
        undrawn = self._config.samples - len(samples)
        guessed = undrawn if outputs else max(undrawn, 1)
        output = mean_count(outputs + [tokens] * guessed)
        estimate = None
        if undrawn:
            estimate = (matches + undrawn * rate) / (judged + undrawn)
        elif not judged:
            estimate = rate
        verdicts = [sample.verdict for sample in samples]
        return Evidence(
            samples=len(samples),
            matches=matches,
            truncated=verdicts.count("truncated"),
            failed=verdicts.count("failed"),
            unreadable=verdicts.count("unreadable"),
            estimate=estimate,
            input_tokens=prompt.input,
            cached_tokens=prompt.cached,
            output_tokens=output,
            usd=self._rules.prices[level].bill(replace(prompt, output=output)).usd,
        )


def _outputs(samples: Sequence[Sample]) -> list[float]:
    return [sample.counts.output or 0 for sample in samples if sample.counts]
