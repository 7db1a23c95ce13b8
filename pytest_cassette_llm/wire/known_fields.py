"""The request fields and endpoints whose cost in input tokens is known.

Providers add settings all the time, and some of them put a prompt before the model that the request
doesn't show. So these lists name only what is known: a field that costs nothing, or one that is
read into a `Prompt` and has a rate. Anything else makes an estimate a lower bound.

Gateways pass one provider's fields through another's endpoint, so one list serves every protocol.
"""

import re
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, TypeAlias

from pytest_cassette_llm.wire.json_values import one_or_many
from pytest_cassette_llm.wire.messages import Function, Message, Tool
from pytest_cassette_llm.wire.parts import Body

# Each known name has `None` for any value, its known values, or the known fields inside it.
_Known: TypeAlias = Mapping[str, "_Known | tuple[object, ...] | None"]


def _any_value(names: str) -> _Known:
    return dict.fromkeys(names.split())


_SAMPLING = _any_value("""
    temperature top_p top_k p k min_p typical_p seed random_seed n best_of candidate_count
    frequency_penalty presence_penalty repetition_penalty repeat_penalty repeat_last_n logit_bias
    mirostat mirostat_eta mirostat_tau stop stop_sequences grammar logprobs top_logprobs
    response_logprobs max_tokens min_tokens max_completion_tokens max_output_tokens n_predict
    num_predict
""")

# For `max`, DeepSeek puts a paragraph before the prompt.
_EFFORTS = ("none", "default", "minimal", "low", "medium", "high", "xhigh")

_THINKING: _Known = {
    "thinking": {
        "type": ("enabled", "disabled", "adaptive"),
        **_any_value("budget_tokens display clear_thinking"),
    },
    "reasoning": {
        "mode": ("standard",),
        "context": ("auto", "current_turn", "all_turns"),
        "effort": _EFFORTS,
        **_any_value("summary generate_summary enabled exclude max_tokens"),
    },
    "output_config": _any_value("effort format text_format task_budget"),
    "reasoning_effort": _EFFORTS,
    **_any_value("reasoning_config reasoning_format include_reasoning"),
    **_any_value("think enable_thinking clear_thinking"),
}

_KNOWN_FIELDS: _Known = {
    # The prompt itself, and the settings that `prompt_options` reads.
    **_any_value("""
        model messages input contents prompt suffix documents images system system_instruction
        instructions tools functions tool_choice function_call parallel_tool_calls strict_tools
        output_format previous_response_id conversation thread agent_id cached_content context
        preset mcp_servers web_search_options search_settings search_parameters data_sources plugins
    """),
    **_SAMPLING,
    **_THINKING,
    "response_format": {
        "type": ("text", "json_object", "json_schema"),
        **_any_value("json_schema schema"),
    },
    "text": _any_value("format verbosity"),
    "tool_config": {
        "function_calling_config": _any_value("mode allowed_function_names"),
        **_any_value("tools tool_choice include_server_side_tool_invocations"),
    },
    "generation_config": {
        **_SAMPLING,
        "thinking_config": _any_value("include_thoughts thinking_budget thinking_level"),
        **_any_value("response_mime_type response_schema response_json_schema"),
        **_any_value("response_modalities media_resolution"),
    },
    "inference_config": _SAMPLING,
    "additional_model_request_fields": {**_SAMPLING, **_THINKING, "inference_config": _SAMPLING},
    "options": {**_SAMPLING, **_any_value("num_ctx num_gpu main_gpu num_thread")},
    "chat_template_kwargs": _any_value("enable_thinking"),
    "chat_template_args": _any_value("enable_thinking"),
    # What the reply holds, and how it is sent.
    **_any_value("""
        stream stream_options include usage echo background verbosity format modalities audio
        prediction max_tool_calls truncation encoding_format dimensions output_dimension
        output_dtype return_images return_related_questions additional_model_response_field_paths
    """),
    # Routing, caching, bookkeeping and filters, which the model never sees.
    **_any_value("""
        user metadata request_metadata labels safety_identifier store service_tier speed
        inference_geo performance_config provider transforms keep_alive anthropic_version
        cache_control cache_prompt prompt_cache_key prompt_cache_options prompt_cache_retention
        safety_settings moderation guardrail_config model_armor_config
        disable_search search_context_size
    """),
    # Switched on, these add to the prompt or replace its template.
    **dict.fromkeys(("enable_search", "safe_prompt", "raw"), (False,)),
}

