"""What the client needs from asyncio."""

from asyncio import CancelledError, Lock, Semaphore, ensure_future, gather, sleep, to_thread, wait
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from typing import TypeVar

__all__ = ["Lock", "blocking", "each", "iterate", "sleep", "uninterrupted"]

T = TypeVar("T")

blocking = to_thread


async def iterate(pieces: Iterator[bytes]) -> AsyncIterator[bytes]:
    """Takes each piece on a thread. No piece may be empty."""
    while piece := await to_thread(next, pieces, b""):
        yield piece


async def each(work: Callable[[int], Awaitable[T]], count: int, concurrency: int) -> list[T]:
    """Runs `work` for each number below `count`. The first error cancels the rest."""
    turns = Semaphore(concurrency)

    async def in_turn(index: int) -> T:
        async with turns:
            return await work(index)

    tasks = [ensure_future(in_turn(index)) for index in range(count)]
    try:
        return await gather(*tasks)
    finally:
        for task in tasks:
            task.cancel()
        await gather(*tasks, return_exceptions=True)


async def uninterrupted(work: Callable[[], Awaitable[None]]) -> None:
    """Finishes `work`, and only then lets a cancel through."""
    task, cancel = ensure_future(work()), None
    while not task.done():
        try:
            await wait([task])
        except CancelledError as error:
            cancel = error
    if cancel is not None:
        raise cancel from task.exception()
    task.result()
