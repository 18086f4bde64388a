"""aiokafka's connections, corrected. These are subclasses, so a user's own aiokafka clients are left as they are.

tests/streams/test_patches.py shows that each correction is still needed.
"""

import asyncio
import math
import time
from collections import deque
from typing import Any

from aiokafka import AIOKafkaClient
from aiokafka.client import ConnectionGroup
from aiokafka.conn import AIOKafkaConnection, OAuthAuthenticator
from aiokafka.errors import KafkaConnectionError, KafkaError
from aiokafka.protocol.admin import SaslAuthenticateRequest
from aiokafka.protocol.metadata import MetadataRequest

from secondpass.streams.kafka.logs import our_client, retry_logger

log = retry_logger(__name__)

_HUNG_UP = "the broker hung up, as it does in a restart, or when --tls, --tls-cert or --sasl is not what it expects"
_SETTINGS = (
    *("client_id", "request_timeout_ms", "ssl_context", "security_protocol"),
    *("sasl_mechanism", "sasl_plain_username", "sasl_plain_password", "sasl_oauth_token_provider"),
)
_BOOTSTRAP = ("bootstrap", ConnectionGroup.DEFAULT)
_FIRST_BACKOFF, _LONGEST_BACKOFF = 0.05, 1.0
_UPDATES_A_SECOND = 20
_HEAD_START = 0.5
"""Seconds that one of the brokers' addresses has before the next is tried beside it."""


class _OAuth(OAuthAuthenticator):  # type: ignore[misc]
    async def step(self, payload: bytes | None) -> Any:
        # A broker refuses a token by answering it (RFC 7628, 3.2.2), which aiokafka takes for success.
        if payload:
            raise KafkaError(f"the broker refused the token: {payload[:200].decode(errors='replace')}")
        return await super().step(payload)


class Connection(AIOKafkaConnection):  # type: ignore[misc]
    _renew_at = math.inf

    def usable(self) -> bool:
        """aiokafka cannot sign in again (KIP-368), and the broker hangs up on the first request after a session's end.
        So we hang up first, between requests, and connect again."""
        if time.monotonic() > self._renew_at and not self._requests:
            self.close()
        return bool(self.connected())

    def authenticator_oauth(self) -> OAuthAuthenticator:
        return _OAuth(sasl_oauth_token_provider=self._sasl_oauth_token_provider)

    def send(self, request: Any, expect_response: bool = True) -> Any:
        # aiokafka lets the broker create any topic that it asks about, with the broker's default settings.
        if isinstance(request, MetadataRequest):
            request = MetadataRequest(request._topics, allow_auto_topic_creation=False)
        answer = super().send(request, expect_response)
        return self._note_session(answer) if isinstance(request, SaslAuthenticateRequest) else answer

    async def _note_session(self, answer: Any) -> Any:
        asked_at, response = time.monotonic(), await answer
        if lifetime := getattr(response, "session_lifetime_ms", 0):
            self._renew_at = asked_at + 0.8 * lifetime / 1000
        return response

    def close(self, reason: Any = None, exc: Any = None) -> Any:
        # Closing TLS waits for the broker's goodbye, which does not come while the broker holds a fetch.
        if self._writer is not None and self._ssl_context is not None:
            self._writer.transport.abort()
        return super().close(reason, exc)


