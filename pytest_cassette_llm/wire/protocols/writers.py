"""The table of the protocols that we can write. Each writer lies beside its protocol's reader."""

from pytest_cassette_llm.wire.protocols import (
    anthropic_writer,
    bedrock_writer,
    gemini_writer,
    openai_chat_writer,
    openai_responses_writer,
)

WRITERS = {
    "openai-chat": openai_chat_writer.WRITER,
    "openai-responses": openai_responses_writer.WRITER,
    "anthropic": anthropic_writer.WRITER,
    "gemini": gemini_writer.WRITER,
    "bedrock-converse": bedrock_writer.WRITER,
}
