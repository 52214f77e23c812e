"""Tells each client how many have come."""

import itertools
import socket

server = socket.create_server(("127.0.0.1", 7000))
for count in itertools.count():
    client, _ = server.accept()
    with client:
        client.sendall(str(count).encode())
