# Generated from _async/tunnel.py by generate_sync.py. Do not edit.
"""One TCP connection to a port in a guest."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import suppress

from ..errors import TransportError
from .websocket import WebSocket


class Tunnel:
    """Iterate over it for all that the guest sends."""

    def __init__(self, socket: WebSocket) -> None:
        self._socket = socket
        self._read_all = False
        self._wrote_all = False

    def read(self) -> bytes:
        """The next bytes, or none once the guest has ended its direction."""
        if self._read_all:
            return b""
        message = self._socket.receive()
        self._read_all = not message
        return message if isinstance(message, bytes) else message.encode()

    def __iter__(self) -> Iterator[bytes]:
        while data := self.read():
            yield data

    def write(self, data: bytes) -> None:
        self._socket.send_bytes(data)

    def write_eof(self) -> None:
        """Ends this direction. The guest can still send."""
        self._socket.send_empty()
        self._wrote_all = True

    def close(self) -> None:
        try:
            if self._read_all and self._wrote_all:
                # The daemon hangs up once it has passed everything on. A reset could lose some.
                with suppress(TransportError):
                    self._socket.receive()
        finally:
            self._socket.close()

    def __enter__(self) -> Tunnel:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
