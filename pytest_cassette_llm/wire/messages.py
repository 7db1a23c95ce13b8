"""The typed, frozen model of what a prompt holds: messages, their blocks, and tools.

The model is the same for every protocol, so code outside `wire` need not know how a provider
spells a tool call. `message_reader` makes the messages and blocks.

Each value keeps the provider's own shape as its `source`. A source is shared with the requests
that hold it, so it must not be changed, and users must be given a copy.
"""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any, Literal

from msgspec import Struct

from pytest_cassette_llm.wire.json_values import Object, at, objects, parse, string
from pytest_cassette_llm.wire.parts import Part, Readings


class Block(Struct, frozen=True):
    """One thing that a message holds. Each subclass is one sort of thing."""

    kind: str
    """The provider's name for it: its `type`, or else the name of the field that holds it."""
    source: Any


class Text(Block, frozen=True):
    """Words that the model reads as they are."""

    text: str


class Thinking(Block, frozen=True):
    """The model's reasoning, sent back to it in a later turn."""

    texts: tuple[str, ...] = ()
    summary: tuple[str, ...] = ()
    """A summary for people, which the model does not read."""
    sealed: str | bytes | None = None
    """Reasoning that the provider has encrypted."""
    stored: bool = False
    """The block has only an `id`, under which the provider keeps the reasoning."""
    id: str | None = None
    signature: str | None = None
    """Claude's encrypted copy of the reasoning, which it reads even if `texts` is left empty."""


class Signature(Block, frozen=True):
    """Gemini's encrypted record of its thinking. It comes just before the block that it signs.

    Its `kind` and `source` are those of that block.
    """

    signature: str


class ToolUse(Block, frozen=True):
    """The model's call of one of the app's tools."""

    name: str
    arguments: Any
    """The arguments as they were sent: JSON data, text, or `None` if there are none."""

    @property
    def parsed_arguments(self) -> Any:
        """Return the arguments as data, or as they were sent if they are not a JSON text."""
        if not isinstance(self.arguments, str):
            return self.arguments
        parsed = parse(self.arguments)
        return self.arguments if parsed is None else parsed


class ToolResult(Block, frozen=True):
    """What one of the app's tools returned."""

    content: tuple[Block, ...]
    name: str = ""
    structured: bool = False
    """The result is the JSON `value`, as in Gemini, and `content` holds only what is attached."""
    value: Any = None


class Json(Block, frozen=True):
    """JSON data in a tool's result, which the model reads as text."""

    value: Any


class Document(Block, frozen=True):
    """A document that is given as text, or one that the model is asked to cite."""

    text: Any
    title: str | None
    cited: bool
    """The provider cuts it into passages, and adds instructions on citing them."""
    context: str | None = None


class Media(Block, frozen=True):
    """An image, a sound, a video or a file."""


class ServerTool(Block, frozen=True):
    """A tool that the provider runs itself, or a call or a result of such a tool."""


class StoredState(Block, frozen=True):
    """A reference to content that the provider keeps, and that the request does not show."""

    id: str | None = None
    replaces_history: bool = False
    """It is the provider's summary of all the messages before it."""


class AddedTools(Block, frozen=True):
    """Tools that are defined in the middle of a conversation."""

    tools: tuple["Tool", ...]


class LoadedTool(Block, frozen=True):
    """A reference that puts a deferred tool before the model."""

    name: str


class CachePoint(Block, frozen=True):
    """Bedrock's mark for the end of a prefix to cache. The model does not read it."""


class Other(Block, frozen=True):
    """A block of a kind that we don't know, with whatever it holds in the usual fields."""

    texts: tuple[str, ...] = ()
    content: tuple[Block, ...] = ()


class Function(Struct, frozen=True):
    """The definition of one tool that the app runs."""

    name: str
    description: str
    schema: Any
    """The JSON schema of its parameters, or `None`."""
    strict: bool
    result_schema: Any = None
    """The JSON schema of its result, which Gemini shows the model."""


class Tool(Struct, frozen=True, eq=False, weakref=True):
    """One item of a request's list of tools. Equal ones are the same object."""

    source: Mapping[str, Any]
    part: Part
    members: tuple[Function | ServerTool, ...]
    """What it defines. A group defines several tools, and a cache point none."""
    name: str | None
    """The name by which a `LoadedTool` refers to it."""
    deferred: bool
    """The model is not shown it until a `LoadedTool` names it."""

    @property
    def digest(self) -> str:
        """Return a digest that equal tools share, in any process."""
        return self.part.digest


class Message(Struct, frozen=True, eq=False, weakref=True):
    """One item of a history. Equal ones are the same object, so a message is a cheap cache key."""

    source: Mapping[str, Any]
    part: Part
    role: str | None
    """The role as the provider spells it, or `None` if the message names none."""
    form: Literal["message", "result", "item"]
    """A `message` is someone speaking. A `result` has the role `tool`, and its content is one
    `ToolResult`. An `item` is a block that stands alone in the history, as in the Responses API."""
    speaker: str | None
    """The `name` of whoever speaks."""
    content: tuple[Block, ...]
    extras: tuple[Block, ...]
    """What the message holds in fields beside its content, as OpenAI's chat does. Each has its
    field's name as its `kind`. `Thinking` is from `reasoning_content`, `reasoning`, `thinking` and
    `tool_plan`, in that order, and a gateway may repeat one text in several of them."""
    holds_results: bool
    """It holds a tool's result, so it can't be parted from the call before it."""
    opens_turn: bool
    """It is the user speaking, and not a tool's result in a message with the user's role."""
    sealed_details: str = ""
    """The encrypted reasoning in a gateway's `reasoning_details`, which it gives to the model."""

    @property
    def digest(self) -> str:
        """Return a digest that equal messages share, in any process."""
        return self.part.digest

    @property
    def blocks(self) -> tuple[Block, ...]:
        """Return everything that the message holds."""
        return self.content + self.extras

    @property
    def is_system(self) -> bool:
        """Return whether the message gives the app's instructions."""
        return self.role in ("system", "developer")

    @property
    def is_answer(self) -> bool:
        """Return whether the model wrote the message."""
        return self.role in ("assistant", "model") or self.source.get("type") == "function_call"

    @property
    def reply_may_go_on(self) -> bool:
        """Return whether the next item may belong to the same reply.

        The Responses API spreads one reply over items: its reasoning, then each parallel call.
        """
        return self.form == "item" and self.content[-1].kind.endswith(("_call", "reasoning"))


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
