"""An MCP server to guard."""

from typing import Annotated, Any

import anyio
from mcp import types
from mcp.server.mcpserver import Context, MCPServer
from pydantic import Field

server = MCPServer("shop")
paid = []


@server.tool()
def pay(amount: int, context: Context, urgent: bool = False, notes: list[str] | str = "") -> str:
    if amount == 13:
        raise OSError("The bank hung up.")
    paid.append(amount)
    return f"Paid {amount} under {context.request_context.meta['secondpass/idempotency_key']}."


@server.tool()
def refund(order_id: str, amount: int) -> int:
    paid.append(amount)
    return amount


@server.tool()
async def send_coupon(
    percent: Annotated[int, Field(json_schema_extra={"x-mcp-header": "Percent"})], context: Context
) -> dict[str, Any] | types.InputRequiredResult:
    """Asks the user first, in the sessionless protocol's way, and tells what it was sent."""
    if not context.input_responses:
        form = types.ElicitRequestFormParams(message="Sure?", requested_schema={"type": "object", "properties": {}})
        return types.InputRequiredResult(input_requests={"sure": types.ElicitRequest(params=form)})
    await context.report_progress(1, 2)
    paid.append(percent)
    return {"meta": sorted(key for key in context.request_context.params["_meta"] if "modelcontext" not in key)}


@server.tool()
async def announce(context: Context) -> None:
    await context.notify_tools_changed()


@server.tool()
async def hang() -> None:
    paid.append(1)
    try:
        await anyio.sleep_forever()
    finally:
        paid.append(-1)


@server.tool()
def total() -> int:
    return sum(paid)


@server.resource("shop://terms")
def terms() -> str:
    return "Thirty days."


@server.prompt()
def greet(name: str) -> str:
    return f"Hello, {name}."


if __name__ == "__main__":
    server.run()
