"""Read the settings of a request that change what the model is shown, beside messages and tools.

Gateways pass one provider's settings through another's endpoint, so a setting is read by its own
name, whatever the protocol of the request.
"""

from typing import Any, Literal, NamedTuple

import msgspec

from pytest_cassette_llm.wire.json_values import at, count, parse, string
from pytest_cassette_llm.wire.messages import Block, Media, ServerTool, StoredState
from pytest_cassette_llm.wire.parts import Body

# Each of these fields makes the provider add something that the request does not show.
_UNSEEN: dict[str, type[Block]] = {
    "previous_response_id": StoredState,
    "conversation": StoredState,
    "agent_id": StoredState,
    "cachedContent": StoredState,
    "cached_content": StoredState,
    "context": StoredState,
    "preset": StoredState,
    "mcp_servers": ServerTool,
    "web_search_options": ServerTool,
    "search_settings": ServerTool,
    "search_parameters": ServerTool,
    "data_sources": ServerTool,
    "plugins": ServerTool,
    "images": Media,
}
# A model with one of these in its name searches the web without being given a tool.
_SEARCHING_MODELS = (
    "search-preview",
    "search-api",
    "deep-research",
    "compound",
    "sonar",
    ":online",
)
# The path within each of these fields to the object that has the output's `schema`.
_FORMAT_PATHS: dict[str, tuple[str, ...]] = {
    "response_format": ("json_schema",),
    "text": ("format",),
    "output_config": ("format",),
    "output_format": (),
    "outputConfig": ("textFormat", "structure", "jsonSchema"),
}
_FIELDS = frozenset(_UNSEEN).union(
    _FORMAT_PATHS,
    ("generationConfig", "generation_config", "additionalModelRequestFields"),
    ("thinking", "reasoning", "suffix", "documents", "input", "prompt", "thread"),
)

# Each switch is listed with its spellings: the path of a field, and the value that it then has.
_SWITCHES: dict[str, list[tuple[str, object]]] = {
    "tools off": [
        ("tool_choice", "none"),
        ("tool_choice.type", "none"),
        ("toolConfig.functionCallingConfig.mode", "NONE"),
    ],
    "one call at a time": [
        ("parallel_tool_calls", False),
        ("tool_choice.disable_parallel_tool_use", True),
    ],
    "thinking off": [
        ("thinking.type", "disabled"),
        ("reasoning_effort", "none"),
        ("reasoning.effort", "none"),
        ("reasoning.enabled", False),
        ("think", False),
        ("enable_thinking", False),
        ("chat_template_kwargs.enable_thinking", False),
        ("chat_template_args.enable_thinking", False),
    ],
    "keeps thinking": [("reasoning.context", "all_turns")],
    "drops thinking": [("reasoning.context", "current_turn")],
    "task budget": [("output_config.task_budget.type", "tokens")],
    "json mode": [("response_format.type", "json_object"), ("text.format.type", "json_object")],
    "low media resolution": [
        ("generationConfig.mediaResolution", "MEDIA_RESOLUTION_LOW"),
        ("generationConfig.mediaResolution", "MEDIA_RESOLUTION_MEDIUM"),
    ],
}
_SWITCH_PATHS = [
    (switch, path.split("."), value)
    for switch, spellings in _SWITCHES.items()
    for path, value in spellings
]
_SWITCH_FIELDS = {path[0] for _, path, _ in _SWITCH_PATHS}

_OUTPUT_LIMITS = (
    "max_tokens",
    "max_completion_tokens",
    "max_output_tokens",
    "generationConfig.maxOutputTokens",
    "generation_config.max_output_tokens",
    "inferenceConfig.maxTokens",
    "options.num_predict",
    "n_predict",
)


class OutputFormat(NamedTuple):
    """A JSON schema that the answer must follow."""

    schema: Any
    strict: bool | None
    """`None` if the request doesn't say."""
    name: str | None
    description: str | None


class PromptOptions(msgspec.Struct):
    """What a request's settings add to its prompt. Only `read_options` fills it in."""

    unseen: list[Block] = msgspec.field(default_factory=list)
    """`StoredState`, `ServerTool` and `Media`, each with its field's name as its `kind`."""
    formats: list[OutputFormat] = msgspec.field(default_factory=list)
    thinking: list[Literal["enabled", "adaptive"]] = msgspec.field(default_factory=list)
    """There is one item for each field that turns thinking on."""
    attachments: list[Any] = msgspec.field(default_factory=list)
    """A completion's `suffix` and Cohere's `documents`, which the model reads as text."""
    token_ids: list[list[Any]] = msgspec.field(default_factory=list)
    """Input that the client has tokenized. Each is a list of ids, or a list of such lists."""
    tool_choice: Literal["any", "named"] | None = None
    """Whether the model must call some tool, or one named tool."""
    continues_stored_history: bool = False
    """The provider keeps the earlier messages, so the request holds only the new ones."""
    switches: list[str] = msgspec.field(default_factory=list)
    """The names in `_SWITCHES` of the settings that the request has."""


