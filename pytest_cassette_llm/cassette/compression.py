"""Undo a Content-Encoding where no HTTP library does it for us, within the size limit."""

import gzip
import importlib
import io
import zlib
from typing import Any

from pytest_cassette_llm import _limits
from pytest_cassette_llm._errors import CassetteError
from pytest_cassette_llm.cassette.bodies import check_size

# One byte past the limit is enough to know that a body is too large.
_MOST = _limits.BODY_BYTES + 1
_WHAT = "a decompressed body"


def decompress(content: bytes, encodings: str) -> bytes:
    """Return `content` with the encodings of a Content-Encoding header undone.

    Other recorders keep the header on a body that they have decoded, so an encoding is undone only
    if the bytes look encoded.
    """
    for encoding in reversed(encodings.lower().replace(",", " ").split()):
        try:
            content = _decompress(content, encoding)
        except CassetteError:
            raise
        except Exception as error:  # each codec has errors of its own
            raise CassetteError(f"a body is not valid {encoding} ({error})") from None
        check_size(len(content), _WHAT)
    return content


def _decompress(content: bytes, encoding: str) -> bytes:
    if encoding == "gzip" and content.startswith(b"\x1f\x8b"):
        return gzip.GzipFile(fileobj=io.BytesIO(content)).read(_MOST)
    if encoding == "zstd" and content.startswith(b"\x28\xb5\x2f\xfd"):
        codec = _codec("zstandard").ZstdDecompressor()
        plain = bytes(codec.stream_reader(content, read_across_frames=True).read(_MOST))
        check_size(len(plain), _WHAT)
        # Only the reader takes a limit, and only this knows whether the data came to its end.
        probe = codec.decompressobj()
        probe.decompress(content)
        whole = probe.eof
    elif encoding not in ("deflate", "br") or _is_text(content):
        # These two begin with no fixed bytes, so valid UTF-8 is taken as decoded already.
        return content
    elif encoding == "br":
        codec = _codec("brotli").Decompressor()
        plain = bytes(codec.process(content, output_buffer_limit=_MOST))
        whole = codec.is_finished()
    else:
        # Servers send deflate both with and without the zlib header that this looks for.
        wrapped = int.from_bytes(content[:2]) % 31 == 0 and content[0] & 0x0F == 8
        codec = zlib.decompressobj(zlib.MAX_WBITS * (1 if wrapped else -1))
        plain, whole = codec.decompress(content, _MOST), codec.eof
    if not whole and len(plain) < _MOST:
        raise EOFError("it ends early")
    return plain


def _is_text(content: bytes) -> bool:
    return content.decode(errors="ignore").encode() == content


def _codec(module: str) -> Any:
    try:
        return importlib.import_module(module)
    except ImportError:
        raise CassetteError(f"a body needs a codec: run `pip install {module}`") from None
