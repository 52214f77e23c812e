"""What the client needs from threads."""

from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor, as_completed, wait
from contextvars import copy_context
from threading import Lock
from time import sleep
from typing import Any, TypeVar

__all__ = ["Lock", "blocking", "each", "iterate", "sleep", "uninterrupted"]

T = TypeVar("T")


def blocking(work: Callable[..., T], *args: Any) -> T:
    return work(*args)


def iterate(pieces: Iterator[bytes]) -> Iterator[bytes]:
    return pieces


def each(work: Callable[[int], T], count: int, concurrency: int) -> list[T]:
    """Runs `work` for each number below `count`, on threads. After an error no more is begun."""
    pool = ThreadPoolExecutor(concurrency)
    try:
        futures = [pool.submit(copy_context().run, work, index) for index in range(count)]
        for future in as_completed(futures):
            future.result()
        return [future.result() for future in futures]
    finally:
        # A thread cannot be stopped. Its next call fails once its sandbox has been killed.
        pool.shutdown(wait=False, cancel_futures=True)


def uninterrupted(work: Callable[[], None]) -> None:
    """Finishes `work`, and only then lets an interrupt through. A second one does not wait."""
    pool = ThreadPoolExecutor(1)
    future = pool.submit(work)
    try:
        future.result()
    finally:
        pool.shutdown(wait=False)
        wait([future])
