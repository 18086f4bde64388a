"""A TCP proxy in front of a broker, which reads just enough of Kafka's protocol to cut a commit."""

import socket
import struct
import threading
from collections import deque
from contextlib import suppress

_PRODUCE, _ADD_PARTITIONS, _END_TXN = 0, 24, 26


class Proxy:
    """`cut(how)` cuts the client's connection at one coming commit, whose request is then:

    - `lost`: never delivered;
    - `unanswered`: delivered, so the commit succeeds unknown to the client;
    - `late`: held, as a congested network might, and delivered when the next transaction is partly written.
    """

    def __init__(self, port, broker_port):
        self._listener = socket.create_server(("127.0.0.1", port))
        self._broker = "127.0.0.1", broker_port
        self._planned, self._sockets = deque(), set()
        self._held = self._writes = None
        self._lock = threading.Lock()

    def __enter__(self):
        threading.Thread(target=self._accept, daemon=True).start()
        return self

    def __exit__(self, *_):
        _close(self._listener, *self._sockets)

    def cut(self, how):
        self._planned.append(how)

    @property
    def done(self):
        return not self._planned and not self._held

    def _accept(self):
        with suppress(OSError):
            while True:
                threading.Thread(target=self._serve, args=[self._listener.accept()[0]], daemon=True).start()

    def _serve(self, client):
        pair = [client]
        with suppress(OSError):
            pair.append(broker := socket.create_connection(self._broker))
            for each in pair:
                each.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            self._sockets.update(pair)
            threading.Thread(target=self._answer, args=[broker, client], daemon=True).start()
            while (request := _frame(client)) and self._passes(request, client):
                broker.sendall(request)
        _close(*pair)
        self._sockets.difference_update(pair)

    def _answer(self, broker, client):
        with suppress(OSError):
            while data := broker.recv(1 << 16):
                client.sendall(data)
        _close(client)

    def _passes(self, request, client):
        (kind,) = struct.unpack_from(">h", request, 4)
        with self._lock:
            if kind == _END_TXN and self._planned and not self._held:
                how = self._planned[0]
                _close(client)
                if how == "unanswered":
                    self._deliver(request)
                self._held, self._writes = request if how == "late" else None, None
                self._planned.popleft()
                return False
            if self._held and kind == _ADD_PARTITIONS:
                self._writes = 0
            elif self._held and kind == _PRODUCE and self._writes is not None and b".audit" in request:
                self._writes += 1
                if self._writes == 2:
                    self._deliver(self._held)
                    self._held = None
        return True

    def _deliver(self, request):
        with socket.create_connection(self._broker) as broker:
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
