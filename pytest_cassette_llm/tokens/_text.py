"""Predict what a real tokenizer makes of a text, from small tables that were learned from it.

A common word is one token. What is left is the other words, and the punctuation, digits and
spacing around all of them. Each character of that costs the sum of three rates:

- one for it and the two characters before it, which tells languages and punctuation apart;
- one for the shape of those three, such as "space, capital, small letter";
- one for its block of Unicode, so that a script that was never seen still has a price.

A table named `NAME-2` refines the table `NAME`. Chinese and Japanese have no spaces that mark their
words, so it splits them into the longest tokens that the tokenizer has, which it knows by their
hashes. It also rounds each text, so that the small errors of many short ones don't add up.

`NAME-2c` refines `NAME-2`, for a tokenizer that keeps a contraction such as "don't" in one token.

The list of common words holds a one-byte fingerprint of each word and not its letters. That takes a
third of the space, and is ready for use as it is read. In return, about one unlisted word in a
hundred is taken for a listed one.

No Python loop runs over other text, since every gated replay comes here. Users' rates were fitted
on top of these tables, so a table and its arithmetic never change: a better table gets a new name.
"""

import codecs
import functools
import re
import string
import unicodedata
import zlib
from itertools import accumulate, filterfalse

from pytest_cassette_llm._real import package_file, package_folder

BUCKETS = 1 << 14
"""A word's hash chooses one of this many buckets, in which its fingerprint is looked for."""
SPELLINGS = (str.lower, str.capitalize, str.upper)
"""A tokenizer has a byte of flags for each listed word, with a bit for each of these spellings."""

_LONGEST = 48
"""No word of more bytes than this is looked up or remembered."""
_MOST_REMEMBERED = 100_000
_CAMEL_CASE = re.compile(r"[A-Za-z][a-z]+(?:[A-Z][a-z]+)+")
_CAMEL_CASE_PART = re.compile(r"[A-Za-z][a-z]+")


def address(word: str) -> tuple[int, int]:
    """Return the bucket and the fingerprint of a word, whatever its capitals."""
    hashed = zlib.crc32(word.lower().encode())
    return hashed % BUCKETS, hashed >> 24


class WordList:
    """The common words of all the tokenizers."""

    def __init__(self, data: bytes) -> None:
        """Read the number of words in each bucket, then their fingerprints bucket by bucket."""
        self._starts = [0, *accumulate(data[:BUCKETS])]
        self._fingerprints = data[BUCKETS:]

    def position(self, word: str) -> int:
        """Return the position of a word in the list, or -1 if it is not there."""
        bucket, fingerprint = address(word)
        return self._fingerprints.find(fingerprint, self._starts[bucket], self._starts[bucket + 1])


class CommonWords(dict[bytes, int]):
    """The tokens of each word in UTF-8 for one tokenizer, or 0 if they are not known.

    It is a dict that fills itself, so that no Python code runs for a word that was seen before.
    """

    def __init__(self, words: WordList, flags: bytes) -> None:
        self._words = words
        self._flags = flags

    def __missing__(self, encoded: bytes) -> int:
        if len(encoded) > _LONGEST:
            return 0
        if len(self) >= _MOST_REMEMBERED:
            self.clear()
        word = encoded.decode()
        tokens = int(self._is_one_token(word))
        if not tokens and _CAMEL_CASE.fullmatch(word):
            # A name such as `getWeather` costs what its parts do.
            parts = _CAMEL_CASE_PART.findall(word)
            if all(map(self._is_one_token, parts)):
                tokens = len(parts)
        self[encoded] = tokens
        return tokens

    def _is_one_token(self, word: str) -> bool:
        position = self._words.position(word)
        if position >= 0:
            for bit, spell in enumerate(SPELLINGS):
                if spell(word) == word:
                    return bool(self._flags[position] >> bit & 1)
        return False


_TABLES = "tokens/rates/tables"

TRIGRAMS = 1 << 14
"""The trigrams of all languages are hashed into this many rates."""
SHAPES = 256
BLOCKS = 512
"""A block has 128 characters, so that each of the scripts of India has one to itself."""
STEPS = 32
ZERO = 96
"""A rate is stored in a byte, as `ZERO + STEPS * tokens`."""

