"""This module reads Gemini's generateContent, whether Google AI or Vertex serves it."""

from pytest_cassette_llm.wire.bill import Bill
from pytest_cassette_llm.wire.events import usage_from
from pytest_cassette_llm.wire.json_values import Object, at, count, objects, one_or_many, string
from pytest_cassette_llm.wire.message_reader import read_messages
from pytest_cassette_llm.wire.parts import Body
from pytest_cassette_llm.wire.prompt import Sections, system_text
from pytest_cassette_llm.wire.protocols.protocol import Protocol
from pytest_cassette_llm.wire.reply_builder import ReplyBuilder
from pytest_cassette_llm.wire.tool_reader import read_tools


def sections(body: Body) -> Sections:
    """Return the sections of the prompt in a request's body."""
    instruction = body.get("systemInstruction") or body.get("system_instruction")
    system = system_text(one_or_many(at(instruction, "parts")))
    history = read_messages(body.one_or_many("contents"))
    return Sections("contents", history, system, read_tools(body.one_or_many("tools")))


def read(document: Object, reply: ReplyBuilder) -> None:
    """Add to `reply` what a whole response, or one frame of a stream, holds."""
    reply.start(document.get("responseId"), document.get("modelVersion"))
    reply.finish(at(document, "promptFeedback", "blockReason"))
    for candidate in objects(document.get("candidates")):
        if candidate.get("index"):
            continue
        reply.finish(candidate.get("finishReason"))
        for part in objects(at(candidate, "content", "parts")):
            if part.get("thought"):
                reply.reasoning(part.get("text"))
            else:
                reply.text(part.get("text"))
            call = part.get("functionCall")
            if string(at(call, "name")):
                reply.tool_call(None, at(call, "id"), at(call, "name"), at(call, "args"))
    usage = document.get("usageMetadata")
    thoughts = at(usage, "thoughtsTokenCount")
    reply.report(
        usage_from(
            [at(usage, "promptTokenCount"), at(usage, "toolUsePromptTokenCount")],
            [at(usage, "candidatesTokenCount"), thoughts],
            cache_read=at(usage, "cachedContentTokenCount"),
            reasoning=thoughts,
        )
    )
    if reply.bill and at(usage, "promptTokensDetails"):
        shares = {
            str(each.get("modality")).lower(): count(each.get("tokenCount")) or 0
            for each in objects(at(usage, "promptTokensDetails"))
        }
        reply.bill = Bill(reply.bill.usage, reply.bill.prompt_tokens, shares)


PROTOCOL = Protocol(
    name="gemini",
    path=r":(generateContent|streamGenerateContent)",
    unmistakable_path=r":(stream)?[gG]enerateContent$|:(countTokens|embedContent)$",
    model_in_path=r"/models/([^/:]+)",
    sections=sections,
    read=read,
)
