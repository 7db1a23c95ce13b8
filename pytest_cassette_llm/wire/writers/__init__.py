"""The table of the protocols that we can write. Each writer lies beside its protocol's reader."""

from pytest_cassette_llm.wire.writers import anthropic, bedrock, gemini, openai

WRITERS = {
    "openai-chat": openai.CHAT,
    "openai-responses": openai.RESPONSES,
    "anthropic": anthropic.WRITER,
    "gemini": gemini.WRITER,
    "bedrock-converse": bedrock.WRITER,
}
