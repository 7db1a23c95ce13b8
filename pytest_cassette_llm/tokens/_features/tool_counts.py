"""Count what tool definitions and output formats hold.

Providers rewrite a JSON schema before the model reads it, each in its own way: as TypeScript, as
JSON, or as bare names. So a schema's parts are counted apart, and the rates say what each costs.
"""

from typing import Any

from pytest_cassette_llm.tokens._features.base64_text import spell
from pytest_cassette_llm.tokens._features.tally import SERVER_TOOLS, Tally
from pytest_cassette_llm.wire.json_values import at, one_or_many
from pytest_cassette_llm.wire.messages import ServerTool, Tool
from pytest_cassette_llm.wire.prompt_options import OutputFormat


def tally_tool(tool: Tool) -> Tally:
    """Return the tally of one item of a request's list of tools."""
    tally = Tally()
    add_tool(tool, tally)
    return tally


def add_tool(tool: Tool, tally: Tally) -> None:
    """Count each function that `tool` defines."""
    for member in tool.members:
        if isinstance(member, ServerTool):
            tally.hide(SERVER_TOOLS, member.kind)
            continue
        tally.add("tool")
        tally.add_text(member.name)
        if member.description:
            tally.add("tool description")
            tally.add_text(member.description)
        if member.strict:
            tally.add("strict tool")
        if at(member.schema, "properties"):
            tally.add("tool with parameters")
        _SchemaCounter(tally, "").add(member.schema)


def add_format(output_format: OutputFormat, tally: Tally) -> None:
    """Count the schema that an answer must follow."""
    tally.add("format")
    # A provider may show this schema in another way than a tool's, so it has rates of its own.
    _SchemaCounter(tally, "format ").add(output_format.schema)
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
