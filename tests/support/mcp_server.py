"""An MCP server whose tool gives another result on each call. It runs on `mcp` 1 and 2."""

import itertools
import os

try:
    from mcp.server.mcpserver import MCPServer
except ImportError:
    from mcp.server.fastmcp import FastMCP as MCPServer


def new_server(ran, name="Order Desk"):
    """`ran` is a list, to which each tool that runs adds its argument."""
    server, numbers = MCPServer(name, log_level="CRITICAL"), itertools.count(1)

    @server.tool()
    def look_up(order: str) -> str:
        """Say where an order is."""
        ran.append(order)
        if order == "lost":
            raise ValueError("no such order")
        return f"{order} is at stop {next(numbers)} of {name}, says {os.getpid()}"

    @server.resource("desk://hours")
    def hours() -> str:
        return "9 to 5"

    @server.prompt()
    def greet(who: str) -> str:
        return f"Greet {who}"

    return server


if __name__ == "__main__":
    new_server([]).run()
