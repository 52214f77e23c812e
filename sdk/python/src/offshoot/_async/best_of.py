"""Trying something in several forks, and keeping the best."""

from __future__ import annotations

from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from ..errors import OffshootError
from ..wire import FileChange
from .concurrency import each, uninterrupted

if TYPE_CHECKING:
    from .sandbox import AsyncSandbox, AsyncSandboxGroup


@dataclass(frozen=True)
class AsyncWinner:
    """The attempt with the highest score. `sandbox` is its fork, or the source after a merge."""

    index: int
    score: Any
    sandbox: AsyncSandbox
    scores: list[Any]
    applied: list[FileChange]


async def best_of(
    source: AsyncSandbox,
    fork: Callable[[], Awaitable[AsyncSandboxGroup]],
    attempt: Callable[[AsyncSandbox, int], Awaitable[Any]],
    concurrency: int,
    merge: str | None,
) -> AsyncWinner | None:
    if concurrency < 1:
        raise ValueError("the concurrency must be at least 1")
    forks: list[AsyncSandbox] = []

    async def start() -> None:
        forks.extend(await fork())

    async def choose() -> AsyncWinner | None:
        scores = await each(lambda index: attempt(forks[index], index), len(forks), concurrency)
        # NaN is out too.
        valid = [index for index, it in enumerate(scores) if it is not None and it == it]
        if not valid:
            return None
        index = max(valid, key=scores.__getitem__)
        if merge is None:
            return AsyncWinner(index, scores[index], forks[index], scores, [])
        applied = await source.merge(forks[index], path=merge)
        return AsyncWinner(index, scores[index], source, scores, applied)

    async def kill(kept: AsyncSandbox | None) -> None:
        errors = []
        for loser in [it for it in forks if it is not kept]:
            try:
                await loser.kill()
                forks.remove(loser)
            except OffshootError as error:
                errors.append(error)
        if errors:
            raise errors[0]

    try:
        # A fork that was given up half way could still succeed, and nobody would know its ids.
        await uninterrupted(start)
        winner = await choose()
        await uninterrupted(lambda: kill(winner.sandbox if winner else None))
    except BaseException:
        await uninterrupted(lambda: kill(None))
        raise
    return winner
