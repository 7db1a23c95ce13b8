"""What a credential's name is, and what a value under such a name must look like to be secret.

A name is read as words, so `X-Api-Key`, `x_api_key` and `xApiKey` are one name. Its last words say
what it holds: `x-litellm-key` holds a key, `x-litellm-key-spend` a sum, and `x-portkey` neither.
The vaguer the name, the more the value has to show. `Holds` has the steps.
"""

import enum
import functools
import itertools
import re
import string
from collections.abc import Iterable, Iterator, Sequence
from urllib.parse import unquote

Span = tuple[int, int]

PLACEHOLDER = "llm-cassette-redacted"
"""Stands for a secret in a cassette, and for an unset key in a replay."""

SHORTEST = 8  # A shorter value would be found by chance in other text.
_SHORTEST_SCRAMBLED = 12
_SHORTEST_TOKEN = 16


class Holds(enum.IntEnum):
    """What a name says about its value, from the least to the most."""

    NOTHING = 0
    KEY = 1  # Perhaps a key to a table. The value must be random, and no digest, UUID or id.
    TOKEN = 2  # The value must look random.
    CREDENTIAL = 3  # The value must look random, or like a password.
    PASSWORD = 4  # Any value counts, except a placeholder or a sentence.


class Lazy:
    """A regular expression that is compiled at its first use, which most replays never reach."""

    def __init__(self, source: str) -> None:
        self._source = source

    @functools.cached_property
    def pattern(self) -> re.Pattern[str]:
        return re.compile(self._source, re.ASCII)


# Names

_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+|\d+")
_ANY_NAME = re.compile(
    r"key|token|secret|pass|pw|psk|auth|cred|cookie|jwt|bearer|sig|pat|assert|conn"
)
_LONGEST_NAME = 128
_NAMES_AT_ONCE = 64
_VARIANT = Lazy(
    r"(?: (?:\d+|v|value|val|data|string|str|raw|plain|text|plaintext|base|b|hex|header|old|new"
    r"|prod|production|live|dev|staging|test|backup|primary|secondary|confirm|confirmation))+$"
)
_NAMES = {
    Holds.PASSWORD: Lazy(
        r"(?:pass ?(?:word|wd|phrase|code)|\bpwd|(?:db|root|bind|admin|user) ?pw"
        r"|\b(?:db|database|sql|mysql|pg|postgres|redis|mongo|smtp|mail|email|ftp|ssh|ldap|proxy"
        r"|admin|root|user|auth|key|store|require) ?pass)$"
    ),
    Holds.CREDENTIAL: Lazy(
        r"(?:secret|\b(?:pass|pw|psk|cookie|bearer|masterauth|client ?assertion|connection ?string)"
        r"|(?:api|access|secret|private|subscription|account|master|signing|encryption|auth) ?key"
        r"|(?:access|refresh|^id|auth|authorization|api|bearer|security|session|subject) ?token)$"
    ),
    Holds.TOKEN: Lazy(
        r"(?:token|\b(?:auth|authorization|authentication|jwt|pat|creds?|credentials?)"
        r"|(?:secret|password|token|api ?key|access key)s|\w key|(?:app|license|ssh|priv)key)$"
    ),
    Holds.KEY: Lazy(r"^key$|\b(?:api ?key|password|secret|token) "),
}
_HARMLESS_NAME = Lazy(
    r"(?:\b(?:idempotency|idempotence|cache|surrogate|partition|routing|public|pub|publishable|site"
    r"|socket|websocket|next|prev|previous|page|paging|pagination|continuation|continue|cursor"
    r"|sync|delta|skip|resume|request|limit|ratelimit|primary|foreign|sort|row|range|hash|shard"
    r"|unique|lookup|dedup|dedupe|deduplication|object|s 3|file|blob|storage|bucket|item|record"
    r"|issue|project|message|group|index|query|translation|evaluated|start|host|gpg|kms|lock"
    r"|cancel|cancellation|progress) ?(?:key|token)"
    r"|\b(?:ids?|sid|uuid|names?|arn|ref|path|file|dir|url|uri|endpoint|type|hash|digest|sha|md"
    r"|salt|fingerprint|prefix|hint|address|mint|version|count|length|at|public))$"
)
_GROUP = Lazy(r"(?:secrets|passwords|api ?keys)$")
_ABOUT_A_PASSWORD = Lazy(r"^(?:has|is|use|show|hide|ask|needs?|requires?|forgot|reset|change|no) ")
_SIGNATURE = Lazy(r"^sig$|\bsignature$")
_HEADER = re.compile(r"\b(?:key|token|auth|authentication|authorization|signature|credentials?)$")
_ACCOUNT = re.compile(
    r"\b(?:organi[sz]ation|org|account|tenant|subscription)(?: id| name)?$|^openai project$"
)
_HARMLESS_HEADER = re.compile(
    r"\b(?:idempotency|cache|surrogate|partition|routing|public|socket|websocket"
    r"|next|page|continuation|rate ?limit)\b"
)
_OTHER_HEADER = re.compile(
    r"\b(?:password|passwd|passphrase|(?:client ?)?secret|cookie|jwt|client ?assertion"
    r"|connection ?string|(?:api|access|secret|private|subscription)key"
    r"|(?:access|refresh|id|auth|authorization|api|bearer|security|session|subject)token)$"
)
_SESSION_COOKIE = Lazy(r"(?:sess(?:ion)? ?(?:id)?|\bsid)$")


