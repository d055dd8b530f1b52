"""Whole passes side by side, each on one core of a CPU.

A small router's operations are too short for torch to share well between threads: two threads do a pass only about a
third faster than one.
"""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from threading import Barrier
from typing import TypeVar

import torch

Item = TypeVar("Item")
Result = TypeVar("Result")


def cores_for(device: torch.device) -> int:
    return torch.get_num_threads() if device.type == "cpu" else 1


def map_on_cores(function: Callable[[Item], Result], items: Sequence[Item], cores: int) -> Iterator[Result]:
    """The results in order. `function` must turn gradients off for itself, since each thread has its own mode."""
    return _workers(cores).map(function, items) if 1 < cores <= len(items) else map(function, items)


@cache
def _workers(cores: int) -> ThreadPoolExecutor:
    workers, all_started, threads = ThreadPoolExecutor(cores, "pass"), Barrier(cores), torch.get_num_threads()

    def keep_to_one_core(_: int) -> None:
        torch.get_num_threads()  # a thread's first use of torch would otherwise undo the next line
        torch.set_num_threads(1)
        all_started.wait()

    list(workers.map(keep_to_one_core, range(cores)))
    torch.set_num_threads(threads)  # the last call also sets the number that new threads start with
    return workers
