"""A TCP proxy in front of a server that the tests started, which loses or delays updates."""

import socket
import struct
import threading
from contextlib import suppress


class Proxy:
    def __init__(self, port):
        self.upstream = "127.0.0.1", port
        self.listener = socket.create_server(("127.0.0.1", 0))
        self.uri = f"mongodb://127.0.0.1:{self.listener.getsockname()[1]}"
        self.sockets = []
        self.faults = []
        self.held = []
        self.away = False
        threading.Thread(target=self._accept, daemon=True).start()

    def fail(self, collection, *faults):
        """Apply "request", "reply" or "delay" to each of the next updates of a collection."""
        name = collection.encode() + b"\0"
        self.pattern = b"\x02update\0" + struct.pack("<i", len(name)) + name
        self.faults = list(faults)

    def release(self):
        """Let the delayed requests arrive, and wait for the server to answer them."""
        while self.held:
            with socket.create_connection(self.upstream) as server:
                server.sendall(self.held.pop())
                assert _message(server)

    def go_away(self):
        self.away = True
        for connection in list(self.sockets):
            _hang_up(connection)

    def come_back(self):
        self.away = False

    def close(self):
        self.go_away()
        _hang_up(self.listener)
        self.listener.close()

    def _accept(self):
        with suppress(OSError):
            while True:
                client, _ = self.listener.accept()
                server = socket.socket()
                if self.away or server.connect_ex(self.upstream):
                    client.close()
                    server.close()
                    continue
                self.sockets += [client, server]
                lose_reply = threading.Event()
                for pump in (self._requests, self._replies):
                    threading.Thread(
                        target=pump, args=(client, server, lose_reply), daemon=True
                    ).start()
        # Only this thread knows that no more sockets will be added.
        for connection in self.sockets:
            _hang_up(connection)
            connection.close()

    def _requests(self, client, server, lose_reply):
        with suppress(OSError):
            while message := _message(client):
                fault = self.faults.pop(0) if self.faults and self.pattern in message else None
                if fault == "delay":
                    self.held.append(message)
                if fault in ("request", "delay"):
                    break
                if fault == "reply":
                    lose_reply.set()
                server.sendall(message)
        _hang_up(client, server)

    def _replies(self, client, server, lose_reply):
        with suppress(OSError):
            while (message := _message(server)) and not lose_reply.is_set():
                client.sendall(message)
        _hang_up(client, server)


def _message(connection):
    """Read one message of MongoDB's wire protocol, which begins with its length."""
    header = connection.recv(4, socket.MSG_WAITALL)
    if len(header) < 4:
        return b""
    return header + connection.recv(struct.unpack("<i", header)[0] - 4, socket.MSG_WAITALL)


def _hang_up(*connections):
    for connection in connections:
        with suppress(OSError):
            connection.shutdown(socket.SHUT_RDWR)