@functools.lru_cache(maxsize=4096)
def words(name: str) -> str:
    """Return the words of a name, in lower case and with a space between them."""
    return " ".join(_WORD.findall(name)).lower()


@functools.lru_cache(maxsize=4096)
def field_holds(name: str) -> Holds:
    """Return what a field, a variable or a flag with this name holds."""
    if not _ANY_NAME.search(name.lower()) or len(name) > _LONGEST_NAME:
        return Holds.NOTHING
    # `-D` defines a name for Java or a compiler, but `-DB_PASS` may also be a line of a diff.
    spellings = (name, name[2:]) if name.startswith("-D") else (name,)
    readings = [_VARIANT.pattern.sub("", words(spelling)) for spelling in spellings]
    holds = max(map(_words_hold, readings))
    if holds < Holds.CREDENTIAL and any(map(_HARMLESS_NAME.pattern.search, readings)):
        return Holds.NOTHING
    if holds is Holds.PASSWORD and any(map(_ABOUT_A_PASSWORD.pattern.match, readings)):
        return Holds.CREDENTIAL
    return holds


def _words_hold(name: str) -> Holds:
    return next(
        (holds for holds, names in _NAMES.items() if names.pattern.search(name)), Holds.NOTHING
    )


def member_holds(group: str, name: str) -> Holds:
    """Return what a field holds for being in a group, as `stripe` is in `api_keys`."""
    is_a_member = _GROUP.pattern.search(words(group)) and field_holds(f"secret {name}")
    return Holds.TOKEN if is_a_member else Holds.NOTHING


def names_among(strings: Sequence[str]) -> Iterator[str]:
    """Yield those of `strings` that are a credential's name, as a field's or as a header's."""
    for start in range(0, len(strings), _NAMES_AT_ONCE):
        batch = strings[start : start + _NAMES_AT_ONCE]
        short = {text for text in batch if len(text) <= _LONGEST_NAME}
        if _ANY_NAME.search(" ".join(short).lower()):
            for text in itertools.compress(short, map(_ANY_NAME.search, map(str.lower, short))):
                if field_holds(text) or is_secret_header(text):
                    yield text


@functools.lru_cache(maxsize=512)
def parameter_holds(name: str) -> Holds:
    """Return what a URL's parameter holds. Credentials are sent there, so `key` says more."""
    if _SIGNATURE.pattern.search(words(name)):
        return Holds.CREDENTIAL
    return Holds.TOKEN if words(name) == "key" else field_holds(name)


