"""This module reads OpenAI's Responses API."""

from typing import Any

from pytest_cassette_llm.wire.events import usage_from
from pytest_cassette_llm.wire.json_values import Object, at, objects
from pytest_cassette_llm.wire.message_reader import read_inputs
from pytest_cassette_llm.wire.parts import Body
from pytest_cassette_llm.wire.prompt import Sections, system_text
from pytest_cassette_llm.wire.protocols.protocol import Protocol
from pytest_cassette_llm.wire.reply_builder import ReplyBuilder
from pytest_cassette_llm.wire.tool_reader import read_tools

_TOOL_CALLS = ("function_call", "custom_tool_call")


def sections(body: Body) -> Sections:
    """Return the sections of the prompt in a request's body."""
    history = read_inputs(body.one_or_many("input"))
    system = system_text(body.get("instructions"))
    return Sections("input", history, system, read_tools(body.items("tools")))


def read(document: Object, reply: ReplyBuilder) -> None:
    """Add to `reply` what a whole response, or one frame of a stream, holds."""
    delta, item = document.get("delta"), document.get("item")
    # llama.cpp sends no `output_index`.
    key = document.get("output_index", document.get("item_id") or at(item, "id"))
    match document.get("type"):
        case None:
            _response(document, reply)
            for output in objects(document.get("output")):
                _whole_item(None, output, reply)
        case "response.output_text.delta":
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
    usage = at(response, "usage")
    reply.report(
        usage_from(
            [at(usage, "input_tokens")],
            [at(usage, "output_tokens")],
            cache_read=at(usage, "input_tokens_details", "cached_tokens"),
            cache_write=at(usage, "input_tokens_details", "cache_write_tokens"),
            reasoning=at(usage, "output_tokens_details", "reasoning_tokens"),
        )
    )


def _whole_item(key: Any, item: Any, reply: ReplyBuilder) -> None:
    if item.get("type") in _TOOL_CALLS:
        arguments = item.get("arguments") or item.get("input")
        reply.tool_call(key, item.get("call_id"), item.get("name"), arguments)
    elif item.get("type") == "message":
        for part in objects(item.get("content")):
            reply.text(part.get("text"))
    elif item.get("type") == "reasoning":
        for part in objects(item.get("summary")) + objects(item.get("content")):
            reply.reasoning(part.get("text"))


PROTOCOL = Protocol(
    name="openai-responses",
    path=r"/responses(/compact)?",
    unmistakable_path=r"^(/openai)?/v1/responses(/|$)",
    sections=sections,
    read=read,
    last_frame=rb'"type": ?"response\.(?:completed|incomplete|failed)"',
)
