"""One broker for all of pytest's workers. The controlling process starts it when a test first asks."""

import socket
import threading
from contextlib import ExitStack, suppress

from secondpass.ops.local import LocalKafka

# It would log several lines for each of thousands of partitions. The one logger left says when it is ready.
_QUIET = (
    "-Dorg.slf4j.simpleLogger.defaultLogLevel=warn",
    "-Dorg.slf4j.simpleLogger.log.kafka.server.KafkaRaftServer=info",
)


class SharedBroker:
    """Tells whoever connects to `port` the broker's address, or why there is none."""

    def __init__(self):
        self._stack = ExitStack()
        self._listener = self._stack.enter_context(socket.create_server(("127.0.0.1", 0)))
        self.port = self._listener.getsockname()[1]
        threading.Thread(target=self._serve, daemon=True).start()

    def close(self):
        self._stack.close()

    def _serve(self):
        answer = None
        with suppress(OSError):
            while True:
                with self._listener.accept()[0] as asker:
                    answer = answer or self._start()
                    asker.sendall(answer.encode())

    def _start(self):
        try:
            return self._stack.enter_context(LocalKafka(heap_mb=2048, jvm_options=_QUIET)).address
        except Exception as error:
            return f"!{error}"


def address_from(port):
    with socket.create_connection(("127.0.0.1", port)) as connection, connection.makefile() as stream:
        answer = stream.read()
    assert not answer.startswith("!"), answer[1:]
    return answer