@functools.lru_cache(maxsize=512)
def is_secret_header(name: str) -> bool:
    """Return whether a header of a request or a response holds a credential."""
    name = words(name)
    if _OTHER_HEADER.search(name):
        return True
    return bool(_HEADER.search(name)) and not _HARMLESS_HEADER.search(name)


@functools.lru_cache(maxsize=512)
def is_account_header(name: str) -> bool:
    """Return whether a header says whose account is used."""
    return bool(_ACCOUNT.search(words(name)))


def secret_cookies(header: str) -> Iterator[re.Match[str]]:
    """Yield a match for each cookie that is a credential, with its name and value as groups.

    Other cookies hold a region, a language or a theme.
    """
    for cookie in _COOKIE.pattern.finditer(header):
        name, value = cookie.groups()
        is_named = is_secret_header(name) or _SESSION_COOKIE.pattern.search(words(name))
        if is_secret(value, Holds.PASSWORD if is_named else Holds.TOKEN):
            yield cookie


# Values

_COOKIE = Lazy(r"""(?<![\w.-])([\w.-]++)="?([^\s;"'\\]{8,}+)""")
_TEMPLATE = Lazy(
    r"(?s)<.*>|\{.*\}|\[.*\]|\(.*\)|[$#%]\{.*|\$\(.*|\$(?:env:)?(?:[A-Z_][A-Z_\d]*|[a-z_][A-Za-z_]*|\d)"
    r"|%\w+%|%(?:\(\w+\))?[sdrv]|__\w+__|@\w+@|--[a-z-]+|[\W_]*|[xX]+"
)
_BLANK = Lazy(r"\*\*\*|\.\.\.|\u2026|\u2022\u2022|<llm:|<[A-Za-z_-]{3,20}>|\{\{|\$\{")
_DUMMY_WORD = Lazy(
    r"\b(?:your|here|example|sample|dummy|fake|mock|test|testing|placeholder|redacted|filtered"
    r"|scrubbed|censored|masked|hidden|removed|change ?(?:me|it|this)|replace|insert|todo|tbd|xxx+"
    r"|none|null|empty|unset|unused|not (?:needed|set|used|required)|no key|ollama|lm studio)\b"
)
_DUMMY_KEY = Lazy(r"\b(?:test|dummy|fake|mock|placeholder|xxx+|not needed|no key|api key)\b")
_NOT_A_PASSWORD = Lazy(
    r"(?i)(?:my|the|a|new|old|some)?[_-]?(?:pass(?:wor[dt]|wd|phrase)?|pwd?|secret)|string|str|text"
    r"|bytes\d*|base64|uint8array|bool|boolean|int|integer|number|any|object|varchar"
    r"|true|false|yes|no|on|off|nil"
    r"|undefined|required|optional|missing|invalid|incorrect|n/a"
)
_FUNCTION_WORD = Lazy(
    r"(?i)\b(?:the|a|an|is|are|was|be|has|must|should|can|cannot|not|no|to|of|for|in|at|and|or|too"
    r"|your|this|that|it|please|with|if)\b"
)
_SIGN_IN_A_WORD = Lazy(r"[A-Za-z][\d@$!#]++[a-z]")
_LOCATION = Lazy(
    r"[a-z][a-z\d+.-]*://.*|arn:.*|0x[\da-fA-F]{40}|0x[\da-fA-F]{1,16}|"
    r"(?:~|\.{1,2}|[A-Z]:)[/\\].*|/(?:\.?[a-z_-]{3,}|Users)(?:/.*)?"
    r"|[\w./-]+\.(?:pem|key|crt|json|ya?ml|txt|csv|pdf|png|jpe?g|gz|zip|parquet|html|md|py|js|log)"
    r"|[\w.+-]+@[a-z\d-]+(?:\.[a-z]{2,})+"
)
_NAME = Lazy(r"[_.:@-]*+(?:[A-Za-z\d]++[_./:|-]*+)++")
_NAME_PART = Lazy(r"[A-Za-z\d]+")
_PLAIN_PART = Lazy(
    r"(?:[A-Z]?[a-z]{1,20}+|[A-Z]{1,15}+)\d{0,5}+|[a-z]{2,10}+\d[a-z]{3,12}+"
    r"|[A-Z]{2,8}+\d{3}[A-Z]\d|\d{1,8}+(?:T\d\d|[a-zZ])?"
)
_SYLLABLES = Lazy(r"(?=.[a-z]{2})(?i:[^aeiouyq]{0,3}+(?:q?[aeiouy]{1,3}+[^aeiouyjq]{0,4}+)++)")
_PASSWORD_SIGN = Lazy(r"[\d!@#$%^&*?~+]|[a-z][A-Z]|[A-Za-z]{16}")
_CODE = Lazy(r"[a-z_]{3,}+\d?=[\w.]++$|[a-z_.]{3,}+\d?\([\w.,=()]*+$|[A-Za-z-]*+\]\(")
_ONE_WORD = Lazy(r"[A-Z]?[a-z]+|[A-Z]+")
# A word with a number, more letters than a word has, or a passphrase such as `Oak-Tiger4-Lamp`.
_NO_NAME = Lazy(
    r"(?:[A-Z][A-Za-z]++|[a-z]++)\d+|[A-Za-z]++\d{3,}|[a-z]{16,}"
    r"|(?=\D*+\d)(?:[A-Z][a-z]{2,}+\d*+-){2,}+[A-Z][a-z]{2,}+\d*+"
)
_ID = Lazy(
    r"(?:[A-Za-z]+\d{0,3}[_:/-])*+(?:0x)?[\da-fA-F-]+|[a-z]{2,8}[_-][A-Za-z\d]{14,29}|[\dA-Z]{26}"
    r"|.*[\da-f]{8}-[\da-f]{4}-.*"
)
_TOKEN_CHARACTERS = Lazy(r"[\w.~+/=:|%!$-]+")
_LONG_RUN = Lazy(r"[A-Za-z\d]{12}")
_ANY = "".join(map(chr, range(128)))
_LOWER, _UPPER, _LETTER = string.ascii_lowercase, string.ascii_uppercase, string.ascii_letters
_NOT_LOWER = _ANY.replace(_LOWER, "")
_CONSONANT = "bcdfghjklmnpqrstvwxz"
# Each row is four characters in a row that are common in random text, and rare in words and in
# names made of words. A row is one bit of a byte, so there is room for no more.
_ODDITIES = (
    (string.digits, _LETTER, _ANY, _ANY),
    (_LETTER, string.digits, _ANY, _ANY),
    (_LOWER, _UPPER, _NOT_LOWER, _ANY),
    (_LETTER, _UPPER, _LOWER, _NOT_LOWER),
    ("jqxz", _CONSONANT + "y", _ANY, _ANY),
    (_CONSONANT + "y", "jqxz", _ANY, _ANY),
    (_CONSONANT,) * 4,
    (_CONSONANT.upper(),) * 4,
)
_ONE_RUN = Lazy(r"[A-Za-z0-9][A-Za-z0-9_+/-]*+=*+")
_as_number = int.from_bytes
_JUDGED = 96  # So much of a longer value says enough.
_FRACTION = re.compile(r"-?\d+\.\d+(?:e-?\d+)?")


