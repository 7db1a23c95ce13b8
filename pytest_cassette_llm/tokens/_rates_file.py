"""Read and write a user's rates file, and migrate one of an earlier version as it is read.

A file of version 3 holds the whole rates of each of its models, so no change to the shipped rates
can move it. A file of version 1 or 2 holds only differences from the rates that were shipped with
that version, which `rates/base-of-version-N.json` keeps. They are added in for every model, since
such a file doesn't name a model that they already fitted. Those versions count a text to embed or
complete as a chat message, and their rates make up for that.

Version 1 also priced text by classes of characters. Its rates make up for what those classes got
wrong in the user's own language, and don't say which language that was. So no table and factor can
take their place, and the classes are counted here for these files alone.
"""

import functools
import re
import string
from collections.abc import Iterable
from pathlib import Path

import msgspec

from pytest_cassette_llm._errors import CassetteError
from pytest_cassette_llm.tokens._rates import (
    Group,
    ModelRates,
    Rates,
    RatesFile,
    packaged_groups,
    shipped,
)
from pytest_cassette_llm.tokens._tally import PromptStyle, price
from pytest_cassette_llm.tokens._text import table_names

VERSION = 3
_LARGEST_FILE = 10_000_000


def dumps(groups: list[Group]) -> bytes:
    """Return a rates file of these groups, as indented JSON."""
    file = RatesFile(version=VERSION, groups=groups)
    return msgspec.json.format(msgspec.json.encode(file)) + b"\n"


def is_rates_file(path: Path) -> bool:
    """Return whether the file is empty or starts as a rates file does, and so may be replaced."""
    try:
        with path.open("rb") as file:
            start = file.read(4096)
    except OSError:
        return False
    opening = rb'\W*("(version|extends)"\s*:\s*\d+\s*,\s*)*"groups"\s*:'
    return not start.strip() or bool(re.match(opening, start))


def read_rates(path: Path) -> Rates:
    """Return the rates in a user's file, or raise a `CassetteError` that names its fault."""
    if path.name.isdigit() and not path.exists():
        raise CassetteError(
            f"There is no rates file {path}. The built-in rates can't be chosen by a number: "
            "remove the setting, and pin this plugin's version to keep estimates fixed."
        )
    try:
        if path.stat().st_size > _LARGEST_FILE:
            raise ValueError(f"it is larger than the limit of {_LARGEST_FILE // 10**6} MB")
        return _parse(path.read_text(encoding="utf-8-sig"))
    except OSError as error:
        problem = error.strerror
    except (ValueError, RecursionError, msgspec.DecodeError) as error:
        problem = str(error)
    except CassetteError as error:
        raise CassetteError(f"Can't use the rates file {path}. {error}") from None
    raise CassetteError(
        f"Can't read the rates file {path}: {problem}. "
        "Check its name, or write it again with `llm-cassette calibrate`."
    )


class _Versioned(msgspec.Struct):
    """The version alone is read first, since a later format may have fields that we refuse."""

    version: int


@functools.lru_cache(maxsize=8)
def _parse(text: str) -> Rates:
    version = msgspec.json.decode(text, type=_Versioned).version
    if version > VERSION:
        raise CassetteError(
            f"It has format version {version}, and this release reads up to {VERSION}. "
            "Upgrade pytest-cassette-llm."
        )
    file = msgspec.json.decode(text, type=RatesFile)
    if file.extends and (version > 2 or file.extends > 2):
        raise ValueError(f"a file of version {version} can't have `extends: {file.extends}`")

    base = packaged_groups(f"base-of-version-{file.extends}") if file.extends else []
    # The generic group has a rate for every feature.
    if (file.extends or version) == 1:
        _check(file.groups, base, packaged_groups("base-of-version-1")[0])
        return _Version1Rates(base + file.groups, raw_protocols=())
    _check(file.groups, base, shipped().groups[0])
    return Rates(base + file.groups, raw_protocols=()) if version < 3 else Rates(file.groups)


def _check(groups: list[Group], base: list[Group], generic: Group) -> None:
    names = {None, *(group.name for group in base)}
    for group in groups:
        if group.within not in names:
            raise ValueError(
                f"{group.name!r} is within {group.within!r}, which is no earlier group"
            )
        names.add(group.name)
        for feature in sorted(group.rates):
            if feature not in generic.rates and not feature.startswith("field "):
                raise ValueError(f"{group.name!r} has a rate for {feature!r}, which is not counted")
        for field, pattern in (("models", group.models), ("hosts", group.hosts)):
            try:
                re.compile(pattern or "")
            except re.error as error:
                problem = f"`{field}` of {group.name!r} is not a pattern ({error})"
                raise ValueError(problem) from None
        try:
            style = msgspec.convert(group.style, PromptStyle)
        except msgspec.ValidationError as error:
            raise ValueError(f"the `style` of {group.name!r} is wrong ({error})") from None
        if style.text not in table_names():
            raise ValueError(f"`text` of {group.name!r} must be one of {', '.join(table_names())}")


class _Version1Rates(Rates):
    def _add_up(self, groups: list[Group]) -> ModelRates:
        rates = super()._add_up(groups)
        per = {name: max(rate, 0) for name, rate in rates.per.items()}
        # One pass is quicker than many. A NUL belongs to no class, so no word runs across it.
        rates.measure = lambda texts: price(_count_classes("\0".join(texts)), per)
        return rates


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


def _count_classes(text: str) -> dict[str, float]:
    """Return how often `text` has each pattern that version 1 has a rate for."""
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
