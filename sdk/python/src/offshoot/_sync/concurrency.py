"""What the client needs from threads."""

from collections.abc import Callable
from threading import Lock
from typing import Any, TypeVar

__all__ = ["Lock", "blocking"]

T = TypeVar("T")


def blocking(work: Callable[..., T], *args: Any) -> T:
    return work(*args)
