"""OpenAI's two APIs over a WebSocket: Realtime, and Responses."""

from collections import Counter
from typing import Any

from pytest_cassette_llm.wire.bill import Charge, paths, units_of, with_unread
from pytest_cassette_llm.wire.events import usage_from
from pytest_cassette_llm.wire.json_values import Object, at, string
from pytest_cassette_llm.wire.protocols import openai_responses
from pytest_cassette_llm.wire.protocols.protocol import ANSWER, Place, SocketProtocol
from pytest_cassette_llm.wire.reply_builder import ReplyBuilder

_TRANSCRIPTION = "transcription"
_TRANSCRIBED = "conversation.item.input_audio_transcription.completed"
_NOT_TRANSCRIBED = "conversation.item.input_audio_transcription.failed"
# The last two are the names that Realtime's beta has.
_SPOKEN_OR_WRITTEN = (
    "response.output_audio_transcript.delta",
    "response.audio_transcript.delta",
    "response.text.delta",
)
_KNOWN = paths(
    "input_tokens output_tokens total_tokens seconds",
    input_token_details="text_tokens audio_tokens image_tokens cached_tokens cached_tokens_details",
    output_token_details="text_tokens audio_tokens reasoning_tokens",
)
_LAST_OF_A_RESPONSE = ("response.completed", "response.incomplete", "response.failed")


def _type(message: Object) -> str:
    return string(message.get("type")) or ""


def _asks(message: Object) -> bool:
    return _type(message) == "response.create"


def _read_realtime(message: Object, reply: ReplyBuilder) -> None:
    kind = _type(message)
    if kind in _SPOKEN_OR_WRITTEN:
        reply.text(message.get("delta"))
    elif kind == _TRANSCRIBED:
        reply.text(message.get("transcript"))
        reply.finish("completed")
        reply.report(_charge(message.get("usage")))
    elif kind == "response.done":
        response = message.get("response")
        reply.start(at(response, "id"), None)
        reply.fail(at(response, "status_details", "error"))
        reply.finish(at(response, "status_details", "reason") or at(response, "status"))
        reply.report(_charge(at(response, "usage")))
    else:
        # Text and tool calls are streamed as they are in the Responses API.
        openai_responses.read(message, reply)


def _charge(fields: Any) -> Charge:
    inputs, outputs = at(fields, "input_token_details"), at(fields, "output_token_details")
    usage = usage_from(
        [at(fields, "input_tokens")],
        [at(fields, "output_tokens")],
        cache_read=at(inputs, "cached_tokens"),
        reasoning=at(outputs, "reasoning_tokens"),
    )
    units = units_of(
        input_audio_tokens=at(inputs, "audio_tokens"),
        input_image_tokens=at(inputs, "image_tokens"),
        cache_audio_read_tokens=at(inputs, "cached_tokens_details", "audio_tokens"),
        cache_image_read_tokens=at(inputs, "cached_tokens_details", "image_tokens"),
        output_audio_tokens=at(outputs, "audio_tokens"),
        input_audio_seconds=at(fields, "seconds"),
    )
    return with_unread(Charge(usage, units), fields, _KNOWN)


def _place_in_realtime(message: Object) -> Place | None:
    kind = _type(message)
    if kind == _TRANSCRIBED:  # It is billed apart from any response, at its own model's price.
        return Place(_TRANSCRIPTION, is_last=True, work=_TRANSCRIPTION)
    if not kind.startswith("response."):
        return None
    lane = string(message.get("response_id") or at(message, "response", "id")) or ""
    return Place(lane, is_last=kind == "response.done", may_begin="response" in message)


def _models_in_realtime(message: Object) -> dict[str, str | None]:
    session = message.get("session")
    transcription = at(session, "audio", "input", "transcription")
    transcription = transcription or at(session, "input_audio_transcription")
    return {
        ANSWER: string(at(session, "model")),
        _TRANSCRIPTION: string(at(transcription, "model")),
    }


def _unreported_in_realtime(sent: list[Object], received: list[Object]) -> list[str]:
    """Return a transcription for each piece of audio that was committed and never transcribed."""
    kinds = Counter(map(_type, [*sent, *received]))
    ended = kinds[_TRANSCRIBED] + kinds[_NOT_TRANSCRIBED]
    is_on = any(_models_in_realtime(message)[_TRANSCRIPTION] for message in [*sent, *received])
    if not (ended or is_on):
        return []
    # The server confirms the app's commits, and makes its own when it hears the speech end.
    committed = max(kinds["input_audio_buffer.commit"], kinds["input_audio_buffer.committed"])
    return [_TRANSCRIPTION] * (committed - ended)


def _place_in_responses(message: Object) -> Place | None:
    kind, lane = _type(message), string(message.get("stream_id")) or ""
    if kind == "error":
        return Place(lane, is_last=True, may_begin=False)
    if not kind.startswith("response."):
        return None
    return Place(lane, is_last=kind in _LAST_OF_A_RESPONSE, may_begin="response" in message)


REALTIME = SocketProtocol(
    name="openai-realtime",
    path=r"/realtime",
    read=_read_realtime,
    place=_place_in_realtime,
    asks=_asks,
    models=_models_in_realtime,
    unreported=_unreported_in_realtime,
)

RESPONSES = SocketProtocol(
    name=openai_responses.PROTOCOL.name,
    path=r"/responses",
    read=openai_responses.read,
    place=_place_in_responses,
    asks=_asks,
    models=lambda message: {ANSWER: string(message.get("model"))},
)
