"""A service for look-ups that keeps changing its mind, and logs all that it says."""

import json
import random
import threading
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


class OrderService(ThreadingHTTPServer):
    """One answer in ten says that the order is blocked. It answers nothing while `answering` is clear."""

    request_queue_size = 256

    def __init__(self, seed):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.served, self.random, self.answering = [], random.Random(seed), threading.Event()
        self.answering.set()

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.05,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.answering.set()
        self.shutdown()
        self.server_close()

    def handle_error(self, *_):
        """Workers are killed in the middle of requests."""


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        service = self.server
        service.answering.wait()
        order = {"id": self.path.rpartition("/")[2], "blocked": service.random.random() < 0.1, "n": len(service.served)}
        service.served.append(order)
        with suppress(OSError):
            self.send_response(200)
            self.send_header("Content-Type", "application/json")
            self.end_headers()
            self.wfile.write(json.dumps(order).encode())

    def log_message(self, *_):
        pass
