"""Count an image, a PDF, a sound or a video in the units by which its provider bills it.

What can't be sized, such as most media that is given by its URL, makes the estimate a lower bound.
"""

import math
import re
from collections.abc import Iterator
from typing import Any

from pytest_cassette_llm.tokens._tally import MEDIA, Images, Tally, decoded_size, identify
from pytest_cassette_llm.wire.media_size import MediaSize, measure, size_in_label
from pytest_cassette_llm.wire.messages import Media

MEDIA_COUNTS = ("image", "image patch", "image row", "pdf page", "audio second", "video second")
TEXT_FILE = "text file"
"""Gemini counts such a file as text, so the text around it can't be checked alone."""

_CONTENT_FIELDS = {"data", "bytes", "base64", "images", "file_data", "url", "image_url"}
_CONTENT_FIELDS |= {"input_audio", "document_url", "video_url"}
_TYPE_FIELDS = ("mimeType", "mime_type", "media_type")
# Settings that change what Gemini bills, by rules that are not modelled.
_UNUSUAL_SETTINGS = {"mediaResolution", "media_resolution", "videoMetadata", "video_metadata"}
_DATA_URL = re.compile(r"data:[^,]{0,700},")
_LINK = re.compile(r"[a-z][a-z0-9]{1,9}://")


def add_media(block: Media, tally: Tally) -> None:
    """Count the media of one block, or note that it can't be sized."""
    tally.marks.append(str(identify(block.source)))
    # Ollama lists all the images of a message in one field.
    sources = block.source if isinstance(block.source, list) else [block.source]
    for source in sources:
        if not _add_one(block.kind, source, tally):
            tally.add_unsized(MEDIA)


def _add_one(kind: str, source: Any, tally: Tally) -> bool:
    """Count one piece of media, and return whether that is its whole cost."""
    fields = dict(_fields(source, "data"))
    if not _UNUSUAL_SETTINGS.isdisjoint(fields):
        return False
    size = None
    names = [kind, *(fields.get(name) for name in _TYPE_FIELDS)]
    for name in sorted(_CONTENT_FIELDS.intersection(fields)):
        size = size or _size_of(fields[name])
    described = " ".join(map(str, names))

    if "text/" in described:
        tally.add(TEXT_FILE)
    style = tally.style
    if size is None or size.width:
        is_image = size is not None or "image" in described
        if not is_image or style.images is None:
            return False
        detail = fields.get("detail", "auto")
        if detail not in ("auto", "low", "high", "original"):
            return False
        by_detail = {"high": style.high_images, "original": style.original_images}
        return _add_image(size, detail == "low", by_detail.get(detail) or style.images, tally)
    tally.has_media = True
    if size.pages:
        tally.add("pdf page", size.pages)
        return "pdf" in style.sized
    sort = "video" if "video" in described else "audio"
    tally.add(f"{sort} second", size.seconds)
    return sort in style.sized


def _fields(value: Any, name: str) -> Iterator[tuple[str, Any]]:
    """Yield the fields of a block and of the objects in it, with the innermost of a name last."""
    if value is not None:
        yield name, value
    if isinstance(value, dict):
        for inner_name, inner in value.items():
            yield from _fields(inner, inner_name)


def _size_of(content: Any) -> MediaSize | None:
    """Return the size of bytes, base64, a data URL, or the label that a cassette keeps for them."""
    if isinstance(content, bytes):
        return measure(content)
    if not isinstance(content, str) or _LINK.match(content):
        return None
    if content.startswith("<media "):
        size = size_in_label(content)
        # A stored label may have the hours that a streamed WAV claims, which its bytes can't hold.
        is_false = size and size.seconds > max(3600, (decoded_size(content) or 0) / 1000)
        return None if is_false else size
    data_url = _DATA_URL.match(content)
    return measure(content, data_url.end() if data_url else 0)


def _add_image(size: MediaSize | None, low_detail: bool, images: Images, tally: Tally) -> bool:
    """Count an image, and return whether that is its whole cost."""
    if images.formula == "flat" or (images.formula == "tiles" and low_detail):
        columns = rows = 0
    elif images.formula == "filled patches":
        # Every image is scaled to about the same area, so an unknown one is taken to be square.
        ratio = size.width / size.height if size else 1
        columns = max(int(math.sqrt(images.most * ratio)), 1)
        rows = min(max(int(math.sqrt(images.most / ratio)), 1), images.most)
        columns = min(columns, images.most)
    elif size is None or low_detail:
        return False
    elif images.formula == "tiles":
        columns, rows = _tiles(size.width, size.height)
    elif images.formula == "crops":
        columns, rows = _crops(size.width, size.height)
    else:
        columns, rows = _patches(size.width, size.height, images)
    tally.has_media = True
    tally.add("image")
    tally.add("image patch", columns * rows)
    tally.add("image row", rows)
    return True


def _tiles(width: int, height: int) -> tuple[int, int]:
    """Return OpenAI's tiles of 512 pixels, once the sides are at most 2,048 and 768."""
    scale = min(1, 2048 / max(width, height), 768 / min(width, height))
    across, down = max(round(width * scale), 1), max(round(height * scale), 1)
    return math.ceil(across / 512), math.ceil(down / 512)


def _crops(width: int, height: int) -> tuple[int, int]:
    """Return the crops that Gemini 2.0 takes of a large image, beside the whole of it."""
    if max(width, height) <= 384:
        return 0, 0
    side = min(max(int(min(width, height) / 1.5), 256), 768)
    return math.ceil(width / side), math.ceil(height / side)


def _patches(width: int, height: int, images: Images) -> tuple[int, int]:
    """Return the patches that cover the image, at the largest scale that is within the limits."""
    scale = min(1, images.longest / max(width, height)) / images.side
    across, down = width * scale, height * scale
    whole = round if images.formula == "nearest patches" else _ceiling
    columns, rows = max(whole(across), 1), max(whole(down), 1)
    if images.formula == "whole patches" and columns * rows > images.most:
        # OpenAI scales to the largest area allowed, then on down until one side has no part patch.
        scale = math.sqrt(images.most / (across * down))
        scale = min(max(int(side * scale), 1) / side for side in (across, down))
        columns, rows = max(_ceiling(across * scale), 1), max(_ceiling(down * scale), 1)
    while columns * rows > images.most:
        # Shrink the image until a column or a row is no longer needed, whichever comes first.
        scale = max((columns - 1) / across, (rows - 1) / down)
        columns, rows = max(_ceiling(across * scale), 1), max(_ceiling(down * scale), 1)
    return columns, rows


def _ceiling(number: float) -> int:
    """Round up, but not for the error of floating point."""
    return math.ceil(round(number, 6))
