"""The sources of tasks that `env.kind` can name, with what must be known of each before it is loaded."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Source:
    loader: str  # a module of envs/ with `load(config) -> Suite`. It is imported only when it is used.
    calls_models: bool = True
    has_episodes: bool = True  # of several steps, so that `collect.path` can stand in for phase 1
    uses_tools: bool = True
    judged: bool = True  # the judge has a say in whether a task succeeded
    private: bool = False  # the text is customers', so nothing may quote it and no server may keep it
    needs: tuple[str, ...] = ()  # the stages without which its tasks cannot be played
    credit: str = "the publisher's own, whose source and licence are not stated"  # for a model card


SOURCES = {
    "builtin": Source(
        "builtin.environment",
        judged=False,
        credit="effort-router's built-in help desk, which is generated (MIT licence)",
    ),
    "recorded": Source(
        "data.recorded",
        calls_models=False,
        has_episodes=False,
        judged=False,
        credit="a file of recorded runs, whose source and licence the publisher has not stated",
    ),
    "questions": Source("data.questions", has_episodes=False, uses_tools=False, needs=("collect",)),
    "logs": Source("data.logs.suite", has_episodes=False, judged=False, private=True, needs=("collect", "label")),
    "tau": Source(
        "benchmarks.tau",
        judged=False,
        credit="tasks in τ-bench's environment (github.com/sierra-research/tau-bench, MIT licence)",
    ),
    "search": Source("benchmarks.search"),
    "browser": Source("benchmarks.browser"),
    "custom": Source("custom"),
}
