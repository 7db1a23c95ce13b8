"""This module reads OpenAI's speech, transcription and translation, which others speak too.

A model is billed by tokens, by seconds of audio or by characters of text.
"""

from collections.abc import Mapping

from pytest_cassette_llm.wire.bill import Charge, units_of
from pytest_cassette_llm.wire.events import usage_from
from pytest_cassette_llm.wire.json_values import Object, at, string
from pytest_cassette_llm.wire.parts import Body
from pytest_cassette_llm.wire.protocols.openai_chat import charge_of
from pytest_cassette_llm.wire.protocols.protocol import Protocol
from pytest_cassette_llm.wire.reply_builder import ReplyBuilder


def read(document: Object, reply: ReplyBuilder) -> None:
    """Add to `reply` what a whole response, or one frame of a stream, holds."""
    reply.start(None, document.get("model"))
    kind, fields = document.get("type"), document.get("usage")
    if kind is None or kind in ("transcript.text.done", "transcription.done"):
        reply.text(document.get("text"))
    if at(fields, "prompt_tokens"):  # Mistral
        reply.report(charge_of(document["usage"], {}))
        return
    usage = usage_from([at(fields, "input_tokens")], [at(fields, "output_tokens")])
    if usage is None:
        units = units_of(input_audio_seconds=at(fields, "seconds") or document.get("duration"))
    elif kind == "speech.audio.done":
        units = units_of(output_audio_tokens=usage.output_tokens)
    else:
        units = units_of(input_audio_tokens=at(fields, "input_token_details", "audio_tokens"))
    reply.report(Charge(usage, units))


def charge_for_speech(request: Body, headers: Mapping[str, str]) -> Charge:
    """Return the characters that were spoken, since a reply that is only audio has no counts."""
    return Charge(None, units_of(input_characters=len(string(request.get("input")) or "")))


PROTOCOL = Protocol(
    name="openai-audio",
    path=r"/audio/(speech|transcriptions|translations)",
    required_fields=("model",),
    read=read,
    replies_in_json=False,
    charge_outside_reply=charge_for_speech,
)