def is_secret(value: str, holds: Holds) -> bool:
    """Return whether a value is a secret, given what its name says."""
    if holds >= Holds.TOKEN and is_noise(value):
        return True
    if holds is Holds.PASSWORD:
        return not (
            is_placeholder(value)
            or _NOT_A_PASSWORD.pattern.fullmatch(value)
            or _is_a_sentence(value)
            or ("/" in value and _LOCATION.pattern.fullmatch(value))
        )
    if holds is Holds.CREDENTIAL:
        looks_secret = looks_like_a_password(value)
    elif holds is Holds.TOKEN:
        looks_secret = looks_random(value)
    else:
        looks_secret = holds is Holds.KEY and _is_scrambled(value) and not _looks_like_an_id(value)
    return looks_secret and not (is_placeholder(value) or _LOCATION.pattern.fullmatch(value))


def is_secret_in_text(value: str, holds: Holds) -> bool:
    """Return the same for a value as a text spells it, which may be encoded as in a URL."""
    if PLACEHOLDER in value:
        # An earlier release may have removed only a piece. The rest goes too, as it does from the
        # request that is sent now.
        refilled = value.replace(PLACEHOLDER, "a1B2" * 6)
        return holds >= Holds.TOKEN and value != PLACEHOLDER and is_secret_in_text(refilled, holds)
    decoded = unquote(value) if "%" in value else value
    return is_secret(decoded if decoded.isascii() and decoded.isprintable() else value, holds)


