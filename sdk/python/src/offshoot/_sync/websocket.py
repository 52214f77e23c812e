# Generated from _async/websocket.py by generate_sync.py. Do not edit.
"""WebSocket messages on a connection that httpx has upgraded."""

from __future__ import annotations

import socket
from contextlib import suppress

import httpcore
import httpx
from wsproto.connection import Connection, ConnectionState, ConnectionType
from wsproto.events import BytesMessage, CloseConnection, Event, Ping, TextMessage

from ..errors import TransportError
from .concurrency import Lock

# The daemon takes messages of up to 2 MiB.
CHUNK = 128 << 10


class WebSocket:
    """One reader and any writers can use it at once. Nothing is read before it is asked for."""

    def __init__(self, response: httpx.Response) -> None:
        self.url = str(response.url)
        self._response = response
        self._stream: httpcore.NetworkStream = response.extensions["network_stream"]
        self._frames = Connection(ConnectionType.CLIENT)
        self._writing = Lock()
        self._message = bytearray()
        self._closed = False

    def send_text(self, text: str) -> None:
        self._send(TextMessage(text))

    def send_bytes(self, data: bytes) -> None:
        """Sends nothing if there is no data."""
        for start in range(0, len(data), CHUNK):
            self._send(BytesMessage(data[start : start + CHUNK]))

    def send_empty(self) -> None:
        self._send(BytesMessage(b""))

    def receive(self) -> str | bytes:
        while not self._closed:
            event = next(self._frames.events(), None)
            if event is None:
                try:
                    data = self._stream.read(CHUNK)
                except (httpcore.NetworkError, OSError):
                    break
                if not data:
                    break
                self._frames.receive_data(data)
            elif isinstance(event, CloseConnection):
                break
            elif isinstance(event, Ping):
                # A writer may be waiting for the very output that this reader is here to take.
                if not self._writing.locked():
                    with suppress(TransportError):
                        self._send(event.response())
            elif isinstance(event, (TextMessage, BytesMessage)):
                self._message += event.data.encode() if isinstance(event.data, str) else event.data
                if event.message_finished:
                    whole, self._message = bytes(self._message), bytearray()
                    return whole.decode() if isinstance(event, TextMessage) else whole
        self.close()
        raise self._ended()

    def close(self) -> None:
        """Hangs up, which also wakes a reader or a writer that is waiting."""
        if not self._closed:
            self._closed = True
            with suppress(OSError):
                self._stream.get_extra_info("socket").shutdown(socket.SHUT_RDWR)
            self._response.close()

    def _send(self, event: Event) -> None:
        with self._writing:
            if self._closed or self._frames.state is not ConnectionState.OPEN:
                raise self._ended()
            try:
                self._stream.write(self._frames.send(event))
            except (httpcore.NetworkError, OSError) as error:
                raise self._ended() from error

    def _ended(self) -> TransportError:
        return TransportError(f"the connection to {self.url} has ended")
