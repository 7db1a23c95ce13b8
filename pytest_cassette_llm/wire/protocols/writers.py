"""The table of the protocols that we can write. Each writer lies beside its protocol's reader."""

from pytest_cassette_llm.wire.protocols import (
    anthropic_writer,
    bedrock_writer,
    gemini_writer,
    openai_chat_writer,
    openai_responses_writer,
)
from pytest_cassette_llm.wire.protocols.protocol import Protocol, path_ends_in

WRITERS = {
    "openai-chat": openai_chat_writer.WRITER,
    "openai-responses": openai_responses_writer.WRITER,
    "anthropic": anthropic_writer.WRITER,
    "gemini": gemini_writer.WRITER,
    "bedrock-converse": bedrock_writer.WRITER,
}

# These are billed as model calls are, but ask for something other than a model's answer.
_OTHER_PROTOCOLS = ("batch", "mistral-ocr", "openai-audio", "openai-images")
_OTHER_PATH = r"/(rerank|classify|responses/compact)|/model/.*(embed|rerank).*/invoke"


def asks_for_an_answer(protocol: Protocol, url: str) -> bool:
    """Return whether a request asks a model for text or tool calls, with or without a writer."""
    if protocol.name in _OTHER_PROTOCOLS or protocol.is_embedding(url):
        return False
    return not path_ends_in(_OTHER_PATH, url)
