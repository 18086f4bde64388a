"""Stands between an MCP host and a server, and lets a tool run only once the gate has approved the call."""

from secondpass.integrations.mcp.connection import relay
from secondpass.integrations.mcp.http import http_app
from secondpass.integrations.mcp.proxy_server import proxy
from secondpass.integrations.mcp.tools import GuardedTools, from_meta

__all__ = ["GuardedTools", "from_meta", "http_app", "proxy", "relay"]