def read_options(body: Body, model: str | None) -> PromptOptions:
    """Return what the settings in `body` add to the prompt of `model`."""
    options = PromptOptions(
        tool_choice=_tool_choice(body),
        continues_stored_history=bool(body.get("previous_response_id") or body.get("conversation"))
        or at(body.get("thread"), "type") == "continue",
    )
    if model and any(mark in model for mark in _SEARCHING_MODELS):
        options.unseen.append(ServerTool("model", model))
    for name in sorted(_FIELDS.intersection(body.fields)):
        value = body.get(name)
        # An empty object turns a feature on with its defaults, as in `web_search_options`.
        if value or value == {}:
            _read_setting(name, value, options)
    options.switches = _switches(body)
    return options


def _switches(body: Body) -> list[str]:
    settings = {name: body.get(name) for name in _SWITCH_FIELDS.intersection(body.fields)}
    if not settings:
        return []
    found = []
    for switch, path, value in _SWITCH_PATHS:
        if path[0] in settings and switch not in found and at(settings, *path) == value:
            found.append(switch)
    return found


def _read_setting(name: str, value: Any, options: PromptOptions) -> None:
    if name in _UNSEEN:
        options.unseen.append(_UNSEEN[name](name, value))
    elif name in _FORMAT_PATHS:
        _read_format(at(value, *_FORMAT_PATHS[name]), options)
    elif name in ("generationConfig", "generation_config"):
        # Gemini bills a `responseSchema`, but not a `responseJsonSchema`.
        schema = at(value, "responseSchema") or at(value, "response_schema")
        _read_format({"schema": schema}, options)
    elif name == "additionalModelRequestFields":
        _read_setting("thinking", at(value, "thinking"), options)
    elif name == "thinking":
        if at(value, "type") in ("enabled", "adaptive"):
            options.thinking.append(value["type"])
    elif name == "reasoning":
        if value and at(value, "effort") != "none":
            options.thinking.append("enabled")
    elif name in ("suffix", "documents"):
        options.attachments.append(value)
    elif name == "thread":
        # Anthropic's thread adds nothing to the request that creates it.
        if at(value, "type") == "continue":
            options.unseen.append(StoredState(name, value))
    elif name == "prompt" and at(value, "id"):
        options.unseen.append(StoredState(name, value))
    elif isinstance(value, list) and isinstance(value[0], int | list):
        options.token_ids.append(value)


def _read_format(holder: Any, options: PromptOptions) -> None:
    schema = at(holder, "schema")
    if not schema:
        return
    if isinstance(schema, str):  # Bedrock sends it as a JSON text
        schema = parse(schema)
    strict = None if holder.get("strict") is None else bool(holder["strict"])
    name, description = string(holder.get("name")), string(holder.get("description"))
    options.formats.append(OutputFormat(schema, strict, name, description))


def output_limit(body: Body) -> int | None:
    """Return the most tokens that the request allows an answer, if it says."""
    paths = (path.split(".") for path in _OUTPUT_LIMITS)
    return next(filter(None, (count(at(body.get(name), *rest)) for name, *rest in paths)), None)


def chosen_tool(body: Body) -> str | None:
    """Return the name of the one tool that the model must call, if the request names one."""
    choice = _choice_in(body)
    return string(
        at(choice, "name") or at(choice, "function", "name") or at(choice, "tool", "name")
    )


def _choice_in(body: Body) -> Any:
    choice = body.get("tool_choice") or body.get("function_call")
    return choice or at(body.get("toolConfig"), "toolChoice")


def _tool_choice(body: Body) -> Literal["any", "named"] | None:
    choice = _choice_in(body)
    if isinstance(choice, dict):
        # Bedrock and the legacy `function_call` say it with the name of their only field.
        choice = choice.get("mode") or choice.get("type") or next(iter(choice), None)
    mode = str(choice).lower()
    if mode in ("tool", "function", "name"):
        return "named"
    if mode in ("any", "required"):
        return "any"
    return None
