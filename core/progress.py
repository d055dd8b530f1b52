"""All that is printed: results on standard output, notes and bars on standard error, and work under a bar."""

import asyncio
import os
from collections.abc import Awaitable, Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import TypeVar, cast

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeElapsedColumn

from effort_router.core.terminal import harmless

T = TypeVar("T")
R = TypeVar("R")


def is_main_process() -> bool:
    return os.environ.get("RANK", "0") == "0"


_console = Console(stderr=True, markup=False, highlight=False, emoji=False, quiet=not is_main_process())


def note(text: str) -> None:
    _console.print(harmless(text), soft_wrap=True)


def show(*lines: str) -> None:
    """To standard output."""
    print(harmless("\n".join(lines)), flush=True)


@contextmanager
def bar(title: str | None, total: int) -> Iterator[Callable[[], None]]:
    """Yields a function that counts one item as done. With no title nothing is shown."""
    if title is None:
        yield lambda: None
        return
    columns = TextColumn("{task.description:<32}", markup=False), BarColumn(), MofNCompleteColumn(), TimeElapsedColumn()
    with Progress(*columns, console=_console, refresh_per_second=4, redirect_stdout=False) as progress:
        task = progress.add_task(harmless(title), total=total)
        yield lambda: progress.advance(task)


async def together(work: Iterable[Awaitable[R]]) -> list[R]:
    """Like `asyncio.gather`, but a failure is raised only once the rest have finished."""
    results = await asyncio.gather(*work, return_exceptions=True)
    for result in results:
        if isinstance(result, BaseException):
            raise result
    return cast(list[R], results)


async def map_concurrently(
    work: Callable[[T], Awaitable[R]], items: Sequence[T], concurrency: int, title: str | None
) -> list[R]:
    """Results in the order of `items`. After a failure, work that has begun is finished before it is raised."""
    results: dict[int, R] = {}
    failures: list[Exception] = []
    queue = enumerate(items)

    async def worker(advance: Callable[[], None]) -> None:
        for index, item in queue:
            if failures:
                return
            try:
                results[index] = await work(item)
            except Exception as error:
                failures.append(error)
            else:
                advance()

    with bar(title, len(items)) as advance:
        await asyncio.gather(*(worker(advance) for _ in range(min(concurrency, len(items)))))
    if failures:
        raise failures[0]
    return [results[index] for index in range(len(items))]
