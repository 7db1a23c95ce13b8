"""OpenAI's embeddings."""

from pytest_cassette_llm.wire.events import usage_from
from pytest_cassette_llm.wire.json_values import Object, at
from pytest_cassette_llm.wire.prompt import Parts, as_messages
from pytest_cassette_llm.wire.reply_builder import ReplyBuilder


def parts(body: Object) -> Parts:
    return Parts(None, as_messages(body.get("input")), [])


def read(document: Object, reply: ReplyBuilder) -> None:
    reply.start(document.get("id"), document.get("model"))
    tokens = at(document, "usage", "prompt_tokens") or at(document, "usage", "total_tokens")
    reply.report(usage_from([tokens], []))  # Voyage gives only the total
