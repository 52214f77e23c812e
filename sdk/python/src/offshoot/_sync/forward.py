"""A local port whose connections go to a guest, with threads for each."""

from __future__ import annotations

import logging
import selectors
import socket
from collections.abc import Callable
from contextlib import suppress
from threading import Lock, Thread

from ..errors import OffshootError
from .tunnel import Tunnel
from .websocket import CHUNK


class Forward:
    """Listens at `host` and `port`. For HTTP, that is `url`."""

    host = "127.0.0.1"

    def __init__(self, listener: socket.socket, connect: Callable[[], Tunnel]) -> None:
        self.port: int = listener.getsockname()[1]
        self.url = f"http://{self.host}:{self.port}"
        self._connect = connect
        self._lock = Lock()
        self._closed = False
        self._open: dict[socket.socket, Tunnel] = {}
        self._stop, stopped = socket.socketpair()
        self._acceptor = Thread(target=self._accept, args=(listener, stopped), daemon=True)

    @classmethod
    def _listen(cls, port: int, connect: Callable[[], Tunnel]) -> Forward:
        forward = cls(socket.create_server((cls.host, port)), connect)
        forward._acceptor.start()
        return forward

    def close(self) -> None:
        """Stops listening, and ends the connections that are open."""
        _hang_up(self._stop)
        self._stop.close()
        self._acceptor.join()
        with self._lock:
            self._closed = True
            for client, tunnel in self._open.items():
                _hang_up(client)
                tunnel._socket.close()

    def __enter__(self) -> Forward:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _accept(self, listener: socket.socket, stopped: socket.socket) -> None:
        with listener, stopped, selectors.DefaultSelector() as selector:
            listener.setblocking(False)
            selector.register(listener, selectors.EVENT_READ)
            selector.register(stopped, selectors.EVENT_READ)
            while all(key.fileobj is listener for key, _ in selector.select()):
                with suppress(BlockingIOError, ConnectionError):
                    Thread(target=self._carry, args=(listener.accept()[0],), daemon=True).start()

    def _carry(self, client: socket.socket) -> None:
        with client:
            client.setblocking(True)
            try:
                tunnel = self._connect()
            except OffshootError as error:
                logging.getLogger("offshoot").warning("cannot forward a connection: %s", error)
                return
            with tunnel:
                with self._lock:
                    if self._closed:
                        return
                    self._open[client] = tunnel
                _exchange(client, tunnel)
                with self._lock:
                    del self._open[client]


def _exchange(client: socket.socket, tunnel: Tunnel) -> None:
    def inward() -> None:
        with suppress(OSError, OffshootError):
            while data := client.recv(CHUNK):
                tunnel.write(data)
        with suppress(OffshootError):
            tunnel.write_eof()

    sending = Thread(target=inward, daemon=True)
    sending.start()
    try:
        for data in tunnel:
            client.sendall(data)
        client.shutdown(socket.SHUT_WR)
    except (OSError, OffshootError):
        _hang_up(client)
        tunnel._socket.close()
    sending.join()


def _hang_up(connection: socket.socket) -> None:
    with suppress(OSError):
        connection.shutdown(socket.SHUT_RDWR)
