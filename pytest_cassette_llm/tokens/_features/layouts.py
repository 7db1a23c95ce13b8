"""Write a tool or a schema out as the text that a model is shown."""

import json
from typing import Any

from pytest_cassette_llm.tokens._features.base64_text import without_base64
from pytest_cassette_llm.tokens._features.tally import Tally
from pytest_cassette_llm.wire.json_values import at
from pytest_cassette_llm.wire.messages import Function

_DEEPEST = 8
_MOST_REFERENCES = 200
"""References are written out in place, so these two limits end a schema that refers to itself."""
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
    """This writes the types in one schema. What it doesn't write, it counts in the tally."""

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
