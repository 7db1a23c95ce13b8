"""This module reads Google's embeddings, and whatever else Vertex serves under `:predict`."""

from pytest_cassette_llm.wire.bill import Charge
from pytest_cassette_llm.wire.events import usage_from
from pytest_cassette_llm.wire.json_values import Object, at, objects
from pytest_cassette_llm.wire.protocols.gemini import by_modality, modality_units
from pytest_cassette_llm.wire.protocols.protocol import Protocol
from pytest_cassette_llm.wire.reply_builder import ReplyBuilder


def read(document: Object, reply: ReplyBuilder) -> None:
    """Add to `reply` what a whole response, or one frame of a stream, holds."""
    fields = document.get("usageMetadata")
    counts = [at(fields, "promptTokenCount") or at(fields, "totalTokenCount")]
    for prediction in objects(document.get("predictions")):
        counts.append(at(prediction, "embeddings", "statistics", "token_count"))
    details = at(fields, "promptTokensDetails") or at(fields, "promptTokenDetails")
    reply.report(Charge(usage_from(counts, []), modality_units(by_modality(details), {}, {})))


_PATH = r":(embedContent|batchEmbedContents)|/publishers/google/models/[^/]+:predict"

PROTOCOL = Protocol(name="gemini-embeddings", path=_PATH, embedding_path=_PATH, read=read)
