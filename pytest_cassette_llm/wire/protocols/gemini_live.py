"""This module reads Gemini's Live API, whether Google AI or Vertex serves it."""

from pytest_cassette_llm.wire.json_values import Object, at, objects, string
from pytest_cassette_llm.wire.protocols import gemini
from pytest_cassette_llm.wire.protocols.socket_protocol import ANSWER, Place, SocketProtocol
from pytest_cassette_llm.wire.reply_builder import ReplyBuilder

_FROM_THE_MODEL = ("modelTurn", "outputTranscription")


def _read(message: Object, reply: ReplyBuilder) -> None:
    """Add a message to `reply`, by giving it the shape of a frame of generateContent."""
    content = message.get("serverContent")
    parts = list(objects(at(content, "modelTurn", "parts")))
    parts.append({"text": at(content, "outputTranscription", "text")})
    parts += [{"functionCall": call} for call in objects(at(message, "toolCall", "functionCalls"))]
    candidate: Object = {"content": {"parts": parts}}
    if at(content, "groundingMetadata"):
        candidate["groundingMetadata"] = at(content, "groundingMetadata")
    frame: Object = {"candidates": [candidate]}
    usage = message.get("usageMetadata")
    if isinstance(usage, dict):
        # Vertex has the names of generateContent here, and Google AI has names of its own.
        frame["usageMetadata"] = {
            "candidatesTokenCount": usage.get("responseTokenCount"),
            "candidatesTokensDetails": usage.get("responseTokensDetails"),
            **usage,
        }
    gemini.read(frame, reply)
    if at(content, "interrupted"):
        reply.notes["ending"] = "interrupted"
    if at(content, "turnComplete"):
        reply.finish(at(content, "turnCompleteReason") or reply.notes.get("ending", "turnComplete"))


def _place(message: Object) -> Place | None:
    content = message.get("serverContent")
    has_usage = bool(message.get("usageMetadata"))
    if at(content, "turnComplete"):
        return Place(is_last=True, may_begin=has_usage)
    if "toolCall" in message or any(at(content, name) for name in _FROM_THE_MODEL):
        return Place()
    if has_usage:
        return Place(may_trail=True)
    return Place(may_begin=False) if content else None


def _asks(message: Object) -> bool:
    # The API takes either spelling, and its SDK mixes them.
    content = message.get("clientContent") or message.get("client_content")
    return bool(at(content, "turnComplete") or at(content, "turn_complete"))


def _models(message: Object) -> dict[str, str | None]:
    name = string(at(message, "setup", "model")) or ""
    return {ANSWER: name.rpartition("models/")[2]}


PROTOCOL = SocketProtocol(
    name="gemini-live",
    path=r"[./]BidiGenerateContent(Constrained)?",
    read=_read,
    end=gemini.end_call,
    place=_place,
    asks=_asks,
    models=_models,
)