_CACHE_MARKS = "cache_control cache_point prompt_cache_breakpoint"

_IN_A_MESSAGE = _any_value(f"""
    role type content parts name tool_calls function_call refusal images audio thinking reasoning
    reasoning_content reasoning_details tool_plan id status phase prefix tool_call_id tool_name
    annotations {_CACHE_MARKS}
""")

_IN_A_FUNCTION: _Known = {
    **_any_value(f"""
        type name description parameters input_schema parameters_json_schema strict response
        response_json_schema defer_loading eager_input_streaming execution {_CACHE_MARKS}
    """),
    "allowed_callers": (["direct"],),
    "format": ({"type": "text"},),
}
# These hold a function or a group of them. What a group says of itself is not counted.
_HOLDERS = (
    "function",
    "custom",
    "toolSpec",
    "tools",
    "functionDeclarations",
    "function_declarations",
)
_IN_A_HOLDER = _any_value(
    f"type strict defer_loading eager_input_streaming {_CACHE_MARKS} {' '.join(_HOLDERS)}"
)

_KNOWN_ENDPOINT = re.compile(
    r"(/(completions?|embeddings|messages|responses(/compact)?|converse(-stream)?|v2/chat"
    r"|api/(chat|generate|embed))|:(stream)?(generateContent|rawPredict))/*$",
    re.IGNORECASE,
)
_CAPITAL = re.compile(r"(?<=[a-z])(?=[A-Z])")


def is_known_endpoint(path: str) -> bool:
    return _KNOWN_ENDPOINT.search(path) is not None


def unknown_fields(body: Body) -> tuple[str, ...]:
    """Return the paths, such as `reasoning.mode`, of the fields whose cost is not known."""
    # A field with any value is not decoded, as it may be the whole history.
    names = [name for name in body.fields if _KNOWN_FIELDS.get(name, ()) is not None]
    return tuple(sorted(_unknown_in({name: body.get(name) for name in names}, _KNOWN_FIELDS)))


def unknown_in_messages(history: Iterable[Message]) -> set[str]:
    """Return the fields beside the messages' content whose cost is not known."""
    # An item is a block, which is known or unknown by its kind.
    sources = (message.source for message in history if message.form != "item")
    unusual = (source for source in sources if not source.keys() <= _IN_A_MESSAGE.keys())
    return {name for source in unusual for name in _unknown_in(source, _IN_A_MESSAGE)}


def unknown_in_tools(tools: Iterable[Tool]) -> set[str]:
    """Return the fields of the app's own tools, such as `input_examples`, that have no rate."""
    own = (tool for tool in tools if all(isinstance(member, Function) for member in tool.members))
    return {name for tool in own for name in _unknown_in_tool(tool.source)}


def _unknown_in_tool(source: Mapping[str, Any]) -> Iterator[str]:
    inner = [fields for name in _HOLDERS for fields in one_or_many(source.get(name))]
    yield from _unknown_in(source, _IN_A_HOLDER if inner else _IN_A_FUNCTION)
    for fields in inner:
        yield from _unknown_in_tool(fields)


def _snake_case(name: str) -> str:
    """Gemini and Bedrock spell a name in camel case, and Gemini takes both spellings."""
    return _CAPITAL.sub("_", name).lower()


def _unknown_in(fields: Mapping[str, Any], known: _Known) -> Iterator[str]:
    for name, value in fields.items():
        rule = known.get(name) if name in known else known.get(_snake_case(name), ())
        if rule is None or value in (None, "", []):
            continue
        if isinstance(rule, Mapping) and isinstance(value, dict):
            yield from (f"{name}.{inner}" for inner in _unknown_in(value, rule))
        elif not isinstance(rule, tuple) or value not in rule:
            yield name
