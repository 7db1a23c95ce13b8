"""An MCP server with one tool, whose result is different on every call."""

import random

from mcp.server.mcpserver import MCPServer

server = MCPServer("weather")


@server.tool()
def get_weather(city: str) -> str:
    """Get the current weather in a city."""
    return f"{random.randint(10, 30)} degrees and sunny"


if __name__ == "__main__":
    server.run()
