"""Tell whether a provider ran one of its own tools, such as a web search, for a reply."""

import re
from collections.abc import Iterable

# These are looked for in the reply's JSON text, so a stream need not be parsed. Inside a string a
# quote is escaped, so nothing that the model says can match.
_SIGNS = re.compile(
    rb'"type":\s*"(?:(?:server|mcp)_tool_use'  # Anthropic
    rb'|(?!function|custom_tool|computer)\w+_call|mcp_list_tools)"'  # OpenAI's Responses
    rb'|"(?:toolUsePromptTokenCount|webSearchQueries|executableCode|urlMetadata)":'  # Gemini
)


def ran_server_tool(chunks: Iterable[bytes]) -> bool:
    """Return whether a reply, given as its body or its frames, shows that a server tool ran."""
    return any(_SIGNS.search(chunk) for chunk in chunks)