def is_noise(value: str) -> bool:
    """Return whether a value is so plainly random that it can be no name, place or expression.

    Most secrets are, and this is quickly seen. Any name from `Holds.TOKEN` up makes it a secret.
    """
    if len(value) < _SHORTEST_TOKEN or value.startswith("0x") or _has_filler(value):
        return False
    is_one_run = (value.isascii() and value.isalnum()) or _ONE_RUN.pattern.fullmatch(value)
    return bool(is_one_run) and _is_scrambled(value)


def _has_filler(value: str) -> bool:
    return "xxxxxx" in value or "XXXXXX" in value or "EXAMPLE" in value


def is_placeholder(value: str) -> bool:
    """Return whether a value only stands where a secret would, as `$TOKEN` or `YOUR_KEY` does."""
    if value == PLACEHOLDER or _has_filler(value):
        return True
    if _TEMPLATE.pattern.fullmatch(value) or _BLANK.pattern.search(value):
        return True
    return is_a_name(value) and bool(_DUMMY_WORD.pattern.search(words(value)))


def is_a_dummy_key(value: str) -> bool:
    """Return whether a value is what a test gives an SDK that won't start without a key."""
    return bool(_DUMMY_KEY.pattern.search(words(value[:_JUDGED]))) and not _is_scrambled(value)


def is_a_name(value: str) -> bool:
    """Return whether a value is made of words and short numbers, as `gpt-4o-mini` is."""
    if _NO_NAME.pattern.fullmatch(value):
        return False
    return not _is_scrambled(value) and _is_made_of_words(value)


def has_prose(parts: Iterable[str]) -> bool:
    """Return whether any word is one that joins a sentence or describes a password."""
    return any(
        _FUNCTION_WORD.pattern.fullmatch(part) or _NOT_A_PASSWORD.pattern.fullmatch(part)
        for part in parts
    )


def is_one_word(value: str) -> bool:
    return bool(_ONE_WORD.pattern.fullmatch(value))


def looks_like_a_password(value: str) -> bool:
    """Return whether a value is one run of characters that is neither a word nor a name."""
    if len(value) < SHORTEST or not value.isascii() or len(value.split(None, 1)) > 1:
        return False
    if not _PASSWORD_SIGN.pattern.search(value) or _CODE.pattern.match(value):
        return looks_random(value)
    return not (is_a_name(value) or _FRACTION.fullmatch(value))


def looks_random(value: str) -> bool:
    """Return whether a value was generated by a machine."""
    if len(value) < _SHORTEST_SCRAMBLED or not _TOKEN_CHARACTERS.pattern.fullmatch(value):
        return False
    if _is_scrambled(value):
        return True
    if len(value) < _SHORTEST_TOKEN:
        return False
    has_both_cases = value not in (value.lower(), value.upper())
    is_dense = has_both_cases or _LONG_RUN.pattern.search(value)
    return bool(is_dense) and not value.lstrip("-").isdigit() and not _is_made_of_words(value)


