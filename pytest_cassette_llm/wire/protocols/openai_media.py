"""OpenAI's embeddings, images and audio, which other hosts speak too.

Of the image models, only GPT's report tokens. Audio is billed by tokens, seconds or characters.
"""

from collections.abc import Mapping

from pytest_cassette_llm.wire.bill import Charge, paths, stated_cost, units_of, with_unread
from pytest_cassette_llm.wire.events import usage_from
from pytest_cassette_llm.wire.json_values import Object, at, string
from pytest_cassette_llm.wire.message_reader import read_inputs
from pytest_cassette_llm.wire.parts import Body
from pytest_cassette_llm.wire.prompt import Sections
from pytest_cassette_llm.wire.protocols.openai_chat import charge_of
from pytest_cassette_llm.wire.protocols.protocol import Protocol
from pytest_cassette_llm.wire.reply_builder import ReplyBuilder

_KNOWN = paths("prompt_tokens input_tokens output_tokens total_tokens")
_KNOWN_FOR_TEXT = _KNOWN | paths(prompt_tokens_details="text_tokens")
_KNOWN_FOR_IMAGES = _KNOWN | paths(
    input_tokens_details="text_tokens image_tokens",
    output_tokens_details="text_tokens image_tokens",
)
_KNOWN_FOR_AUDIO = _KNOWN | paths("seconds", input_token_details="text_tokens audio_tokens")


def _embedding_sections(body: Body) -> Sections:
    return Sections("input", read_inputs(body.one_or_many("input")))


def _read_embeddings(document: Object, reply: ReplyBuilder) -> None:
    reply.start(document.get("id"), document.get("model"))
    fields = document.get("usage")
    if isinstance(fields, dict):
        tokens = fields.get("prompt_tokens") or fields.get("total_tokens")  # Voyage has the latter
        reply.report(with_unread(Charge(usage_from([tokens], [])), fields, _KNOWN_FOR_TEXT))
        reply.stated_cost = stated_cost(fields)


EMBEDDINGS = Protocol(
    name="openai-embeddings",
    path=r"/embeddings",
    unmistakable_path=r"^(/openai)?/v1/embeddings(/|$)|/deployments/[^/]+/embeddings$",
    embedding_path=r"/embeddings",
    sections=_embedding_sections,
    read=_read_embeddings,
)


def _read_images(document: Object, reply: ReplyBuilder) -> None:
    reply.start(None, document.get("model"))
    fields = document.get("usage")
    if not isinstance(fields, dict):
        return
    output = fields.get("output_tokens")
    details = fields.get("output_tokens_details")
    units = units_of(
        input_image_tokens=at(fields, "input_tokens_details", "image_tokens"),
        output_image_tokens=at(details, "image_tokens") if details else output,
    )
    usage = usage_from([fields.get("input_tokens")], [output])
    charges = [with_unread(Charge(usage, units), fields, _KNOWN_FOR_IMAGES)]
    svg = document.get("svg_usage")  # another model draws a vector image
    if isinstance(svg, dict):
        usage = usage_from([svg.get("input_tokens")], [svg.get("output_tokens")])
        charges.append(Charge(usage, model=string(svg.get("model"))))
    reply.report(*charges)
    reply.stated_cost = stated_cost(fields)


IMAGES = Protocol(
    name="openai-images",
    path=r"/images/(generations|edits|variations)",
    required_fields=("model", "prompt", "image"),
    read=_read_images,
)


def _read_audio(document: Object, reply: ReplyBuilder) -> None:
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
    reply.report(with_unread(Charge(usage, units), fields, _KNOWN_FOR_AUDIO))


def charge_for_speech(request: Body, headers: Mapping[str, str]) -> Charge:
    """Return the characters that were spoken, since a reply that is only audio has no counts."""
    return Charge(None, units_of(input_characters=len(string(request.get("input")) or "")))


AUDIO = Protocol(
    name="openai-audio",
    path=r"/audio/(speech|transcriptions|translations)",
    required_fields=("model",),
    read=_read_audio,
    replies_in_json=False,
    charge_outside_reply=charge_for_speech,
)
