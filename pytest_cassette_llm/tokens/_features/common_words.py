"""Look a word up in the list of common words, each of which some tokenizer has as one token.

The list holds a one-byte fingerprint of each word and not its letters. That takes a third of the
space, and is ready for use as it is read. In return, about one unlisted word in a hundred is taken
for a listed one.
"""

import re
import zlib
from itertools import accumulate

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
    """This maps a word in UTF-8 to its tokens for one tokenizer, or to 0 if they are not known.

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
