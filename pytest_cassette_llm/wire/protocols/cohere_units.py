"""This module reads what Cohere bills beside its v2 chat: embed, rerank and the v1 endpoints.

Other hosts serve the same rerank, and bill it in tokens.
"""

from pytest_cassette_llm.wire.bill import Charge, units_of
from pytest_cassette_llm.wire.events import usage_from
from pytest_cassette_llm.wire.json_values import Object, at
from pytest_cassette_llm.wire.protocols.protocol import Protocol
from pytest_cassette_llm.wire.reply_builder import ReplyBuilder


def read(document: Object, reply: ReplyBuilder) -> None:
    """Add to `reply` what a whole response, or one frame of a stream, holds."""
    # The last frame of a v1 stream holds the whole response.
    if "event_type" in document and "response" not in document:
        return
    whole = document.get("response", document)
    reply.text(at(whole, "text"))
    reply.finish(at(whole, "finish_reason"))
    billed, fields = at(whole, "meta", "billed_units"), at(whole, "usage")
    tokens = at(billed, "input_tokens") or at(fields, "total_tokens") or at(fields, "prompt_tokens")
    usage = usage_from([tokens, at(billed, "image_tokens")], [at(billed, "output_tokens")])
    units = units_of(
        input_image_tokens=at(billed, "image_tokens"),
        rerank_searches=at(billed, "search_units"),
        classifications=at(billed, "classifications"),
        images=None if at(billed, "image_tokens") else at(billed, "images"),
    )
    reply.report(Charge(usage, units))


PROTOCOL = Protocol(
    name="cohere-units",
    path=r"/v[12]/(embed|rerank)|/v1/(chat|generate|classify|summarize)",
    required_fields=("model", "documents", "texts", "chat_history"),
    embedding_path=r"/embed",
    read=read,
    usage_frame=rb"billed_units",
)
