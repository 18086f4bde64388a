"""One run of a guarded tool, from its approval to the report of what came of it."""

import inspect
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from datetime import date
from decimal import Decimal
from enum import Enum
from typing import Any, TypeVar
from uuid import UUID

from pydantic import BaseModel

from secondpass.schemas import wire
from secondpass.schemas.proposal import Proposal
from secondpass.schemas.verdict import Verdict
from secondpass.streams.client.approval import approved_arguments, plain
from secondpass.streams.client.asynchronous import AsyncClient, Status
from secondpass.streams.client.errors import NothingHappened, Stopped, correction, refusal
from secondpass.streams.kafka.logs import retry_logger

log = retry_logger(__name__)

T = TypeVar("T")
_REPORT_TIMEOUT = 10
"""How long a tool's output is held back. The client then goes on reporting in the background."""
_verdict: ContextVar[Verdict] = ContextVar("verdict")


def current_verdict() -> Verdict:
    """Inside a guarded tool, its approval. Give `idempotency_key` to whatever moves the money."""
    try:
        return _verdict.get()
    except LookupError:
        raise RuntimeError("no guarded tool is running") from None


def with_correction(output: T) -> T | str:
    """Inside a guarded tool: its output for the model, with a line that says so if a person corrected the arguments."""
    note = correction(current_verdict())
    return f"{output}\n{note}" if note and isinstance(output, str) else output


def as_text(output: Any) -> str | None:
    """Text as it is, and data as JSON. Nothing else is touched: reading an iterator or a file would use it up."""
    if isinstance(output, str):
        note = correction(current_verdict())
        return output.removesuffix(f"\n{note}") if note else output  # A repeat is told of it anyway.
    return wire.dumps(plain(output)).decode() if output is not None and _is_data(output) else None


def _is_data(value: Any) -> bool:
    if isinstance(value, BaseModel):
        value = vars(value)
    if isinstance(value, dict | list | tuple):
        return all(map(_is_data, value.values() if isinstance(value, dict) else value))
    return value is None or isinstance(value, str | int | float | Decimal | date | UUID | Enum)


class Attempt:
    """Raises NotRun unless the verdict lets this call run the action. From then on, the gate is owed a report."""

    def __init__(self, verdict: Verdict, suspends: tuple[type[BaseException], ...]) -> None:
        if why := refusal(verdict):
            raise why
        self._verdict, self._suspends = verdict, suspends
        self._status: Status | None = "unknown"
        """None gives the approval back."""
        self._detail: str | None = None

    def __enter__(self) -> None:
        self._token = _verdict.set(self._verdict)

    def __exit__(self, _: object, error: BaseException | None, __: object) -> None:
        _verdict.reset(self._token)
        if isinstance(error, self._suspends):
            self._status = None
        elif isinstance(error, NothingHappened) or (isinstance(error, Stopped) and error.verdict is self._verdict):
            self._status, self._detail = "failed", str(error)
        elif error is not None:  # Only its type: the text may hold secrets, and the audit trail keeps it.
            self._detail = f"The tool raised {type(error).__name__}."

    def arguments(self, proposal: Proposal) -> dict[str, Any]:
        return approved_arguments(proposal, self._verdict)

    def returned(self, output: T, failed: Callable[[T], bool], text: Callable[[T], str | None] | None) -> T:
        if failed(output):
            self._detail = "The tool returned an error."
        elif inspect.isawaitable(output):
            self._detail = "The tool returned before it had finished."
        else:
            self._status = "succeeded"
            with suppress(Exception):  # The tool has acted, whether or not its output can be written down.
                self._detail = text(output) if text else None
        return output

    async def report(self, client: AsyncClient) -> None:
        if self._status is None:
            await client.give_back(self._verdict, timeout=_REPORT_TIMEOUT)
        else:
            await client.report(self._verdict, self._status, self._detail, timeout=_REPORT_TIMEOUT)

    @contextmanager
    def reporting(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:  # The tool has acted. Raising would invite a second try.
            log.warning("Could not report %r as %s yet: %s", self._verdict.id, self._status or "not run", error)
