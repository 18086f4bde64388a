"""Every patch to a library, and every reach into one. Each patch has a test that fails once it is no longer needed."""

import asyncio
from contextvars import ContextVar
from typing import Any

from aiokafka import AIOKafkaClient
from aiokafka import client as client_module
from aiokafka.conn import AIOKafkaConnection, OAuthAuthenticator
from aiokafka.consumer.fetcher import READ_COMMITTED, PartitionRecords
from aiokafka.errors import KafkaConnectionError, KafkaError
from aiokafka.record.memory_records import MemoryRecords

original_contains_abort_marker = PartitionRecords._contains_abort_marker
original_bootstrap, original_create_conn = AIOKafkaClient.bootstrap, client_module.create_conn
_connection_failure: ContextVar[str] = ContextVar("connection_failure")
_HUNG_UP = "the broker hung up, as it does when --tls, --tls-cert or --sasl is not what it expects"
original_oauth_step, original_close = OAuthAuthenticator.step, AIOKafkaConnection.close


def _contains_abort_marker(self: Any, batch: Any) -> bool:
    try:
        return bool(original_contains_abort_marker(self, batch))
    except KafkaError:
        return False


async def _create_conn(*arguments: Any, **options: Any) -> Any:
    _connection_failure.set(_HUNG_UP)
    try:
        return await original_create_conn(*arguments, **options)
    except Exception as error:
        hung_up = type(error) in (KafkaConnectionError, ConnectionResetError)
        _connection_failure.set(_HUNG_UP if hung_up else str(error) or type(error).__name__)
        raise


def _close(self: Any, *arguments: Any, **options: Any) -> Any:
    if self._writer is not None and self._ssl_context is not None:
        self._writer.transport.abort()
    return original_close(self, *arguments, **options)


async def _oauth_step(self: Any, payload: bytes | None) -> Any:
    if payload:
        raise KafkaError(f"the broker refused the token: {payload[:200].decode(errors='replace')}")
    return await original_oauth_step(self, payload)


async def _bootstrap(self: Any) -> None:
    try:
        await original_bootstrap(self)
    except KafkaConnectionError:
        servers = ", ".join(f"{host}:{port}" for host, port, _ in self.hosts)
        raise KafkaConnectionError(f"{servers}: {_connection_failure.get('no address')}") from None


def apply() -> None:
    # Closing TLS waits for the broker's goodbye, which does not come while it holds a fetch: seconds on each take-over.
    AIOKafkaConnection.close = _close
    # A broker refuses a token by answering it (RFC 7628, 3.2.2), which aiokafka takes for success.
    OAuthAuthenticator.step = _oauth_step
    # A wrong password, an untrusted certificate and a closed port would all be "Unable to bootstrap".
    AIOKafkaClient.bootstrap, client_module.create_conn = _bootstrap, _create_conn
    # Compaction can leave a control batch empty, which would crash every read_committed reader that meets it.
    PartitionRecords._contains_abort_marker = _contains_abort_marker


def client_of(consumer: Any) -> AIOKafkaClient:
    return consumer._client


def transactional_identity(producer: Any) -> tuple[str, int, int]:
    """A started producer's transactional id, producer id and epoch."""
    manager = producer._txn_manager
    return manager.transactional_id, manager.producer_id, manager.producer_epoch


def committed_records(source: Any, fetched: bytes | None, aborted: Any, offset: int) -> tuple[list[Any], int]:
    """Those from `offset` on, read as a read_committed consumer would, and the offset to fetch next."""
    records = PartitionRecords(source, MemoryRecords(fetched or b""), aborted, offset, None, None, True, READ_COMMITTED)
    return list(records), records.next_fetch_offset


def ignore_abandoned_futures(loop: asyncio.AbstractEventLoop, context: dict[str, Any]) -> None:
    """An event loop's exception handler. A failed producer leaves its error in many futures that nobody can await."""
    if not ("future" in context and isinstance(context.get("exception"), KafkaError)):
        loop.default_exception_handler(context)


async def abandon(client: Any, stopping: asyncio.Future[Any]) -> None:
    """Ends a client whose `stop` hangs or fails. aiokafka has no way to give up on what it is retrying."""
    stopping.cancel()
    owners = [getattr(client, name, None) for name in ("_sender", "_message_accumulator", "_fetcher", "_coordinator")]
    for task in asyncio.all_tasks():
        frame = getattr(task.get_coro(), "cr_frame", None)
        if frame is not None and any(owner is not None and frame.f_locals.get("self") is owner for owner in owners):
            task.cancel()
    # Never awaited directly: it waits on futures that we have just cancelled, and that would cancel our caller.
    closing = asyncio.ensure_future((getattr(client, "client", None) or client._client).close())
    closing.add_done_callback(lambda task: task.cancelled() or task.exception())
    await asyncio.wait([closing], timeout=1)
    closing.cancel()
