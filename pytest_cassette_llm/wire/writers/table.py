"""The protocols in which a scripted answer can be written."""

from pytest_cassette_llm.wire.writers import anthropic, bedrock, gemini, openai

WRITERS = {
    "openai-chat": openai.CHAT,
    "openai-responses": openai.RESPONSES,
    "anthropic": anthropic.WRITER,
    "gemini": gemini.WRITER,
    "bedrock-converse": bedrock.WRITER,
}
