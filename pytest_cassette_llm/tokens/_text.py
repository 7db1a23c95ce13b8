"""Text as counts of what tokenizers split on.

Each character is mapped to a class and patterns are counted in the result, with no Python loop
over the text. Stored rates were fitted to these counts, so what a name counts never changes.
"""

import string
from collections.abc import Iterable


def _classes(**members: Iterable[int]) -> bytes:
    """A table that maps each byte to the name of its class, and the rest to `_`."""
    table = bytearray(b"_" * 256)
    for name, group in members.items():
        for byte in group:
            table[byte] = ord(name)
    return bytes(table)


# A character is known by the first byte of its UTF-8.
_LATER_BYTES = bytes(range(0x80, 0xC0))
_SCRIPTS = {
    "accented letter": bytes([*range(0xC3, 0xCD), 0xE1]),
    "cyrillic letter": bytes(range(0xD0, 0xD4)),
    "other letter": bytes([*range(0xCD, 0xD0), *range(0xD4, 0xE0)]),  # Greek, Hebrew, Arabic
    "indic letter": b"\xe0",  # and Thai
    "symbol": b"\xc2\xe2\xee\xef",
    "kana": b"\xe3",
    "han": bytes(range(0xE4, 0xEA)),
    "hangul": bytes(range(0xEA, 0xEE)),
    "emoji": bytes(range(0xF0, 0xF5)),
}
_LETTERS = string.ascii_letters.encode() + _SCRIPTS["accented letter"]
_DIGITS, _MARKS = string.digits.encode(), string.punctuation.encode()
_KINDS = _classes(a=_LETTERS, d=_DIGITS, m=_MARKS, s=b" \t", n=b"\r\n")
_RUNS = [_classes(x=members) for members in (_LETTERS, _DIGITS, _MARKS)]
_CASES = _classes(a=string.ascii_lowercase.encode(), A=string.ascii_uppercase.encode())
_SOUNDS = _classes(c=_LETTERS, v=b"aiouAIOU", e=b"eyEY" + _SCRIPTS["accented letter"])
_RARE = _classes(x=b"jkqvxzJKQVXZ")


def count_text(text: str) -> dict[str, float]:
    data = f"\0{text}\0".encode(errors="replace")
    scripts = {}
    if not text.isascii():
        data = data.translate(None, _LATER_BYTES)
        scripts = {name: len(data) - len(data.translate(None, of)) for name, of in _SCRIPTS.items()}
    kinds = data.translate(_KINDS).count
    cases, sounds = data.translate(_CASES).count, data.translate(_SOUNDS).count
    words, numbers, mark_runs = [data.translate(table).count(b"_x") for table in _RUNS]
    spaced, joined, after_mark = kinds(b"sa"), kinds(b"ama"), kinds(b"mn")
    return {
        "word": spaced,
        "joined word": joined,
        "bare word": words - spaced - joined,
        "letter": kinds(b"a"),
        # Signs of a word that is not common English, and so is several tokens.
        "case change": cases(b"aA"),
        "capitals": cases(b"AA"),
        "rare letter": data.translate(_RARE).count(b"x"),
        "open ending": sounds(b"v_"),
        "consonant run": sounds(b"ccccc"),
        "digit": kinds(b"d"),
        "number": numbers,
        "spaced number": kinds(b"sd"),
        "mark": kinds(b"m") - joined,
        "mark run": mark_runs - joined,
        "line break": kinds(b"n") - kinds(b"nn") - after_mark,
        "line break after mark": after_mark,
        "indent": kinds(b"nss"),
        "gap": kinds(b"ass") + kinds(b"mss"),
        **scripts,
    }


TEXT_COUNTS = frozenset(count_text("é"))