_MOST_TEXTS = 20_000
_PIECE = 8192
"""A long text is hashed in pieces of this many characters, to bound the memory that it takes."""
_TRIGRAM_MASK = int.from_bytes((TRIGRAMS - 1).to_bytes(4, "little") * _PIECE, "little")
_BLOCK_MASK = int.from_bytes((BLOCKS - 1).to_bytes(4, "little") * _PIECE, "little")

# A text is read as one long number with a place for each character. Multiplying that by a number
# with three places adds to each place a multiple of the two before it, all in one operation.
_TRIGRAM_HASH = 1 + (89 << 32) + (7921 << 64)
_SHAPE_HASH = 1 + (6 << 8) + (36 << 16)

# Every byte of a character beyond ASCII counts as a letter. So the dashes and curly quotes of prose
# are first replaced by control characters, or they would hide the words that they touch.
_PROSE_MARKS = {
    "\u2019": "\x05",
    "\u201c": "\x06",
    "\u201d": "\x07",
    "\u2014": "\x08",
    "\u2013": "\x0e",
}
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


def without_common_words(text: str, common: CommonWords, composes: bool) -> tuple[int, str]:
    """Return the tokens of the common words in a text, and what is left of the text.

    A tokenizer that `composes` first joins each separate accent to its letter.
    """
    if not text.isascii():
        if composes:
            text = unicodedata.normalize("NFC", text)
        for mark, control in _PROSE_MARKS.items():
            text = text.replace(mark, control)
    data = f"\0{text}\0".encode(errors="replace")
    words = data.translate(_ONLY_LETTERS).split()
    tokens = sum(map(common.__getitem__, words))
    others = filterfalse(common.__getitem__, words)
    around = _PHRASE.sub(b"\x01", data)
    # Tokenizers don't care which digit it is, but many take digits in threes.
    around = around.translate(_DIGITS_AS_ZERO).replace(b"000", b"3")
    # A character of a long run costs less than a rate's smallest step, so four are taken as one.
    around = around.replace(b"    ", b"\x02").replace(b"----", b"\x03").replace(b"====", b"\x04")
    return tokens, b" ".join([b"", *others, around]).decode()


def trigram_places(piece: str) -> str:
    """Return the place of each character in the table of trigrams, as a character."""
    return _as_text(_as_number(piece) * _TRIGRAM_HASH & _TRIGRAM_MASK, len(piece))


def block_places(piece: str) -> str:
    """Return the place of each character in the table of blocks, as a character."""
    return _as_text(_as_number(piece) >> 7 & _BLOCK_MASK, len(piece))


def shape_places(piece: str) -> bytes:
    """Return the place of each character in the table of shapes."""
    narrow = piece.encode().translate(_SHAPES, _LATER_BYTES)
    shapes = int.from_bytes(narrow, "little") * _SHAPE_HASH
    return shapes.to_bytes(len(piece) + 2, "little")[: len(piece)]


def _as_number(piece: str) -> int:
    return int.from_bytes(codecs.utf_32_le_encode(piece)[0], "little")


def _as_text(number: int, length: int) -> str:
    # The hash of the last characters spills into two further places.
    return codecs.utf_32_le_decode(number.to_bytes(4 * length + 8, "little"))[0][:length]


def _sum_at(places: str, rates: bytes) -> int:
    # This is the quickest way to look each character up in a table of more than 256.
    return sum(codecs.charmap_encode(places, "strict", rates)[0])


class Table:
    """What stands in for one tokenizer."""

    def __init__(self) -> None:
        self._remembered: dict[tuple[int, int], float] = {}

    def tokens(self, texts: list[str]) -> float:
        """Return the tokens of the texts, each of which the tokenizer would be given apart."""
        # The token API is given the same history on every turn, and a suite's tests share their
        # tools. Texts are known by their length and hash, so that they are not kept in memory.
        key = (sum(map(len, texts)), hash(tuple(texts)))
        tokens = self._remembered.get(key)
        if tokens is None:
            if len(self._remembered) >= _MOST_TEXTS:
                self._remembered.clear()
            tokens = self._remembered[key] = self.predict(texts)
        return tokens

    def predict(self, texts: list[str]) -> float:
        raise NotImplementedError


