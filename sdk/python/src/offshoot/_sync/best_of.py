# Generated from _async/best_of.py by generate_sync.py. Do not edit.
"""Trying something in several forks, and keeping the best."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from ..errors import OffshootError
from ..wire import FileChange
from .concurrency import each, uninterrupted

if TYPE_CHECKING:
    from .sandbox import Sandbox, SandboxGroup


@dataclass(frozen=True)
class Winner:
    """The attempt with the highest score. `sandbox` is its fork, or the source after a merge."""

    index: int
    score: Any
    sandbox: Sandbox
    scores: list[Any]
    applied: list[FileChange]


def best_of(
    source: Sandbox,
    fork: Callable[[], SandboxGroup],
    attempt: Callable[[Sandbox, int], Any],
    concurrency: int,
    merge: str | None,
) -> Winner | None:
    if concurrency < 1:
        raise ValueError("the concurrency must be at least 1")
    forks: list[Sandbox] = []

    def start() -> None:
        forks.extend(fork())

    def choose() -> Winner | None:
        scores = each(lambda index: attempt(forks[index], index), len(forks), concurrency)
        # NaN is out too.
        valid = [index for index, it in enumerate(scores) if it is not None and it == it]
        if not valid:
            return None
        index = max(valid, key=scores.__getitem__)
        if merge is None:
            return Winner(index, scores[index], forks[index], scores, [])
        applied = source.merge(forks[index], path=merge)
        return Winner(index, scores[index], source, scores, applied)

    def kill(kept: Sandbox | None) -> None:
        errors = []
        for loser in [it for it in forks if it is not kept]:
            try:
                loser.kill()
                forks.remove(loser)
            except OffshootError as error:
                errors.append(error)
        if errors:
            raise errors[0]

    try:
        # A fork that was given up half way could still succeed, and nobody would know its ids.
        uninterrupted(start)
        winner = choose()
        uninterrupted(lambda: kill(winner.sandbox if winner else None))
    except BaseException:
        uninterrupted(lambda: kill(None))
        raise
    return winner
