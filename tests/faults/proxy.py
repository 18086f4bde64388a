"""A TCP proxy in front of brokers, which reads just enough of Kafka's protocol to cut a commit."""

import re
import socket
import struct
import threading
from collections import deque
from contextlib import suppress
from dataclasses import dataclass

_PRODUCE, _ADD_PARTITIONS, _END_TXN = 0, 24, 26


class Proxy:
    """`cut(how)` cuts the client's connection at one coming commit, whose request is then:

    - `lost`: never delivered;
    - `unanswered`: delivered, so the commit succeeds unknown to the client;
    - `late`: held, as a congested network might, and delivered when that partition's next transaction is partly
      written: just before the last of so many `writes` to the audit trail.

    `routes` gives each broker's port by the port to listen on.
    """

    def __init__(self, routes):
        self._routes = {socket.create_server(("127.0.0.1", port)): ("127.0.0.1", to) for port, to in routes.items()}
        self._planned, self._sockets = deque(), set()
        self._held, self.refusing = None, False
        self._lock = threading.Lock()

    def __enter__(self):
        for route in self._routes.items():
            threading.Thread(target=self._accept, args=route, daemon=True).start()
        return self

    def __exit__(self, *_):
        _close(*self._routes, *self._sockets)

    def cut(self, how, writes=2):
        self._planned.append((how, writes))

    def cut_all(self):
        """Every connection, whatever it is doing. Returns how many sockets that closed."""
        _close(*(sockets := list(self._sockets)))
        return len(sockets)

    @property
    def done(self):
        return not self._planned and not self._held

    def _accept(self, listener, address):
        with suppress(OSError):
            while True:
                threading.Thread(target=self._serve, args=[listener.accept()[0], address], daemon=True).start()

    def _serve(self, client, address):
        pair = [client]
        with suppress(OSError):
            if self.refusing:
                raise ConnectionRefusedError
            pair.append(broker := socket.create_connection(address))
            for each in pair:
                each.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            self._sockets.update(pair)
            threading.Thread(target=self._answer, args=[broker, client], daemon=True).start()
            while (request := _frame(client)) and self._passes(request, client, address):
                broker.sendall(request)
        _close(*pair)
        self._sockets.difference_update(pair)

    def _answer(self, broker, client):
        with suppress(OSError):
            while data := broker.recv(1 << 16):
                client.sendall(data)
        _close(client)

    def _passes(self, request, client, address):
        (kind,) = struct.unpack_from(">h", request, 4)
        with self._lock:
            if kind == _END_TXN and self._planned and not self._held:
                how, writes = self._planned[0]
                _close(client)
                if how == "unanswered":
                    _deliver(request, address)
                elif how == "late":
                    self._held = _Held(request, address, re.search(rb"\.gate\.\d+", request)[0], writes)
                self._planned.popleft()
                return False
            if (held := self._held) and held.writer in request:
                if kind == _ADD_PARTITIONS:
                    held.seen = 0
                elif kind == _PRODUCE and held.seen is not None and b".audit" in request:
                    held.seen += 1
                    if held.seen == held.writes:
                        _deliver(held.request, held.address)
                        self._held = None
        return True


@dataclass
class _Held:
    request: bytes
    address: tuple
    writer: bytes
    """The end of its transactional id."""
    writes: int
    seen: int | None = None


def _deliver(request, address):
    with socket.create_connection(address) as broker:
        broker.sendall(request)
        _frame(broker)


def _frame(source):
    head = source.recv(4, socket.MSG_WAITALL)
    return head + source.recv(int.from_bytes(head), socket.MSG_WAITALL) if len(head) == 4 else b""


def _close(*sockets):
    for each in sockets:
        with suppress(OSError):
            each.shutdown(socket.SHUT_RDWR)
        each.close()