def looks_like_a_key(value: str) -> bool:
    """Return whether a value with no name beside it could be a key or a password."""
    if looks_random(value):
        return True
    has_letters_and_digits = any(map(str.isdigit, value)) and any(map(str.isalpha, value))
    return has_letters_and_digits and is_secret(value, Holds.CREDENTIAL)


def is_searchable(value: str) -> bool:
    """Return whether a credential is unlike ordinary text. The key `ollama` is not."""
    if len(value) < SHORTEST or value in PLACEHOLDER or PLACEHOLDER in value:
        return False
    if value.isalpha() and value.islower() and len(value) < _SHORTEST_TOKEN:
        return False
    return not _FRACTION.fullmatch(value)


@functools.lru_cache(maxsize=64)
def _is_made_of_words(value: str) -> bool:
    if len(value) > _LONGEST_NAME or not _NAME.pattern.fullmatch(value):
        return False
    parts = [value] if value.isalnum() else _NAME_PART.pattern.findall(value)
    return all(map(_is_camel_case, itertools.filterfalse(_PLAIN_PART.pattern.fullmatch, parts)))


def _is_camel_case(part: str) -> bool:
    """Return whether the case changes as seldom as in `Ed25519PrivateKey`, unlike in noise."""
    pieces = _WORD.findall(part)
    if part.islower() or 4 * len(part) < 11 * len(pieces):
        return False
    syllabic = [piece for piece in pieces if _SYLLABLES.pattern.fullmatch(piece)]
    has_a_long_number = any(len(piece) > 5 and piece.isdigit() for piece in pieces)
    return 3 * sum(map(len, syllabic)) > len(part) and not has_a_long_number


@functools.lru_cache(maxsize=64)
def _is_scrambled(value: str) -> bool:
    """Return whether an oddity begins at a quarter of a value's characters, or at eight."""
    sample = value[-_JUDGED:]
    size = len(sample)
    if size < _SHORTEST_SCRAMBLED or " " in sample:
        return False
    # All places are tried at once, each as a byte of a long number. A regex is far slower.
    data = (sample + "   ").encode("ascii", "replace")
    first, second, third, fourth = _oddity_tables()
    places = (
        _as_number(data.translate(first)) >> 24
        & _as_number(data.translate(second)) >> 16
        & _as_number(data.translate(third)) >> 8
        & _as_number(data.translate(fourth))
    )
    count = size - places.to_bytes(size).count(0)
    return count >= 8 or (count >= 4 and 4 * count >= size)


@functools.cache
def _oddity_tables() -> list[bytes]:
    """Return, for each of the four places, the oddities in which each character may stand there."""
    tables = [bytearray(256) for _ in range(4)]
    for bit, oddity in enumerate(_ODDITIES):
        for table, characters in zip(tables, oddity, strict=True):
            for code in characters.encode():
                table[code] |= 1 << bit
    return list(map(bytes, tables))


def _looks_like_an_id(value: str) -> bool:
    return len(value) < _SHORTEST_TOKEN + 4 or bool(_ID.pattern.fullmatch(value))


def _is_a_sentence(value: str) -> bool:
    """Tell a message or a label from a passphrase, which is unrelated words in lower case."""
    parts = value.split(None, 12)
    if len(parts) < 2:
        return not value.isascii() and value.isalpha()  # Many scripts put no space between words.
    if _FUNCTION_WORD.pattern.search(value):
        return True
    if len(parts) < 4 and _SIGN_IN_A_WORD.pattern.search(value):
        return False
    is_a_passphrase = len(parts) > 3 and value.islower()
    return not (is_a_passphrase or any(map(looks_like_a_password, value.strip(".:?!").split())))
