"""What every request must pass, and what every response carries."""

import logging
from collections.abc import Awaitable, Callable

from aiohttp import web
from aiohttp.typedefs import Middleware
from aiokafka.errors import KafkaError
from pydantic import ValidationError
from yarl import URL

from secondpass.ops.console.options import Options
from secondpass.schemas import wire
from secondpass.schemas.base import explain
from secondpass.schemas.hosts import is_loopback
from secondpass.streams.client.reviewer import Unanswered

log = logging.getLogger(__name__)
Handler = Callable[[web.Request], Awaitable[web.StreamResponse]]

_HEADERS = {
    # Trusted Types with no policy make every way of turning a string into markup throw.
    "Content-Security-Policy": "default-src 'none'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; "
    "script-src 'self'; style-src 'self'; img-src 'self'; "
    "connect-src 'self'; require-trusted-types-for 'script'; trusted-types 'none'",
    "Cache-Control": "no-store",
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}


class Problem(Exception):
    """Ends a request with `{"error": …}`."""

    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status


def answer(value: object, status: int = 200) -> web.Response:
    return web.Response(body=wire.dumps(value), status=status, content_type="application/json")


async def add_headers(_: web.Request, response: web.StreamResponse) -> None:
    for name, value in _HEADERS.items():
        response.headers.setdefault(name, value)


def checks(options: Options) -> Middleware:
    public = URL(options.url) if options.url else None

    def check(request: web.Request) -> None:
        try:
            asked = URL(f"http://{request.headers.get('Host', '')}")
        except ValueError:
            asked = URL()
        # A name that an attacker points at this address would make their page our own origin.
        if not (is_loopback(asked.host) or (public and asked.host == public.host)):
            raise Problem(421, "This console does not answer to that host name. See --url.")
        if request.method in ("GET", "HEAD"):
            return
        ours = (None, f"http://{request.host}", public and str(public.origin()))
        foreign = request.headers.get("Sec-Fetch-Site", "same-origin") != "same-origin"
        if foreign or request.headers.get("Origin") not in ours:
            raise Problem(403, "The request came from another site.")
        # No form can send this type, and another site's script would need a preflight, which is never granted.
        if request.content_type != "application/json":
            raise Problem(415, "Send JSON, with Content-Type: application/json.")

    @web.middleware
    async def middleware(request: web.Request, handler: Handler) -> web.StreamResponse:
        try:
            if request.path != "/healthz":  # Probes come by address, and learn nothing.
                check(request)
            return await handler(request)
        except Problem as problem:
            return answer({"error": str(problem)}, problem.status)
        except ValidationError as error:
            return answer({"error": explain(error)}, 400)
        except wire.NotJson as error:
            return answer({"error": str(error)}, 400)
        except web.HTTPClientError as error:
            return answer({"error": error.reason}, error.status)
        except Unanswered as error:
            return answer({"status": "unknown", "error": str(error)}, 504)
        except KafkaError as error:
            log.warning("Kafka failed a request: %r", error)
            return answer({"status": "unknown", "error": f"Kafka failed, so the outcome is unknown: {error}"}, 502)

    return middleware
