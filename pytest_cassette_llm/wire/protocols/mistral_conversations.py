"""This module reads the conversations of Mistral's Agents API."""

from typing import Any

from pytest_cassette_llm.wire.json_values import Object, objects, one_or_many
from pytest_cassette_llm.wire.protocols.openai_chat import charge_of
from pytest_cassette_llm.wire.protocols.protocol import Protocol
from pytest_cassette_llm.wire.reply_builder import ReplyBuilder


def read(document: Object, reply: ReplyBuilder) -> None:
    """Add to `reply` what a whole response, or one frame of a stream, holds."""
    if document.get("type") == "conversation.response.error":
        reply.fail(document)
    elif "output_index" in document:
        _entry(document["output_index"], document, reply)
    for entry in objects(document.get("outputs")):
        _entry(None, entry, reply)
    fields = document.get("usage")
    if isinstance(fields, dict):
        reply.report(charge_of(fields, {}))
        if fields.get("connectors"):
            reply.extra_units["tool_runs"] = 1


def _entry(key: Any, entry: Object, reply: ReplyBuilder) -> None:
    reply.start(None, entry.get("model"))
    kind = str(entry.get("type"))
    if kind.startswith("message.output"):
        reply.text(entry.get("content"))
        for part in one_or_many(entry.get("content")):
            reply.text(part.get("text"))
    elif kind.startswith("function.call"):
        reply.tool_call(key, entry.get("tool_call_id"), entry.get("name"), entry.get("arguments"))
    elif kind in ("tool.execution", "tool.execution.started"):
        reply.provider_block(key, {**entry, "type": "executed_tool_call"})
    elif kind == "tool.execution.delta":
        reply.tool_arguments(key, entry.get("arguments"))


PROTOCOL = Protocol(
    name="mistral-conversations",
    path=r"/v1/conversations(/[^/]+(/restart)?)?",
    # OpenAI has these paths too, where they only store items.
    required_fields=("inputs",),
    read=read,
)
