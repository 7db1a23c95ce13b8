"""Read the calls and results of tools that a provider defines, such as a search or a shell.

Providers add such tools all the time, so a block is known by the form of its kind and by the usual
names of its fields. An answer and the history that sends it back are both read here, so that they
read the same.
"""

import re
from collections.abc import Iterable
from typing import Any, NamedTuple

from pytest_cassette_llm.wire.json_values import Object, parse, string

_CALL_KINDS = ("_tool_use", "_call", "toolCall", "executableCode")
_RESULT_KINDS = ("_result", "_output", "toolResponse", "codeExecutionResult")
_ARGUMENT_FIELDS = ("input", "arguments", "args", "action", "actions", "operation")
_RESULT_FIELDS = ("content", "output", "outputs", "results", "result", "response", "tools", "error")
_GEMINI_NAMES = {"executableCode": "code_execution", "codeExecutionResult": "code_execution"}


class ToolStep(NamedTuple):
    """A call of a tool, or its result."""

    is_result: bool
    name: str
    value: Any


def tool_steps(kind: str, source: Object) -> list[ToolStep]:
    """Return the call, the result or both that a block holds. Any other block holds neither."""
    fields = source[kind] if isinstance(source.get(kind), dict) else source  # Gemini nests them
    name = string(fields.get("name") or fields.get("toolType")) or _name_in(kind)
    result = _first(fields, _RESULT_FIELDS)
    if kind.endswith(_RESULT_KINDS):
        return [ToolStep(True, name, result)]
    if not kind.endswith(_CALL_KINDS):
        return []
    steps = [ToolStep(False, name, call_arguments(fields))]
    # A generated image is a long run of base64, which says nothing to a reader.
    if result is not None and kind != "image_generation_call":
        steps.append(ToolStep(True, name, result))
    return steps


def call_arguments(call: Object) -> Any:
    """Return the arguments of a call, as data."""
    arguments = _first(call, _ARGUMENT_FIELDS)
    if arguments is None:
        return {name: call[name] for name in ("code", "queries") if call.get(name)}
    if isinstance(arguments, str):
        return parse(arguments) or arguments
    return arguments


def _name_in(kind: str) -> str:
    name = _GEMINI_NAMES.get(kind, kind)
    for ending in ("_result", "_output", "_call", "_tool"):
        name = name.removesuffix(ending)
    return name


def _first(fields: Object, names: tuple[str, ...]) -> Any:
    return next((fields[name] for name in names if fields.get(name)), None)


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
