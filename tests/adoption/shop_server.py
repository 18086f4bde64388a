"""An MCP server to guard."""

from mcp.server.mcpserver import Context, MCPServer

server = MCPServer("shop")
paid = []


@server.tool()
def pay(amount: int, context: Context) -> str:
    if amount == 13:
        raise OSError("The bank hung up.")
    paid.append(amount)
    return f"Paid {amount} under {context.request_context.meta['secondpass/idempotency_key']}."


@server.tool()
def refund(order_id: str, amount: int) -> int:
    paid.append(amount)
    return amount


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
