"""This module reads what OpenAI's image endpoints bill. Only its GPT models report tokens."""

from pytest_cassette_llm.wire.bill import Charge, stated_cost, units_of
from pytest_cassette_llm.wire.events import usage_from
from pytest_cassette_llm.wire.json_values import Object, at, string
from pytest_cassette_llm.wire.protocols.protocol import Protocol
from pytest_cassette_llm.wire.reply_builder import ReplyBuilder


def read(document: Object, reply: ReplyBuilder) -> None:
    """Add to `reply` what a whole response, or one frame of a stream, holds."""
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
    charges = [Charge(usage_from([fields.get("input_tokens")], [output]), units)]
    svg = document.get("svg_usage")  # another model draws a vector image
    if isinstance(svg, dict):
        usage = usage_from([svg.get("input_tokens")], [svg.get("output_tokens")])
        charges.append(Charge(usage, model=string(svg.get("model"))))
    reply.report(*charges)
    reply.stated_cost = stated_cost(fields)


PROTOCOL = Protocol(
    name="openai-images",
    path=r"/images/(generations|edits|variations)",
    required_fields=("model", "prompt", "image"),
    read=read,
)
