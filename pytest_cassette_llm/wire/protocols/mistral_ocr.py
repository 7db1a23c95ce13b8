"""This module reads what Mistral's OCR bills, which is pages."""

from pytest_cassette_llm.wire.bill import Charge, units_of
from pytest_cassette_llm.wire.json_values import Object, at, objects
from pytest_cassette_llm.wire.protocols.protocol import Protocol
from pytest_cassette_llm.wire.reply_builder import ReplyBuilder


def read(document: Object, reply: ReplyBuilder) -> None:
    """Add to `reply` what a whole response, or one frame of a stream, holds."""
    reply.start(None, document.get("model"))
    pages = at(document, "usage_info", "pages_processed")
    images = [
        image for page in objects(document.get("pages")) for image in objects(page.get("images"))
    ]
    is_annotated = document.get("document_annotation") or any(
        image.get("image_annotation") for image in images
    )
    annotated = pages if is_annotated else None
    units = units_of(input_document_pages=pages, input_annotated_document_pages=annotated)
    reply.report(Charge(None, units))


PROTOCOL = Protocol(name="mistral-ocr", path=r"/v1/ocr", required_fields=("model",), read=read)
