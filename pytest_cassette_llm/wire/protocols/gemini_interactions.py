"""This module reads Gemini's Interactions API, whose answer is a list of steps."""

from typing import Any

from pytest_cassette_llm.wire.bill import Charge, terms_of
from pytest_cassette_llm.wire.events import usage_from
from pytest_cassette_llm.wire.json_values import Object, at, count, objects, one_or_many, string
from pytest_cassette_llm.wire.protocols.gemini import billed_searches, by_modality, modality_units
from pytest_cassette_llm.wire.protocols.protocol import Protocol
from pytest_cassette_llm.wire.reply_builder import ReplyBuilder

_UNFINISHED = ("queued", "in_progress")


def read(document: Object, reply: ReplyBuilder) -> None:
    """Add to `reply` what a whole response, or one frame of a stream, holds."""
    index, delta = document.get("index"), document.get("delta")
    # Earlier versions of the API say `content` and `outputs` where later ones say `step`.
    match document.get("event_type"):
        case None:
            _interaction(document, reply)
            for step in objects(document.get("steps") or document.get("outputs")):
                _step(None, step, reply)
        case "step.start":
            _step(index, document.get("step"), reply)
        case "step.delta" if at(delta, "type") == "arguments_delta":
            reply.tool_arguments(index, at(delta, "arguments"))
        case "step.delta" | "content.delta":
            _step(index, delta, reply)
        case _:
            _interaction(document.get("interaction"), reply)


def _step(key: Any, step: Any, reply: ReplyBuilder) -> None:
    kind = string(at(step, "type")) or ""
    if kind == "text":
        reply.text(step.get("text"))
    elif kind == "model_output":
        reply.fail(step.get("error"))
        for part in objects(step.get("content")):
            reply.text(part.get("text"))
    elif kind in ("thought", "thought_summary"):
        for part in one_or_many(step.get("summary") or step.get("content")):
            reply.reasoning(part.get("text"))
    elif kind == "function_call":
        reply.tool_call(key, step.get("id"), step.get("name"), step.get("arguments") or None)
    elif kind.endswith(("_call", "_result")) and kind != "function_result":
        reply.provider_block(key, step)


def _interaction(interaction: Any, reply: ReplyBuilder) -> None:
    reply.start(at(interaction, "id"), at(interaction, "model"))
    for error in objects(at(interaction, "errors")):
        reply.fail(error)
    if not isinstance(interaction, dict) or interaction.get("status") in _UNFINISHED:
        return
    reply.finish(interaction.get("status"))
    fields = interaction.get("usage")
    thoughts = at(fields, "total_thought_tokens")
    usage = usage_from(
        [at(fields, "total_input_tokens"), at(fields, "total_tool_use_tokens")],
        [at(fields, "total_output_tokens"), thoughts],
        cache_read=at(fields, "total_cached_tokens"),
        reasoning=thoughts,
    )
    units = modality_units(
        by_modality(at(fields, "input_tokens_by_modality")),
        by_modality(at(fields, "cached_tokens_by_modality")),
        by_modality(at(fields, "output_tokens_by_modality")),
    )
    for tool in objects(at(fields, "grounding_tool_count")):
        uses = count(tool.get("count")) or 0
        if uses and tool.get("type") == "google_search":
            units["web_searches"] = billed_searches(uses, reply.model)
        elif uses:
            units["other_searches"] = uses
    reply.report(Charge(usage, units, terms_of(service_tier=interaction.get("service_tier"))))


PROTOCOL = Protocol(
    name="gemini-interactions",
    path=r"/v1\w*(/projects/[^/]+/locations/[^/]+)?/interactions",
    required_fields=("model", "agent"),
    poll_path=r"/v1\w*(?:/projects/[^/]+/locations/[^/]+)?/interactions/([^/]+)(?:/cancel)?",
    read=read,
)
