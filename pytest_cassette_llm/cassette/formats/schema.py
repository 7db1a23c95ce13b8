"""The shape of a file in formats 2 and 3, which docs/file-format.md describes.

Format 3 only adds fields. A file that has once fitted these classes must always fit them, so a new
field needs a default. A field of type `Raw` may hold long text in lines, and is read through
`layout.unfold`.
"""

from typing import Annotated

from msgspec import Meta, Raw, Struct

from pytest_cassette_llm._limits import PADDING_SPACES
from pytest_cassette_llm.cassette.model import Failure

VERSION = 3
ESCAPABLE = "<>&'=/\x7f\u2028\u2029"
"""Some servers escape these characters. JSON has them only inside strings."""
WIDEST_INDENT = 8

_Space = Annotated[str, Meta(pattern=r"\A[ \t\r\n]*\Z")]
# A year of milliseconds is beyond any test, and keeps sums of times within a float.
_YEAR = 365 * 24 * 3600 * 1000
_Milliseconds = Annotated[int, Meta(ge=-_YEAR, le=_YEAR)]


class _Strict(Struct, forbid_unknown_fields=True, omit_defaults=True):
    """A base that makes a field misspelled in a hand edit an error, and not a silent change."""


class Style(_Strict):
    """How a server spelled a JSON answer. The default is compact, with no optional escape."""

    indent: Annotated[int, Meta(ge=0, le=WIDEST_INDENT)] | None = None
    """0 is one line with a space after each comma and colon."""
    escaped: Annotated[str, Meta(pattern=rf"\A[{ESCAPABLE}]*\Z")] = ""
    ascii: bool = False
    before: _Space = ""
    after: _Space = ""


class Verbatim(_Strict):
    """A value in a template that is given as the very text which the frame has."""

    verbatim: str


class Padding(_Strict):
    """A part of a template that is a number of spaces for each frame."""

    spaces: list[Annotated[int, Meta(ge=0, le=PADDING_SPACES)]]


TemplatePart = str | list[str | int | Verbatim] | Padding


class StoredFrames(_Strict):
    """One frame or a run of frames. With `headers`, each is the payload of an AWS message."""

    template: list[TemplatePart] | None = None
    headers: list[tuple[str, str]] | None = None
    """Pairs, since a tool that sorts keys would change the bytes of the message."""
    unwrapped: bool = False
    base64: bytes | None = None


class StoredTiming(_Strict):
    """The times of a call. Each of `gaps` is a frame's time less that of the frame before."""

    sent: _Milliseconds
    ended: _Milliseconds
    head: _Milliseconds | None = None
    gave_up: bool = False
    retried: bool = False
    caller: str | None = None
    paced: bool = False
    gaps: list[_Milliseconds] = []


class StoredRequest(_Strict):
    """A request. At most one of its four kinds of body is present."""

    method: str
    url: str
    headers: dict[str, str] | None = {}
    json: Raw = Raw()
    form: Raw = Raw()
    text: Raw = Raw()
    binary: Raw = Raw()


class StoredResponse(_Strict):
    """A response. At most one of `json`, `frames`, `text` and `base64` holds its body."""

    status: Annotated[int, Meta(ge=100, le=999)] | None = None
    headers: dict[str, str] = {}
    style: Style | None = None
    json: Raw = Raw()
    frames: list[str | StoredFrames] = []
    text: Raw = Raw()
    base64: bytes = b""
    cut: bool = False
    error: Failure | None = None


class StoredCall(_Strict):
    """A request with its response, and notes on how it was recorded."""

    request: StoredRequest
    response: StoredResponse
    recorded_at: str | None = None
    digest: str = ""
    timing: StoredTiming | None = None
    set_aside: bool = False
    accepted: dict[str, str] | None = None
    keys: tuple[str, ...] | None = None
    case: str | None = None


class StoredSection(_Strict):
    """The calls of one test in a shared file. Their references count from the first of them."""

    test: str
    calls: list[StoredCall]


class StoredFile(_Strict):
    """A whole file. Each of `tests` is the text of a `StoredSection`."""

    version: int
    rates: int | None = None
    """Format 2 has this, and it is ignored."""
    imported_from: str | None = None
    calls: list[StoredCall] | None = None
    tests: list[Raw] | None = None
