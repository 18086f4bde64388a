"""Loopback ports for servers that bind them a few seconds later."""

import os
import random
import socket

from secondpass.ops.terminal.failure import Failure

HOST = "127.0.0.1"

# Below the range that kernels give to outgoing connections, one of which could take the port while a server (re)starts.
_CANDIDATES = range(20_000, 32_000)
_handed_out: set[int] = set()


def require_free(port: int) -> None:
    try:
        socket.create_server((HOST, port)).close()
    except OSError as error:
        cause = os.strerror(error.errno) if error.errno else error
        raise Failure(f"cannot listen on {HOST}:{port}: {cause}. Choose another port.") from None


def free_port() -> int:
    """A port that nothing listens on, and that this process has not been given before."""
    # Not the global generator: two processes that seeded it alike would choose alike.
    for port in random.SystemRandom().sample(_CANDIDATES, 200):
        if port in _handed_out:
            continue
        try:
            require_free(port)
        except Failure:
            continue
        _handed_out.add(port)
        return port
    raise Failure(f"found no free port on {HOST} from {_CANDIDATES.start} to {_CANDIDATES.stop}")
