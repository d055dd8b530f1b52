import asyncio
import gc

import pytest

from effort_router.core.blocking import BlockingRunner


async def running_loop():
    return asyncio.get_running_loop()


def test_one_loop_serves_every_call_even_inside_another_and_closes_with_the_runner():
    runner = BlockingRunner()

    async def inside():
        return runner.run(running_loop())

    loop = runner.run(running_loop())
    assert asyncio.run(inside()) is loop and not loop.is_closed()
    runner._thread.shutdown()
    runner = None
    gc.collect()
    assert loop.is_closed()


def test_tasks_that_a_failed_call_leaves_are_cancelled_before_it_returns():
    left = []

    async def fail():
        left.append(asyncio.create_task(asyncio.Event().wait()))
        raise KeyError

    with pytest.raises(KeyError):
        BlockingRunner().run(fail())
    assert left[0].cancelled()