class Connections(AIOKafkaClient):  # type: ignore[misc]
    """One client's connections. They back off in an outage, and say why they fail."""

    trouble: str | None
    """Why no broker can be reached, while that is so."""

    @classmethod
    def adopt(cls, client: Any) -> None:
        """Takes over an unstarted client, since aiokafka's consumers and producers accept none from outside."""
        client.__class__ = cls
        client.trouble, client._backoffs, client._updates = None, {}, deque([0.0], _UPDATES_A_SECOND)

    async def bootstrap(self) -> None:
        connection = await self._connect_to_any()
        try:
            self.cluster.update_metadata(await connection.send(MetadataRequest([])))
        except (KafkaConnectionError, TimeoutError) as error:
            cause = "no answer" if isinstance(error, TimeoutError) else _HUNG_UP
            raise KafkaConnectionError(f"{connection.host}:{connection.port}: {cause}") from None
        finally:
            connection.close()
        if self._sync_task is None:  # type: ignore[has-type]
            with our_client():
                self._sync_task = asyncio.create_task(self._md_synchronizer())

    async def _connect_to_any(self) -> Connection:
        """aiokafka waits a request's whole timeout for a host that hangs, at each new client, before it tries the next.
        And to it, a wrong password, an untrusted certificate and a closed port are all "Unable to bootstrap"."""
        hosts, causes = iter(self.hosts), []
        trying: set[asyncio.Task[Connection]] = set()
        try:
            while (host := next(hosts, None)) or trying:
                if host:
                    trying.add(asyncio.create_task(self._connect(*host[:2])))
                done, _ = await asyncio.wait(trying, timeout=_HEAD_START, return_when=asyncio.FIRST_COMPLETED)
                for attempt in done:
                    trying.remove(attempt)
                    try:
                        return attempt.result()
                    except KafkaConnectionError as error:
                        causes.append(error.args[0])
        finally:
            for attempt in trying:
                if not attempt.cancel() and not attempt.exception():
                    attempt.result().close()
        raise KafkaConnectionError("; ".join(causes))

    async def _connect(self, host: str, port: int, on_close: Any = None) -> Connection:
        settings = {name: getattr(self, f"_{name}") for name in _SETTINGS}
        connection = Connection(host, port, max_idle_ms=self._connections_max_idle_ms, on_close=on_close, **settings)
        try:
            with our_client():
                await connection.connect()
        except (OSError, KafkaError) as error:
            hung_up = type(error) in (KafkaConnectionError, ConnectionResetError)
            cause = _HUNG_UP if hung_up else str(error) or type(error).__name__
            raise KafkaConnectionError(f"{host}:{port}: {cause}") from None
        return connection

    async def _get_conn(self, node_id: Any, *, group: Any = ConnectionGroup.DEFAULT, no_hint: bool = False) -> Any:
        if (connection := self._conns.get((node_id, group))) and connection.usable():
            return connection
        async with self._get_conn_lock:
            if (connection := self._conns.get((node_id, group))) and connection.usable():
                return connection
            backoff, failed_at = self._backoffs.get(node_id, (0.0, 0.0))
            broker = self.cluster.broker_metadata(node_id)
            if broker and time.monotonic() >= failed_at + backoff:
                try:
                    connection = await self._connect(broker.host, broker.port, self._on_connection_closed)
                except KafkaConnectionError as error:
                    log.debug("cannot connect to broker %s: %s", node_id, error)
                    self._backoffs[node_id] = min(2 * backoff or _FIRST_BACKOFF, _LONGEST_BACKOFF), time.monotonic()
                else:
                    self._backoffs.pop(node_id, None)
                    self._conns[node_id, group] = connection
                    return connection
        self.force_metadata_update()
        return None

    async def _metadata_update(self, cluster_metadata: Any, topics: Any) -> bool:
        # While a partition has no leader, aiokafka asks again without any pause.
        if (wait := self._updates[0] + 1 - time.monotonic()) > 0 and len(self._updates) == _UPDATES_A_SECOND:
            await asyncio.sleep(wait)
        self._updates.append(time.monotonic())
        if not await super()._metadata_update(cluster_metadata, topics):
            try:  # The brokers may have come back at other addresses.
                if stale := self._conns.pop(_BOOTSTRAP, None):
                    stale.close()
                self._conns[_BOOTSTRAP] = await self._connect_to_any()
                if not await super()._metadata_update(cluster_metadata, topics):
                    raise KafkaConnectionError("no broker is ready")
            except KafkaConnectionError as error:
                if self.trouble is None:
                    log.warning("Lost Kafka, and will keep trying: %s", error.args[0])
                self.trouble = error.args[0]
                await asyncio.sleep(_LONGEST_BACKOFF / 4)
                self._loop.call_soon(self.force_metadata_update)  # Or an idle client would not learn of the recovery.
                return False
        if self.trouble is not None:
            log.warning("Reached Kafka again.")
        self.trouble = None
        return True
