"""Count what tool definitions and output formats hold.

Providers rewrite a JSON schema before the model reads it, each in its own way. Where that layout is
known, the schema is written out in it and priced as text. Otherwise its parts are counted apart,
and the rates say what each costs.
"""

import functools
from typing import Any

from pytest_cassette_llm.tokens._features.base64_text import spell
from pytest_cassette_llm.tokens._features.layouts import as_json, as_typescript
from pytest_cassette_llm.tokens._features.style import EDITION_1, PromptStyle
from pytest_cassette_llm.tokens._features.tally import OFFERED_TOOLS, SERVER_TOOLS, Tally
from pytest_cassette_llm.wire.json_values import at, one_or_many
from pytest_cassette_llm.wire.messages import Function, ServerTool, Tool
from pytest_cassette_llm.wire.prompt_options import OutputFormat


@functools.lru_cache(maxsize=256)  # The tests of a suite mostly send the same tools.
def tally_tool(tool: Tool, style: PromptStyle = EDITION_1) -> Tally:
    """Return the tally of one item of a request's list of tools."""
    tally = Tally(style)
    add_tool(tool, tally)
    return tally


def add_tool(tool: Tool, tally: Tally) -> None:
    """Count each function that `tool` defines."""
    for member in tool.members:
        if isinstance(member, ServerTool):
            _add_server_tool(member, tally)
        else:
            _add_function(member, tally)


def _add_server_tool(tool: ServerTool, tally: Tally) -> None:
    # Gemini's tools have no type, but one field that is named after the tool.
    fields = [name for name, value in tool.source.items() if value is not None]
    kind = tool.source.get("type") or " ".join(map(str, fields))
    if kind in tally.style.server_tools:
        tally.add(f"offered {kind}")
        tally.hide(OFFERED_TOOLS)
    else:
        tally.hide(SERVER_TOOLS, tool.kind)


def _add_function(function: Function, tally: Tally) -> None:
    tally.add("tool")
    if function.description:
        tally.add("tool description")
    if function.strict:
        tally.add("strict tool")
    if at(function.schema, "properties"):
        tally.add("tool with parameters")

    layout = tally.style.tools
    if layout == "parts":
        tally.add_text(function.name, function.description)
        _SchemaCounter(tally, "").add(function.schema)
        if function.result_schema and tally.style.edition > 1:
            tally.add("result schema")
            _SchemaCounter(tally, "").add(function.result_schema)
    elif layout == "typescript":
        tally.add_text(as_typescript(function, tally), kind="tool text")
    else:
        fields = {"name": function.name, "description": function.description}
        text = as_json({**fields, "parameters": function.schema or {}}, layout, tally)
        tally.add_text(text, kind="tool text")


def add_format(output_format: OutputFormat, tally: Tally) -> None:
    """Count the schema that an answer must follow."""
    tally.add("format")
    # A provider may show this schema in another way than a tool's, so it has rates of its own.
    layout = tally.style.formats
    if layout == "parts":
        _SchemaCounter(tally, "format ").add(output_format.schema)
    else:
        if layout == "bare json" and not output_format.strict:
            # No rule of such a schema is enforced, so the model is shown them all.
            layout = "compact json"
        tally.add_text(as_json(output_format.schema, layout, tally), kind="format text")
    if not output_format.strict:
        tally.add("lax format")
    tally.add_text(output_format.name, output_format.description, kind="format schema text")


class _SchemaCounter:
    """This walks a JSON schema, and counts its parts under names that start with `prefix`."""

    def __init__(self, tally: Tally, prefix: str) -> None:
        self._tally = tally
        self._prefix = prefix

    def add(self, schema: Any, depth: int = 0) -> None:
        if not isinstance(schema, dict):
            return
        if depth and schema.get("properties") and self._tally.style.edition > 1:
            # Gemini 2.5 declares a type of its own for each of these.
            self._count("nested object")
        for keyword, value in schema.items():
            match keyword:
                case "properties" | "$defs" | "definitions" if isinstance(value, dict):
                    for name, member in value.items():
                        self._count("property", name)
                        self.add(member, depth + 1)
                case "description" if value:
                    # Some providers leave out the descriptions inside nested objects.
                    self._count("description", value, "nested text" if depth > 1 else "schema text")
                case "enum" | "const":
                    members = value if isinstance(value, list) else [value]
                    for member in members:
                        self._count("enum value", member)
                case "required" if isinstance(value, list):
                    for name in value:
                        self._count("required", name, "keyword text")
                case "items" | "prefixItems" | "anyOf" | "any_of" | "oneOf" | "allOf":
                    for member in one_or_many(value):
                        self._count("subschema")
                        self.add(member, depth + 1)
                case "$ref":
                    self._count("reference", value, "keyword text")
                case "title" if not schema.get("description"):
                    # A provider that drops titles may still show one in place of a description.
                    self._count("lone title", value, "keyword text")
                case "title" | "default":
                    self._count(keyword, value, "keyword text")
                case "additionalProperties" if value is False:
                    self._count("closed object")
                case "type" | "description":
                    # Nearly every property has a type, so the rate for a property includes it.
                    pass
                case _:
                    self._count("keyword", value, "keyword text")

    def _count(self, thing: str, value: Any = None, kind: str = "schema text") -> None:
        self._tally.add(self._prefix + thing)
        if value is not None:
            self._tally.add_text(spell(value, self._tally), kind=self._prefix + kind)
