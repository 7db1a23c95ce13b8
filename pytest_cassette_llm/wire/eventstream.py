"""Read and write the messages of `application/vnd.amazon.eventstream`, which Bedrock streams.

A message holds its total length, the length of its headers and a CRC-32 of those two, then its
headers, its payload and a CRC-32 of all that.
"""

import struct
import zlib

_STRING = 7  # the code for the type of a header that is text
SMALLEST = 16  # two lengths and two checksums


def decode(raw: bytes) -> tuple[dict[str, str], bytes] | None:
    """Return a message's headers and payload.

    Return `None` if it is damaged or has a header that is not text.
    """
    headers: dict[str, str] = {}
    try:
        start, end = 12, 12 + struct.unpack_from(">I", raw, 4)[0]
        while start < end:
            name_end = start + 1 + raw[start]
            size = struct.unpack_from(">H", raw, name_end + 1)[0]
            value_end = name_end + 3 + size
            headers[raw[start + 1 : name_end].decode()] = raw[name_end + 3 : value_end].decode()
            start = value_end
    except (struct.error, IndexError, UnicodeError):
        return None
    payload = raw[end:-4]
    # Encoding it again checks the lengths, the checksums and the types of the headers at once.
    if encode(headers, payload) != raw:
        return None
    return headers, payload


def encode(headers: dict[str, str], payload: bytes) -> bytes:
    """Return the bytes of a message with these headers and this payload."""
    block = b""
    for name, value in ((name.encode(), value.encode()) for name, value in headers.items()):
        block += bytes([len(name)]) + name + struct.pack(">BH", _STRING, len(value)) + value
    lengths = struct.pack(">II", SMALLEST + len(block) + len(payload), len(block))
    message = _with_crc(lengths) + block + payload
    return _with_crc(message)


def _with_crc(data: bytes) -> bytes:
    return data + struct.pack(">I", zlib.crc32(data))
