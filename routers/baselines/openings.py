"""Asking the writer about training tasks, without playing them."""

from collections.abc import Awaitable, Callable, Sequence
from typing import TypeVar

from effort_router.core.episode import Attempt, Decision
from effort_router.core.errors import Crash
from effort_router.core.messages import Message
from effort_router.core.seeds import seed_of
from effort_router.routers.baselines.interface import Ground

T = TypeVar("T")


class _Stop:
    async def decide(self, messages: list[Message], cached: Sequence[float]) -> Decision:
        return Decision("", malformed=True)


def on_openings(
    ground: Ground, ask: Callable[[list[Message], int], Awaitable[T]], count: int, title: str
) -> dict[str, T]:
    """By task, what `ask` gives for its opening messages and a seed. Tasks that crash are left out."""
    seed = seed_of(ground.config.seed, "collect", 0)

    async def one(task_id: str) -> T | None:
        # An episode that ends at its first decision shows how the conversation opens, in any environment.
        episode, opening = await ground.attempt(Attempt(task_id, "opening", _Stop(), seed))
        try:
            return None if episode.error else await ask(opening.messages, seed_of(seed, task_id))
        except Crash:
            return None

    tasks = ground.sample(count)
    return {task: answer for task, answer in zip(tasks, ground.map(one, tasks, title), strict=True) if answer}
