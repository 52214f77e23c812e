"""A local port whose connections go to a guest, with tasks for each."""

from __future__ import annotations

import asyncio
import logging
from collections.abc import Awaitable, Callable
from contextlib import suppress

from ..errors import OffshootError
from .tunnel import AsyncTunnel
from .websocket import CHUNK


class AsyncForward:
    """Listens at `host` and `port`. For HTTP, that is `url`."""

    host = "127.0.0.1"
    port: int
    url: str
    _server: asyncio.Server

    def __init__(self, connect: Callable[[], Awaitable[AsyncTunnel]]) -> None:
        self._connect = connect
        self._carriers: set[asyncio.Task[None]] = set()

    @classmethod
    async def _listen(
        cls, port: int, connect: Callable[[], Awaitable[AsyncTunnel]]
    ) -> AsyncForward:
        forward = cls(connect)
        forward._server = await asyncio.start_server(forward._accept, cls.host, port)
        forward.port = forward._server.sockets[0].getsockname()[1]
        forward.url = f"http://{cls.host}:{forward.port}"
        return forward

    async def close(self) -> None:
        """Stops listening, and ends the connections that are open."""
        self._server.close()
        for carrier in self._carriers:
            carrier.cancel()
        await asyncio.gather(*self._carriers, return_exceptions=True)

    async def __aenter__(self) -> AsyncForward:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    def _accept(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        carrier = asyncio.create_task(self._carry(reader, writer))
        self._carriers.add(carrier)
        carrier.add_done_callback(self._carriers.discard)
        carrier.add_done_callback(lambda _: writer.close())

    async def _carry(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        try:
            tunnel = await self._connect()
        except OffshootError as error:
            logging.getLogger("offshoot").warning("cannot forward a connection: %s", error)
            return

        async def inward() -> None:
            with suppress(OSError, OffshootError):
                while data := await reader.read(CHUNK):
                    await tunnel.write(data)
            with suppress(OffshootError):
                await tunnel.write_eof()

        async with tunnel:
            sending = asyncio.create_task(inward())
            try:
                with suppress(OSError, OffshootError):
                    while data := await tunnel.read():
                        writer.write(data)
                        await writer.drain()
                    writer.write_eof()
                    await sending
            finally:
                sending.cancel()