class TrigramTable(Table):
    def __init__(self, data: bytes, words: WordList) -> None:
        """Read the rates of shapes, blocks and trigrams, each word's flags, and if it composes."""
        super().__init__()
        dense = SHAPES + BLOCKS
        self._shapes = data[:SHAPES]
        self._blocks = data[SHAPES:dense]
        self._trigrams = data[dense : dense + TRIGRAMS]
        self._common = CommonWords(words, data[dense + TRIGRAMS : -1])
        self._composes = bool(data[-1])

    def predict(self, texts: list[str]) -> float:
        of_words, rest = without_common_words("\0".join(texts), self._common, self._composes)
        steps = -3 * ZERO * len(rest)
        for start in range(0, len(rest), _PIECE):
            piece = rest[start : start + _PIECE]
            steps += _sum_at(trigram_places(piece), self._trigrams)
            steps += sum(shape_places(piece).translate(self._shapes))
            if piece.isascii():
                steps += len(piece) * self._blocks[0]
            else:
                steps += _sum_at(block_places(piece), self._blocks)
        return of_words + max(steps, 0) / STEPS


# A run takes in the space before it and the line breaks after it, which its tokens may hold.
CHINESE_OR_JAPANESE = " ?[\u3001-\u9fff\uff01-\uff5e]+\n*"
LONGEST_TOKEN = 8
TOKEN_BITS = 1 << 24
CHARACTERS = 1 << 16


def token_bit(token: str) -> int:
    return zlib.crc32(token.encode()) % TOKEN_BITS


class RefinedTable(Table):
    def __init__(self, name: str) -> None:
        super().__init__()
        self._name = name
        self._base = text_table(name.removesuffix("-2"))

    @functools.cached_property
    def _data(self) -> bytes:
        """The tokens of each character alone, then a bit for the hash of each longer token."""
        return _unpacked(self._name)

    def predict(self, texts: list[str]) -> float:
        return sum(map(self._tokens_of, texts))

    def _tokens_of(self, text: str) -> int:
        of_runs = 0
        if not text.isascii():
            of_runs = sum(map(self._tokens_of_run, re.findall(CHINESE_OR_JAPANESE, text)))
            text = re.sub(CHINESE_OR_JAPANESE, "\0", text)
        return max(round(self._base.predict([text])) + of_runs, 1)

    def _tokens_of_run(self, run: str) -> int:
        data = self._data
        tokens = start = 0
        while start < len(run):
            for end in range(min(start + LONGEST_TOKEN, len(run)), start + 1, -1):
                byte, bit = divmod(token_bit(run[start:end]), 8)
                if data[CHARACTERS + byte] >> bit & 1:
                    tokens, start = tokens + 1, end
                    break
            else:
                tokens, start = tokens + data[ord(run[start])], start + 1
        return tokens


# The endings are those that o200k's pattern leaves on a word.
CONTRACTION = r" ?\b[A-Za-z]++'(?i:[stmd]|re|ve|ll)\b"


def contraction_hash(token: str) -> bytes:
    return zlib.crc32(token.encode()).to_bytes(4)


class ContractingTable(Table):
    def __init__(self, name: str) -> None:
        super().__init__()
        self._base = text_table(name.removesuffix("c"))
        data = _unpacked(name)
        self._hashes = {data[start : start + 4] for start in range(0, len(data), 4)}

    def predict(self, texts: list[str]) -> float:
        return self._base.predict(
            [re.sub(CONTRACTION, self._as_a_word, text) if "'" in text else text for text in texts]
        )

    def _as_a_word(self, found: re.Match[str]) -> str:
        """Return a word of one token in place of a contraction that is one."""
        if contraction_hash(found[0]) not in self._hashes:
            return found[0]
        return " the" if found[0].startswith(" ") else "the"


@functools.cache
def text_table(name: str) -> Table:
    """Return the shipped table of this name."""
    if name.endswith("-2c"):
        return ContractingTable(name)
    if name.endswith("-2"):
        return RefinedTable(name)
    return TrigramTable(_unpacked(name), _words())


def table_names() -> list[str]:
    files = (name for name in package_folder(_TABLES) if name.endswith(".zlib"))
    return sorted(name.removesuffix(".zlib") for name in files if name != "words.zlib")


@functools.cache
def _words() -> WordList:
    return WordList(_unpacked("words"))


def _unpacked(name: str) -> bytes:
    return zlib.decompress(package_file(f"{_TABLES}/{name}.zlib"))
