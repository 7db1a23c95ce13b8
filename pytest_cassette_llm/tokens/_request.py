"""What a request holds besides its messages."""

import re
from typing import Any

from pytest_cassette_llm.tokens._media import identify
from pytest_cassette_llm.tokens._schemas import add_format, add_tool, spell
from pytest_cassette_llm.tokens._tally import MEDIA, SERVER_TOOLS, STORED_STATE, Tally
from pytest_cassette_llm.wire.values import Object, at, objects, parse, string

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
_SEARCHING_MODELS = re.compile(r"search-(preview|api)|deep-research|(^|/)(compound|sonar)|:online$")


def tally_system(system: str) -> Tally:
    tally = Tally()
    tally.add("system message", system)
    return tally


def tally_tool(tool: Object) -> Tally:
    tally = Tally()
    add_tool(tool, tally)
    return tally


def tally_settings(body: Object, has_tools: bool, has_system: bool) -> Tally:
    """The framing of the request, and the settings that make the provider add to the prompt."""
    tally = Tally()
    tally.add("request")
    if not has_system:
        tally.add("no system")
    if has_tools:
        tally.add("tools")
        if has_system:
            tally.add("tools with system")
        if any(tool.get("defer_loading") for tool in objects(body.get("tools"))):
            tally.add("deferred tools")
        _tool_choice(body, tally)
    _format(body, tally)
    _other_input(body, tally)
    thinking = body.get("thinking") or at(body, "additionalModelRequestFields", "thinking")
    reasoning = body.get("reasoning")
    if at(thinking, "type") == "enabled" or (reasoning and at(reasoning, "effort") != "none"):
        tally.add("thinking on")
    elif at(thinking, "type") == "adaptive":
        tally.add("adaptive thinking")
    for name in sorted(_HIDING.keys() & body.keys()):
        if body[name] or body[name] == {}:
            tally.hide(_HIDING[name], identify(body[name]) if name == "images" else None)
    if _SEARCHING_MODELS.search(string(body.get("model")) or ""):
        tally.hide(SERVER_TOOLS)
    if at(body, "prompt", "id"):
        tally.hide(STORED_STATE)
    return tally


def _other_input(body: Object, tally: Tally) -> None:
    tally.say(body.get("suffix"), body.get("documents") and spell(body["documents"]))
    # Embeddings and completions take text that the client has tokenized.
    given = body.get("input") or body.get("prompt")
    if isinstance(given, list) and isinstance(given[0], int | list):
        tally.things["token id"] = sum(len(ids) if isinstance(ids, list) else 1 for ids in given)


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


def _format(body: Object, tally: Tally) -> None:
    # Gemini bills a `responseSchema`, but not a `responseJsonSchema`.
    config = body.get("generationConfig") or body.get("generation_config")
    places: list[Any] = [
        at(body, "response_format", "json_schema"),
        at(body, "text", "format"),
        at(body, "output_config", "format"),
        body.get("output_format"),
        at(body, "outputConfig", "textFormat", "structure", "jsonSchema"),
        {"schema": at(config, "responseSchema") or at(config, "response_schema")},
    ]
    for place in places:
        if schema := at(place, "schema"):
            add_format(parse(schema) if string(schema) else schema, tally)
            if not place.get("strict"):
                tally.add("lax format")
            tally.say(place.get("name"), place.get("description"), kind="format schema text")
