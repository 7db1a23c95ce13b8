"""Read a cassette file of ours, with the reader for the format version that it names.

Every version that was ever released stays in the table, since a stored cassette must always open.
"""

from collections.abc import Callable

import msgspec

from pytest_cassette_llm.cassette.formats import v1_reader, v2_reader
from pytest_cassette_llm.cassette.model import Contents

_READERS: dict[int, Callable[[bytes], Contents]] = {1: v1_reader.read, 2: v2_reader.read}
NEWEST_VERSION = max(_READERS)


class _Versioned(msgspec.Struct):
    version: int


def load(data: bytes) -> Contents:
    """Return what the file holds.

    Raise `msgspec.DecodeError` or `UnicodeError` if it does not have the shape of a version that
    we know, as another recorder's file does not. Raise `CassetteError` if a call in it is damaged.
    """
    version = msgspec.json.decode(data, type=_Versioned).version
    if version not in _READERS:
        raise msgspec.ValidationError(f"there is no format version {version}")
    return _READERS[version](data)
