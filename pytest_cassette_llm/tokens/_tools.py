"""Count the features of tool definitions and output formats.

Providers rewrite a JSON schema before the model reads it, each in its own way. Where that layout is
known, the schema is written out in it and priced as text. Otherwise its parts are counted apart,
and the rates say what each costs.
"""

import functools
import json
from typing import Any

from pytest_cassette_llm.tokens._tally import (
    OFFERED_TOOLS,
    PLAIN_STYLE,
    SERVER_TOOLS,
    PromptStyle,
    Tally,
    spell,
    without_base64,
)
from pytest_cassette_llm.wire.json_values import at, one_or_many
from pytest_cassette_llm.wire.messages import Function, ServerTool, Tool
from pytest_cassette_llm.wire.prompt_options import OutputFormat


@functools.lru_cache(maxsize=256)  # The tests of a suite mostly send the same tools.
def tally_tool(tool: Tool, style: PromptStyle = PLAIN_STYLE) -> Tally:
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
        tally.add_unsized(OFFERED_TOOLS)
    else:
        tally.add_unsized(SERVER_TOOLS, tool.kind)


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
        if function.result_schema:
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
    strict = tally.style.strict_by_default if output_format.strict is None else output_format.strict
    if layout == "parts":
        _SchemaCounter(tally, "format ").add(output_format.schema)
    else:
        if layout == "bare json" and not strict:
            # No rule of such a schema is enforced, so the model is shown them all.
            layout = "compact json"
        tally.add_text(as_json(output_format.schema, layout, tally), kind="format text")
    if not strict:
        tally.add("lax format")
    tally.add_text(output_format.name, output_format.description, kind="format schema text")


class _SchemaCounter:
    """Counts the parts of a JSON schema, under names that start with `prefix`."""

    def __init__(self, tally: Tally, prefix: str) -> None:
        self._tally = tally
        self._prefix = prefix

    def add(self, schema: Any, depth: int = 0) -> None:
        if not isinstance(schema, dict):
            return
        if depth and schema.get("properties"):
            # Gemini 2.5 declares a type of its own for each of these.
            self._count("nested object")
        for keyword, value in schema.items():
            match keyword:
                case "properties" | "$defs" | "definitions" if isinstance(value, dict):
                    for name, member in value.items():
                        self._count("property", name)
                        if not self._prefix:
                            # Gemini 2.5 is shown a Python signature, then a docstring.
                            self._tally.add_text(str(name), kind="repeated name text")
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

    def _count(self, feature: str, value: Any = None, kind: str = "schema text") -> None:
        self._tally.add(self._prefix + feature)
        if value is not None:
            self._tally.add_text(spell(value, self._tally), kind=self._prefix + kind)


# References are written out in place, so these two limits end a schema that refers to itself.
_DEEPEST = 8
_MOST_REFERENCES = 200
_WRITTEN = {"type", "properties", "required", "description", "title", "default", "enum", "const"}
_WRITTEN |= {"items", "anyOf", "oneOf", "allOf", "$ref", "$defs", "definitions"}
_WRITTEN |= {"additionalProperties", "$schema"}
_ENFORCED = {"$schema", "required", "format", "pattern", "minLength", "maxLength", "multipleOf"}
_ENFORCED |= {"minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "minItems", "maxItems"}

_spaced = json.JSONEncoder(ensure_ascii=False, default=str).encode
_compact = json.JSONEncoder(ensure_ascii=False, default=str, separators=(",", ":")).encode


def as_json(value: Any, layout: str, tally: Tally) -> str:
    """Return `value` as JSON text in this layout. Large base64 is left out, and put in `tally`."""
    value = without_base64(value, tally)
    if layout == "bare json":
        value = _without_rules(value)
    encode = _spaced if layout == "json" else _compact
    # The order of fields is no part of a request's fingerprint, so it must not move an estimate.
    return encode(_in_order(value))


def _in_order(value: Any) -> Any:
    if isinstance(value, dict):
        return {str(name): _in_order(value[name]) for name in sorted(value, key=str)}
    if isinstance(value, list):
        return [_in_order(item) for item in value]
    return value


def _without_rules(schema: Any) -> Any:
    """Return a schema without the keywords that OpenAI enforces itself and doesn't show."""
    if isinstance(schema, list):
        return [_without_rules(item) for item in schema]
    if not isinstance(schema, dict):
        return schema
    kept = {}
    for keyword, value in schema.items():
        # A property may be named like a keyword, but then its value is a schema.
        is_rule = keyword in _ENFORCED and not isinstance(value, dict)
        is_closed = keyword == "additionalProperties" and value is False
        if not (is_rule or is_closed):
            kept[keyword] = _without_rules(value)
    return kept


def as_typescript(function: Function, tally: Tally) -> str:
    """Return a function as the TypeScript-like declaration that OpenAI's models read."""
    schema = without_base64(function.schema, tally)
    parameters = ""
    if at(schema, "properties"):
        if at(schema, "title"):
            tally.add("schema title")
            tally.add_text(str(schema["title"]), kind="schema title text")
        written = _TypeWriter(schema, tally).type_of(schema, 0)
        parameters = f"_: {_comment(at(schema, 'description'))}{written}"
    return f"{_comment(function.description)}type {function.name} = ({parameters}) => any;\n\n"


def _listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]


