"""Predict what a real tokenizer makes of a text, from small tables that were learned from it.

A common word is one token. What is left is the other words, and the punctuation, digits and
spacing around all of them. Each character of that costs the sum of three rates:

- one for it and the two characters before it, which tells languages and punctuation apart;
- one for the shape of those three, such as "space, capital, small letter";
- one for its block of Unicode, so that a script that was never seen still has a price.

This is on the path of every replay, so no Python loop runs over a text. Edition 2's tables were
fitted to this very arithmetic, which therefore never changes.
"""

import codecs
import functools
import re
import string
import zlib
from itertools import compress, filterfalse
from pathlib import Path

FOLDER = Path(__file__).parent.with_name("rates") / "edition-2"

TRIGRAMS = 1 << 14
"""The trigrams of all languages are hashed into this many rates."""
STEPS = 32
ZERO = 96
"""A rate is stored in a byte, as `ZERO + STEPS * tokens`."""

_IN_CAPITALS = 20_000
"""The list of words starts with the most common, which fill this many bytes."""
_PIECE = 8192
"""A long text is hashed in pieces of this many characters, to bound the memory that it takes."""
_TRIGRAM_MASK = int.from_bytes((TRIGRAMS - 1).to_bytes(4, "little") * _PIECE, "little")

# A text is read as one long number with a place for each character. Multiplying that by a number
# with three places adds to each place a multiple of the two before it, all in one operation.
_TRIGRAM_HASH = 1 + (89 << 32) + (7921 << 64)
_SHAPE_HASH = 1 + (6 << 8) + (36 << 16)

# Every byte of a character beyond ASCII counts as a letter.
_NOT_LETTERS = bytes(byte for byte in range(128) if not chr(byte).isalpha())
_ONLY_LETTERS = bytes.maketrans(_NOT_LETTERS, b" " * len(_NOT_LETTERS))
_PHRASE = re.compile(rb"[A-Za-z\x80-\xff]++(?: [A-Za-z\x80-\xff]++)*+")
_DIGITS_AS_ZERO = bytes.maketrans(b"123456789", b"0" * 9)
_LATER_BYTES = bytes(range(0x80, 0xC0))
"""Without these, UTF-8 has one byte for each character."""


def _shape_table() -> bytes:
    """Return a table from a byte to its shape. All that is not listed has shape 0."""
    table = bytearray(256)
    shapes = (string.ascii_uppercase, string.digits, string.punctuation, " \t", "\r\n")
    for shape, characters in enumerate(shapes, 1):
        for byte in characters.encode():
            table[byte] = shape
    return bytes(table)


_SHAPES = _shape_table()


def without_common_words(texts: list[str], common: frozenset[bytes]) -> tuple[int, str]:
    """Return how many common words the texts have, and what is left of them."""
    data = "\0".join(["", *texts, ""]).encode(errors="replace")
    words = data.translate(_ONLY_LETTERS).split()
    others = list(filterfalse(common.__contains__, words))
    around = _PHRASE.sub(b"\x01", data)
    # Tokenizers don't care which digit it is, but many take digits in threes.
    around = around.translate(_DIGITS_AS_ZERO).replace(b"000", b"3")
    # A character of a long run costs less than a rate's smallest step, so four are taken as one.
    around = around.replace(b"    ", b"\x02").replace(b"----", b"\x03").replace(b"====", b"\x04")
    return len(words) - len(others), b" ".join([b"", *others, around]).decode()


def places(piece: str) -> tuple[str, bytes, bytes]:
    """Return the place of each character in the tables of trigrams, of shapes and of blocks."""
    wide = piece.encode("utf-32-le")
    hashed = int.from_bytes(wide, "little") * _TRIGRAM_HASH & _TRIGRAM_MASK
    trigrams = hashed.to_bytes(len(wide) + 8, "little")[: len(wide)].decode("utf-32-le")
    narrow = piece.encode().translate(_SHAPES, _LATER_BYTES)
    shapes = (int.from_bytes(narrow, "little") * _SHAPE_HASH).to_bytes(len(piece) + 2, "little")
    return trigrams, shapes[: len(piece)], wide[1::4]


class TextTable:
    """The rates that stand in for one tokenizer."""

    def __init__(self, data: bytes, words: list[bytes]) -> None:
        """Read the rates of shapes, of blocks and of trigrams, then a flag for each spelling."""
        self._shapes = data[:256]
        self._blocks = data[256:512]
        self._trigrams = data[512 : 512 + TRIGRAMS]
        self._common = frozenset(compress(words, data[512 + TRIGRAMS :]))

    def tokens(self, texts: list[str]) -> float:
        """Return the tokens of the texts, each of which the tokenizer would be given apart."""
        common_words, rest = without_common_words(texts, self._common)
        steps = 0
        for start in range(0, len(rest), _PIECE):
            trigrams, shapes, blocks = places(rest[start : start + _PIECE])
            # This is the quickest way to look each character up in a table of more than 256.
            rates, _ = codecs.charmap_encode(trigrams, "strict", self._trigrams)
            steps += sum(rates) + sum(shapes.translate(self._shapes))
            if rest.isascii():
                steps += len(blocks) * self._blocks[0]
            else:
                steps += sum(blocks.translate(self._blocks))
        steps -= 3 * ZERO * len(rest)
        return common_words + max(steps, 0) / STEPS


@functools.cache
def text_table(name: str) -> TextTable:
    """Return the shipped table for the tokenizer of this name."""
    return TextTable(zlib.decompress((FOLDER / f"{name}.zlib").read_bytes()), _words())


def table_names() -> list[str]:
    """Return the names of the tokenizers that have a table."""
    return sorted(path.stem for path in FOLDER.glob("*.zlib") if path.stem != "words")


@functools.cache
def _words() -> list[bytes]:
    return spellings(zlib.decompress((FOLDER / "words.zlib").read_bytes()))


def spellings(words: bytes) -> list[bytes]:
    """Return each word as it is, then each with a capital, then the most common in capitals."""
    return [*words.split(), *words.title().split(), *words[:_IN_CAPITALS].upper().split()]
