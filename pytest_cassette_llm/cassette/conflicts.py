"""Read the calls of both sides from a cassette that has git's conflict markers.

Git merges by lines, so one call may have a line from each side, and then pairs an answer with a
request that never got it. A call's digest tells whether it is whole.
"""

import codecs
import re
from pathlib import Path

import msgspec

from pytest_cassette_llm import _limits
from pytest_cassette_llm._errors import CassetteError
from pytest_cassette_llm.cassette.formats import reader
from pytest_cassette_llm.cassette.formats.digest import digest_of
from pytest_cassette_llm.cassette.model import Exchange

# The part after the bars is the common ancestor's, which the styles diff3 and zdiff3 add.
_HUNK = re.compile(
    rb"^<{7,} [^\n]*\n(?P<ours>.*?)(?:^\|{7,} .*?)?^={7,}\r?\n(?P<theirs>.*?)^>{7,} [^\n]*",
    re.MULTILINE | re.DOTALL,
)
_MARKER = re.compile(rb"^[<=>]{7}", re.MULTILINE)


def both_sides(path: Path) -> tuple[list[Exchange], list[Exchange]] | None:
    """Return the whole calls of our side and of theirs, or `None` if they can't be told."""
    try:
        if path.stat().st_size > _limits.CASSETTE_BYTES:
            return None
        data = path.read_bytes().removeprefix(codecs.BOM_UTF8)
        if not re.fullmatch(rb"(?:<{7}={7}>{7})+", b"".join(_MARKER.findall(data))):
            return None
        ours = reader.load(_HUNK.sub(rb"\g<ours>", data)).exchanges
        theirs = reader.load(_HUNK.sub(rb"\g<theirs>", data)).exchanges
    except (OSError, CassetteError, msgspec.DecodeError, UnicodeError, RecursionError):
        return None
    broken = {call for call in ours + theirs if call.digest != digest_of(call)}
    shared = {call.digest for call in ours} & {call.digest for call in theirs}
    # A call that is broken with no conflict over its digest may be a hand edit, which must not go.
    if any(call.digest in shared for call in broken):
        return None
    return (
        [call for call in ours if call not in broken],
        [call for call in theirs if call not in broken],
    )