def _comment(text: Any) -> str:
    if not text or not isinstance(text, str):
        return ""
    return "".join(f"// {line}\n" for line in text.strip().split("\n"))


class _TypeWriter:
    """Writes the types in one schema. What it doesn't write, it counts in the tally."""

    def __init__(self, root: Any, tally: Tally) -> None:
        self._root = root
        self._tally = tally
        self._references = 0

    def type_of(self, schema: Any, depth: int) -> str:
        if not isinstance(schema, dict) or depth > _DEEPEST:
            return "any"
        self._tally.add("keyword", len(schema.keys() - _WRITTEN))
        if "$ref" in schema:
            return self.type_of(self._target(schema["$ref"]), depth + 1)
        if "enum" in schema or "const" in schema:
            values = _listed(schema.get("enum") or schema.get("const"))
            return " | ".join(as_json(value, "json", self._tally) for value in values)
        members = schema.get("anyOf") or schema.get("oneOf") or schema.get("allOf")
        if members:
            self._tally.add("subschema")
            return " | ".join(self.type_of(member, depth + 1) for member in _listed(members))
        properties = schema.get("properties")
        if properties and isinstance(properties, dict):
            if depth and not any(at(member, "description") for member in properties.values()):
                # OpenAI writes an inner object on one line if it has no comments.
                self._tally.add("inline object", len(properties))
            required = _listed(schema.get("required"))
            lines = [
                self._property(name, properties[name], name in required, depth)
                for name in sorted(properties, key=str)
            ]
            return "{\n" + "".join(lines) + "}"
        names = _listed(schema.get("type") or "any")
        return " | ".join(self._named(str(name), schema, depth) for name in names)

    def _named(self, name: str, schema: dict[str, Any], depth: int) -> str:
        if name == "array":
            return self.type_of(schema.get("items"), depth + 1) + "[]"
        return "number" if name == "integer" else name

    def _property(self, name: str, schema: Any, is_required: bool, depth: int) -> str:
        self._tally.add("nested property" if depth else "property")
        description = at(schema, "description")
        if depth and description:
            self._tally.add("nested description")
        if at(schema, "title"):
            self._tally.add("title" if description else "lone title")
        line = _comment(at(schema, "title"))
        if line and description:
            line += "//\n"
        line += _comment(description)
        line += f"{name}{'' if is_required else '?'}: {self.type_of(schema, depth + 1)},"
        if at(schema, "default") is not None:
            self._tally.add("default")
            line += f" // default: {schema['default']}"
        return line + "\n"

    def _target(self, reference: Any) -> Any:
        self._tally.add("reference")
        self._references += 1
        if self._references > _MOST_REFERENCES:
            return None
        return at(self._root, *str(reference).split("/")[1:])
