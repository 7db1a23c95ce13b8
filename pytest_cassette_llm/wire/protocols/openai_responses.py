"""OpenAI's Responses API."""

from typing import Any

from pytest_cassette_llm.wire.bill import (
    stated_cost,
    terms_of,
    units_of,
)
from pytest_cassette_llm.wire.json_values import Object, at, objects, string
from pytest_cassette_llm.wire.message_reader import read_inputs
from pytest_cassette_llm.wire.messages import read_tools
from pytest_cassette_llm.wire.parts import Body
from pytest_cassette_llm.wire.prompt import Sections, system_text
from pytest_cassette_llm.wire.protocols.openai_chat import charge_of
from pytest_cassette_llm.wire.protocols.protocol import Protocol
from pytest_cassette_llm.wire.provider_tools import call_arguments
from pytest_cassette_llm.wire.reply_builder import ReplyBuilder

_TOOL_CALLS = ("function_call", "custom_tool_call")
# The app runs these too, though OpenAI defines them. They come whole, and have no name.
_BUILT_IN_CALLS = ("shell_call", "local_shell_call", "apply_patch_call", "computer_call")
# Each call of these tools has a fee, which is known by this unit.
_FEES = {
    "web_search_call": "web_searches",
    "file_search_call": "storage_searches",
    "code_interpreter_call": "code_executions",
    "shell_call": "code_executions",
    "image_generation_call": "generated_images",
}
# These cost only their tokens. Any other tool that the provider runs may have a fee.
_FREE_CALLS = (*_TOOL_CALLS, "mcp_call", "tool_search_call")


def sections(body: Body) -> Sections:
    history = read_inputs(body.one_or_many("input"))
    system = system_text(body.get("instructions"))
    return Sections("input", history, system, read_tools(body.items("tools")))


def read(document: Object, reply: ReplyBuilder) -> None:
    delta, item = document.get("delta"), document.get("item")
    # llama.cpp sends no `output_index`.
    key = document.get("output_index", document.get("item_id") or at(item, "id"))
    match document.get("type"):
        case None:
            _response(document, reply)
            if reply.tokens_only:
                return
            for output in objects(document.get("output")):
                _whole_item(None, output, reply)
        case "response.output_text.delta" | "response.refusal.delta":
            reply.text(delta)
        case "response.reasoning_summary_text.delta" | "response.reasoning_text.delta":
            reply.reasoning(delta)
        case "response.output_item.added" if at(item, "type") in _TOOL_CALLS:
            reply.tool_call(key, at(item, "call_id"), at(item, "name"))
        case "response.function_call_arguments.delta" | "response.custom_tool_call_input.delta":
            reply.tool_arguments(key, delta)
            reply.notes[str(key)] = "streamed"
        case "response.output_item.done" if at(item, "type") in _TOOL_CALLS:
            # Some servers stream no arguments, and give them only here.
            if str(key) not in reply.notes:
                _whole_item(key, item, reply)
        case "response.output_item.done" if at(item, "type") not in ("message", "reasoning"):
            _whole_item(None, item, reply)
        case "error":
            reply.fail(document)
        case _:
            _response(document.get("response"), reply)


def _response(response: Any, reply: ReplyBuilder) -> None:
    reply.start(at(response, "id"), at(response, "model"))
    reply.fail(at(response, "error"))
    status = at(response, "status")
    if status not in ("queued", "in_progress"):
        reply.finish(at(response, "incomplete_details", "reason") or status)
    fields = at(response, "usage")
    if isinstance(fields, dict):
        reply.report(charge_of(fields, terms_of(service_tier=response.get("service_tier"))))
        if not reply.tokens_only:
            reply.stated_cost = stated_cost(fields)
            reply.extra_units = _fees(response)


def _fees(response: Object) -> dict[str, float]:
    """Return how often each tool with a fee was called."""
    fees: dict[str, float] = {}
    for item in objects(response.get("output")):
        kind = string(item.get("type")) or ""
        if not kind.endswith("_call") or kind in _FREE_CALLS or _is_for_the_app(item):
            continue
        # Opening a page that a search found, or looking within it, is not another search.
        if kind != "web_search_call" or at(item, "action", "type") in (None, "search"):
            unit = _FEES.get(kind, f"{kind}s")
            fees[unit] = fees.get(unit, 0) + 1
    return fees | units_of(web_searches=at(response, "tool_usage", "web_search", "num_requests"))


def _whole_item(key: Any, item: Any, reply: ReplyBuilder) -> None:
    kind = string(at(item, "type"))
    if kind in _TOOL_CALLS:
        arguments = item.get("arguments") or item.get("input")
        reply.tool_call(key, item.get("call_id"), item.get("name"), arguments)
    elif kind == "message":
        for part in objects(item.get("content")):
            reply.text(part.get("text") or part.get("refusal"))
    elif kind == "reasoning":
        for part in objects(item.get("summary")) + objects(item.get("content")):
            reply.reasoning(part.get("text"))
    elif kind and _is_for_the_app(item):
        reply.tool_call(key, item.get("call_id"), kind.removesuffix("_call"), call_arguments(item))
    elif kind:
        reply.provider_block(None, item)


def _is_for_the_app(item: Object) -> bool:
    """Return whether an item is the call of a built-in tool that the app must run."""
    if item["type"] == "tool_search_call":
        return item.get("execution") == "client"
    is_hosted = at(item, "environment", "type") == "container_reference"
    return item["type"] in _BUILT_IN_CALLS and not is_hosted


PROTOCOL = Protocol(
    name="openai-responses",
    path=r"/responses(/compact)?",
    poll_path=r"/responses/(resp_[^/]+)(?:/cancel)?|/v1/responses/([^/]+)(?:/cancel)?",
    unmistakable_path=r"^(/openai)?/v1/responses(/|$)",
    sections=sections,
    read=read,
    last_frame=rb'"type": ?"response\.(?:completed|incomplete|failed)"',
)
