"""Count the things in a text that tokenizers split on, such as words, digits and punctuation.

Each character is mapped to a class and patterns are counted in the result, with no Python loop
over the text. Stored rates were fitted to these counts, so what a name counts never changes.
"""

import string
from collections.abc import Iterable


def _classes(**members: Iterable[int]) -> bytes:
    """Return a table that maps each byte to the name of its class, and the rest to `_`."""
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

# Each table turns a text into one letter for each character, in which patterns are then counted.
# In this one a is a letter, d a digit, m a mark, s a space and n a line break.
_KINDS = _classes(a=_LETTERS, d=_DIGITS, m=_MARKS, s=b" \t", n=b"\r\n")
# In these, `_x` is the start of a run of letters, of digits or of marks.
_RUNS = [_classes(x=members) for members in (_LETTERS, _DIGITS, _MARKS)]
_CASES = _classes(a=string.ascii_lowercase.encode(), A=string.ascii_uppercase.encode())
# Here c is a consonant, e a vowel that often ends an English word, and v any other vowel.
_SOUNDS = _classes(c=_LETTERS, v=b"aiouAIOU", e=b"eyEY" + _SCRIPTS["accented letter"])
_RARE = _classes(x=b"jkqvxzJKQVXZ")


def count_text(text: str) -> dict[str, float]:
    """Return how many of each counted thing `text` has."""
    # The padding lets a pattern match at either end of the text.
    data = f"\0{text}\0".encode(errors="replace")
    scripts: dict[str, float] = {}
    if not text.isascii():
        data = data.translate(None, _LATER_BYTES)
        for name, first_bytes in _SCRIPTS.items():
            scripts[name] = len(data) - len(data.translate(None, first_bytes))
    kinds = data.translate(_KINDS).count
    cases = data.translate(_CASES).count
    sounds = data.translate(_SOUNDS).count
    words, numbers, mark_runs = [data.translate(table).count(b"_x") for table in _RUNS]
    # Tokenizers merge a word with the space or single mark before it, and a line break with the
    # mark before it, so these are counted apart.
    spaced = kinds(b"sa")
    joined = kinds(b"ama")
    after_mark = kinds(b"mn")
    return {
        "word": spaced,
        "joined word": joined,
        "bare word": words - spaced - joined,
        "letter": kinds(b"a"),
        # The next five are signs of a word that is not common English, and so is several tokens.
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
"""These are the names of all the counts. Only text beyond ASCII has those of the scripts."""
