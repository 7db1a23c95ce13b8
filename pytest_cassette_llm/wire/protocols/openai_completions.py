"""OpenAI's legacy text completions."""

from pytest_cassette_llm.wire.json_values import Object
from pytest_cassette_llm.wire.prompt import Parts, as_messages
from pytest_cassette_llm.wire.protocols.openai_chat import first_choice
from pytest_cassette_llm.wire.reply_builder import ReplyBuilder


def parts(body: Object) -> Parts:
    return Parts(None, as_messages(body.get("prompt")), [])


def read(document: Object, reply: ReplyBuilder) -> None:
    for choice in first_choice(document, reply):
        reply.text(choice.get("text"))
