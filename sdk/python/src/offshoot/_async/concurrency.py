"""What the client needs from asyncio."""

from asyncio import Lock, to_thread

__all__ = ["Lock", "blocking"]

blocking = to_thread
