"""What the commands that speak for a person share: their options, and how they wait for the gate."""

from collections.abc import Callable, Coroutine, Iterator
from contextlib import ExitStack, contextmanager
from typing import TYPE_CHECKING, Annotated, Any, TypeVar

import typer

from secondpass.ops.commands.options import option
from secondpass.ops.terminal.failure import Failure
from secondpass.ops.terminal.output import print_json, progress, remark, say

if TYPE_CHECKING:
    from secondpass.schemas.resolution import Receipt
    from secondpass.schemas.state import Table
    from secondpass.streams.kafka.cluster import Cluster
    from secondpass.streams.views.cases import Cases

Result = TypeVar("Result")

By = Annotated[str, option("by", "Who decides. It goes in the audit.", metavar="NAME")]
Note = Annotated[str | None, typer.Option(help="Why. It goes in the audit.")]
Timeout = Annotated[float, option("timeout", "How long to wait for the gate.", of="desk", min=0.1, metavar="SECONDS")]


def run(work: Coroutine[Any, Any, Result]) -> Result:
    import asyncio

    from pydantic import ValidationError

    from secondpass.schemas.base import explain
    from secondpass.streams.client.reviewer import Unanswered
    from secondpass.streams.kafka.cluster import NoGate

    try:
        return asyncio.run(work)
    except ValidationError as error:
        raise Failure(explain(error)) from None
    except (NoGate, Unanswered) as error:
        raise Failure(str(error)) from None


def resolve(cluster: "Cluster", timeout: float, decision: Any, by: str, note: str | None, **fields: Any) -> "Receipt":
    from secondpass.schemas.resolution import Resolution, request_id
    from secondpass.streams.client.reviewer import ReviewerClient

    async def ask() -> "Receipt":
        resolution = Resolution(request_id=request_id(), decision=decision, by=by, note=note, **fields)
        async with ReviewerClient(cluster, timeout) as client:
            return await client.resolve(resolution)

    return run(ask())


def report_receipt(receipt: "Receipt", as_json: bool) -> None:
    from secondpass.ops.cases.printing import print_verdict

    if as_json:
        print_json(receipt)
    if receipt.status in ("applied", "previewed"):
        if not as_json:
            say(receipt.detail)
            if receipt.spot_check and receipt.verdict:
                print_verdict(receipt.verdict, None, "what the gate had said")
        return
    remark(f"Refused: {receipt.detail}" if receipt.refusal else receipt.detail)
    if not as_json and receipt.verdict and not receipt.verdict.final and receipt.refusal in (None, "changed"):
        print_verdict(receipt.verdict, None, f"now in {receipt.verdict.queue}")
    raise typer.Exit(1)


def read_state(cluster: "Cluster", *tables: "Table") -> "Cases":
    from secondpass.streams.views.following import snapshot

    with reading_state() as report:
        return run(snapshot(cluster, *tables, progress=report))


@contextmanager
def reading_state() -> Iterator[Callable[[int, int], None]]:
    """A progress bar for loading the state. It appears with the first batch, when the total is known."""
    with ExitStack() as stack:
        advance, shown = None, 0

        def report(done: int, total: int) -> None:
            nonlocal advance, shown
            advance = advance or stack.enter_context(progress("Reading the gate's state", total))
            advance(done - shown)
            shown = done

        yield report
