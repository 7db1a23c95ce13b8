"""What tool definitions and JSON schemas hold.

Providers rewrite a schema before the model reads it, each in its own way: as TypeScript, as JSON,
as bare names. So its parts are counted apart, and the rates say what each costs.
"""

import json
from typing import Any

from pytest_cassette_llm.tokens._media import without_base64
from pytest_cassette_llm.tokens._tally import SERVER_TOOLS, Tally
from pytest_cassette_llm.wire.json_values import Object, at, objects, one_or_many

SCHEMA_FIELDS = (
    "parameters",
    "input_schema",
    "parametersJsonSchema",
    "parameters_json_schema",
    "inputSchema",
)
_BRANCHES = ("anyOf", "any_of", "oneOf", "allOf", "prefixItems")


def spell(value: Any, tally: Tally) -> str:
    value = without_base64(value, tally)
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, default=str)


def add_tool(tool: Object, tally: Tally) -> None:
    declared = tool.get("functionDeclarations") or tool.get("function_declarations")
    if group := objects(declared or tool.get("tools")):
        for member in group:
            add_tool(member, tally)
        return
    if "cachePoint" in tool:
        return
    function = at(tool, "function") or at(tool, "toolSpec") or at(tool, "custom") or tool
    schema = next(filter(None, (at(function, name) for name in SCHEMA_FIELDS)), None)
    ours = tool.get("type") in (None, "function", "custom") and at(function, "name")
    if not ours and tool.get("execution") != "client":
        tally.hide(SERVER_TOOLS, tool.get("type") or sorted(tool))
        return
    tally.add("tool", at(function, "name"))
    if description := at(function, "description"):
        tally.add("tool description", description)
    if at(function, "strict"):
        tally.add("strict tool")
    if at(schema := at(schema, "json") or schema, "properties"):
        tally.add("tool with parameters")
    _Schema(tally, "").add(schema)


def add_format(schema: Any, tally: Tally) -> None:
    tally.add("format")
    _Schema(tally, "format ").add(schema)


class _Schema:
    def __init__(self, tally: Tally, prefix: str) -> None:
        self._tally = tally
        self._prefix = prefix

    def _count(self, thing: str, text: Any = None, kind: str = "schema text") -> None:
        self._tally.add(self._prefix + thing)
        if text is not None:
            self._tally.say(spell(text, self._tally), kind=self._prefix + kind)

    def add(self, schema: Any, depth: int = 0) -> None:
        for keyword, value in schema.items() if isinstance(schema, dict) else ():
            match keyword:
                case "properties" | "$defs" | "definitions" if isinstance(value, dict):
                    for name, member in value.items():
                        self._count("property", name)
                        self.add(member, depth + 1)
                case "description" if value:
                    self._count("description", value, "nested text" if depth > 1 else "schema text")
                case "enum" | "const":
                    for member in value if isinstance(value, list) else [value]:
                        self._count("enum value", member)
                case "required" if isinstance(value, list):
                    for name in value:
                        self._count("required", name, "keyword text")
                case _ if keyword == "items" or keyword in _BRANCHES:
                    for member in one_or_many(value):
                        self._count("subschema")
                        self.add(member, depth + 1)
                case "$ref":
                    self._count("reference", value, "keyword text")
                case "title" if not schema.get("description"):
                    self._count("lone title", value, "keyword text")
                case "title" | "default":
                    self._count(keyword, value, "keyword text")
                case "additionalProperties" if value is False:
                    self._count("closed object")
                case "type" | "description":
                    pass
                case _:
                    self._count("keyword", value, "keyword text")
