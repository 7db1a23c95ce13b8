"""Mistral's own endpoints: the conversations of its Agents API, and OCR."""

from typing import Any

from pytest_cassette_llm.wire.bill import Charge, units_of
from pytest_cassette_llm.wire.json_values import Object, at, objects, one_or_many
from pytest_cassette_llm.wire.protocols.openai_chat import charge_of
from pytest_cassette_llm.wire.protocols.protocol import Protocol
from pytest_cassette_llm.wire.reply_builder import ReplyBuilder


def _read_conversation(document: Object, reply: ReplyBuilder) -> None:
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


CONVERSATIONS = Protocol(
    name="mistral-conversations",
    path=r"/v1/conversations(/[^/]+(/restart)?)?",
    # OpenAI has these paths too, where they only store items.
    required_fields=("inputs",),
    read=_read_conversation,
)


def _read_ocr(document: Object, reply: ReplyBuilder) -> None:
    reply.start(None, document.get("model"))
    pages = at(document, "usage_info", "pages_processed")
    images = [
        image for page in objects(document.get("pages")) for image in objects(page.get("images"))
    ]
    is_annotated = document.get("document_annotation") or any(
        image.get("image_annotation") for image in images
    )
    annotated = pages if is_annotated else None
    units = units_of(input_document_pages=pages, input_annotated_document_pages=annotated)
    reply.report(Charge(None, units))


OCR = Protocol(name="mistral-ocr", path=r"/v1/ocr", required_fields=("model",), read=_read_ocr)
