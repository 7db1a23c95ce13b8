"""What a request holds besides its messages."""

from typing import Any

from pytest_cassette_llm.tokens._media import identify
from pytest_cassette_llm.tokens._schemas import add_format, add_tool, spell
from pytest_cassette_llm.tokens._tally import MEDIA, SERVER_TOOLS, STORED_STATE, Tally
from pytest_cassette_llm.wire.json_values import Object, at, parse, string
from pytest_cassette_llm.wire.prompt import Prompt

_HIDING = {
    "previous_response_id": STORED_STATE,
    "conversation": STORED_STATE,
    "cachedContent": STORED_STATE,
    "cached_content": STORED_STATE,
    "context": STORED_STATE,
    "preset": STORED_STATE,
    "mcp_servers": SERVER_TOOLS,
    "web_search_options": SERVER_TOOLS,
    "search_settings": SERVER_TOOLS,
    "search_parameters": SERVER_TOOLS,
    "data_sources": SERVER_TOOLS,
    "plugins": SERVER_TOOLS,
    "images": MEDIA,
}
_SEARCHING_MODELS = (
    "search-preview",
    "search-api",
    "deep-research",
    "compound",
    "sonar",
    ":online",
)


def tally_system(system: str) -> Tally:
    tally = Tally()
    tally.add("system message", system)
    return tally


def tally_tool(tool: Object) -> Tally:
    tally = Tally()
    add_tool(tool, tally)
    return tally


def tally_settings(prompt: Prompt, has_tools: bool, has_system: bool) -> Tally:
    """The framing of the request, and the settings that make the provider add to the prompt."""
    tally = Tally()
    tally.add("request")
    if not has_system:
        tally.add("no system")
    if has_tools:
        tally.add("tools")
        if has_system:
            tally.add("tools with system")
        if any([tool.get("defer_loading") for tool in prompt.tools]):  # noqa: C419
            tally.add("deferred tools")
        _tool_choice(prompt.body, tally)
    if any(map((prompt.model or "").__contains__, _SEARCHING_MODELS)):
        tally.hide(SERVER_TOOLS)
    for name in sorted(_FIELDS.intersection(prompt.body)):
        if (value := prompt.body[name]) or value == {}:
            _setting(name, value, tally)
    return tally


_FIELDS = frozenset(_HIDING).union(
    ("response_format", "text", "output_config", "output_format", "outputConfig"),
    ("generationConfig", "generation_config", "additionalModelRequestFields"),
    ("thinking", "reasoning", "suffix", "documents", "input", "prompt"),
)


def _setting(name: str, value: Any, tally: Tally) -> None:
    match name:
        case "response_format":
            _format(at(value, "json_schema"), tally)
        case "text" | "output_config":
            _format(at(value, "format"), tally)
        case "output_format":
            _format(value, tally)
        case "outputConfig":
            _format(at(value, "textFormat", "structure", "jsonSchema"), tally)
        case "generationConfig" | "generation_config":
            # Gemini bills a `responseSchema`, but not a `responseJsonSchema`.
            _format({"schema": at(value, "responseSchema") or at(value, "response_schema")}, tally)
        case "additionalModelRequestFields":
            _setting("thinking", at(value, "thinking"), tally)
        case "thinking" if at(value, "type") == "enabled":
            tally.add("thinking on")
        case "thinking" if at(value, "type") == "adaptive":
            tally.add("adaptive thinking")
        case "reasoning" if value and at(value, "effort") != "none":
            tally.add("thinking on")
        case "suffix" | "documents":
            tally.say(spell(value, tally))
        case "prompt" if at(value, "id"):
            tally.hide(STORED_STATE)
        case "input" | "prompt" if isinstance(value, list) and isinstance(value[0], int | list):
            # Embeddings and completions take text that the client has tokenized.
            tally.count("token id", sum(len(ids) if isinstance(ids, list) else 1 for ids in value))
            tally.marks.append(str(value))
        case _ if name in _HIDING:
            tally.hide(_HIDING[name], identify(value) if name == "images" else None)


def _tool_choice(body: Object, tally: Tally) -> None:
    choice = body.get("tool_choice") or body.get("function_call")
    choice = choice or at(body, "toolConfig", "toolChoice")
    if isinstance(choice, dict):
        choice = choice.get("mode") or choice.get("type") or next(iter(choice), None)
    mode = str(choice).lower()
    if mode in ("any", "required", "tool", "function", "name"):
        tally.add("forced tool")
    if mode in ("tool", "function", "name"):
        tally.add("named tool")


def _format(place: Any, tally: Tally) -> None:
    if schema := at(place, "schema"):
        add_format(parse(schema) if string(schema) else schema, tally)
        if not place.get("strict"):
            tally.add("lax format")
        tally.say(place.get("name"), place.get("description"), kind="format schema text")
