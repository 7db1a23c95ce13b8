"""Read a tool definition from any provider's shape."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from pytest_cassette_llm.wire.json_values import Object, at, objects, string
from pytest_cassette_llm.wire.messages import Function, ServerTool, Tool
from pytest_cassette_llm.wire.parts import Part, Readings

SCHEMA_FIELDS = (
    "parameters",
    "input_schema",
    "parametersJsonSchema",
    "parameters_json_schema",
    "inputSchema",
)


def read_tool(source: Mapping[str, Any]) -> Tool:
    """Return the typed form of one item of a list of tools, in any protocol's shape."""
    return _tools.of_mapping(source)


def read_tools(parts: Iterable[Part]) -> tuple[Tool, ...]:
    """Return the tools among the parts of a request."""
    return _tools.of_parts(parts)


def named_definitions(tool: Tool) -> Iterator[tuple[str, Object]]:
    """Yield a name to show for each thing that `tool` declares, with the provider's own fields."""
    source = dict(tool.source)
    for declared in objects(_declarations(source)) or [source]:
        nested = objects([declared.get("function"), declared.get("toolSpec")])
        fields = nested[0] if nested else declared
        # A server's tool has no name, but a type or a single field such as `googleSearch`.
        name = string(fields.get("name")) or string(fields.get("type")) or next(iter(fields), "")
        yield name, fields


def _read(source: Mapping[str, Any], part: Part) -> Tool:
    members = tuple(_members(dict(source)))
    deferred = bool(source.get("defer_loading"))
    return Tool(source, part, members, string(source.get("name")), deferred)


def _declarations(source: Object) -> Any:
    return source.get("functionDeclarations") or source.get("function_declarations")


def _members(source: Object) -> Iterator[Function | ServerTool]:
    # Gemini groups its functions, and so does a namespace in the Responses API.
    group = objects(_declarations(source) or source.get("tools"))
    if group:
        for member in group:
            yield from _members(member)
    elif "cachePoint" not in source:
        yield _member(source)


def _member(source: Object) -> Function | ServerTool:
    fields = source.get("function") or source.get("toolSpec") or source.get("custom") or source
    is_function = source.get("type") in (None, "function", "custom") and at(fields, "name")
    if not is_function and source.get("execution") != "client":
        return ServerTool(str(source.get("type") or sorted(source)), source)
    return Function(
        name=string(at(fields, "name")) or "",
        description=string(at(fields, "description")) or "",
        schema=_schema(fields),
        strict=bool(at(fields, "strict")),
        result_schema=at(fields, "response") or at(fields, "responseJsonSchema"),
    )


def _schema(fields: Any) -> Any:
    for name in SCHEMA_FIELDS:
        schema = at(fields, name)
        if schema:
            return at(schema, "json") or schema  # Bedrock wraps it
    return None


_tools = Readings(_read)
