"""A relay on loopback between a client and a test server, which can stall or cut a transfer at a given byte."""

import contextlib
import math
import socket
import threading


class Relay:
    def __init__(self, port):
        self._server_port, self._listener = int(port), socket.create_server(("127.0.0.1", 0))
        self.port = self._listener.getsockname()[1]
        self.sent = bytearray()
        """The start of each piece that clients have sent."""
        self.received = 0
        self.reached = threading.Event()
        self._released, self._sockets = threading.Event(), [self._listener]
        self._left, self._cuts = math.inf, False
        threading.Thread(target=self._accept, daemon=True).start()

    def stall_after(self, count):
        self.reached.clear()
        self._released.clear()
        self._left, self._cuts = count, False

    def cut_after(self, count):
        self._left, self._cuts = count, True

    def release(self):
        """Drop the stalled connection."""
        self._released.set()

    def _accept(self):
        with contextlib.suppress(OSError):
            while True:
                client = self._listener.accept()[0]
                server = socket.create_connection(("127.0.0.1", self._server_port))
                self._sockets += [client, server]
                for source, sink in [(client, server), (server, client)]:
                    source.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                    threading.Thread(target=self._pump, args=[source, sink, source is client], daemon=True).start()

    def _pump(self, source, sink, from_client):
        with contextlib.suppress(OSError):
            while data := source.recv(1 << 16):
                if from_client:
                    self.sent += data[:200]
                else:
                    self.received += len(data)
                self._left -= len(data)
                if self._left < 0:
                    self._left = math.inf  # other connections go on
                    self.reached.set()
                    if not self._cuts:
                        self._released.wait()
                    break
                sink.sendall(data)
        _hang_up(source, sink)

    def close(self):
        self.release()
        _hang_up(*self._sockets)
        for each in self._sockets:
            each.close()


def _hang_up(*sockets):
    for each in sockets:
        with contextlib.suppress(OSError):
            each.shutdown(socket.SHUT_RDWR)
