"""One TCP connection to a port in a guest."""

from __future__ import annotations

from collections.abc import AsyncIterator
from contextlib import suppress

from ..errors import TransportError
from .websocket import AsyncWebSocket


class AsyncTunnel:
    """Iterate over it for all that the guest sends."""

    def __init__(self, socket: AsyncWebSocket) -> None:
        self._socket = socket
        self._read_all = False
        self._wrote_all = False

    async def read(self) -> bytes:
        """The next bytes, or none once the guest has ended its direction."""
        if self._read_all:
            return b""
        message = await self._socket.receive()
        self._read_all = not message
        return message if isinstance(message, bytes) else message.encode()

    async def __aiter__(self) -> AsyncIterator[bytes]:
        while data := await self.read():
            yield data

    async def write(self, data: bytes) -> None:
        await self._socket.send_bytes(data)

    async def write_eof(self) -> None:
        """Ends this direction. The guest can still send."""
        await self._socket.send_empty()
        self._wrote_all = True

    async def close(self) -> None:
        try:
            if self._read_all and self._wrote_all:
                # The daemon hangs up once it has passed everything on. A reset could lose some.
                with suppress(TransportError):
                    await self._socket.receive()
        finally:
            await self._socket.close()

    async def __aenter__(self) -> AsyncTunnel:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()
