"""Find the secrets in a text whose syntax is unknown.

A secret shows in one of four ways:

- It has the shape of a vendor's token, a JWT or a private key.
- It has the place of a password in a URL, a command or the like.
- It stands beside a credential's name, which is the subject of `named_values.py`.
- It stands in a table, in the column of a credential's name.

The texts come from tools and models, so every search takes time in step with the text's length: a
pattern either fails within a bounded distance, or consumes what it has read.
"""

import functools
import itertools
import re
from bisect import bisect_left, bisect_right
from collections.abc import Generator, Iterable, Iterator

from pytest_cassette_llm.cassette.redaction import credentials
from pytest_cassette_llm.cassette.redaction.credentials import (
    PLACEHOLDER,
    Holds,
    Lazy,
    Span,
    is_a_name,
    is_noise,
    is_placeholder,
    is_secret_in_text,
    looks_random,
)
from pytest_cassette_llm.cassette.redaction.named_values import (
    KEYWORD,
    NEAR,
    NamedValues,
    near_names,
)

# Shapes

_PREFIXES = (
    r"gh[pousr]_|github_pat_|gl(?:pat|dt|rt|ptt|cbt|oas|soat|agent)-|gl(?:sa|c)_|xox[a-z][.-]|xapp-"
    r"|[sr]k_(?:live|test|prod)_|whsec_|npm_|pypi-|rubygems_|dckr_(?:pat|oat)_|do[opr]_v1_|gsk_"
    r"|shp(?:at|ss|ca|pa)_|sq0(?:atp|csp)-|lin_(?:api|oauth)_|sntry[su]_|sb_secret_|sbp_|lsv2_"
    r"|pplx-|tvly-|nvapi-|pcsk_|tskey-|GOCSPX-|PMAK-|NRAK-|ATATT3|AGE-SECRET-KEY-|pscale_[a-z]+_"
    r"|xkeysib-|figd_|bkua_|CCIPAT_|cfut_|jina_|hv[sbr]\.|dp\.(?:pt|st|sa|ct)\.|ya29\.|ops_eyJ"
)
# Base64 holds these by chance, so they count only at the start of a word.
_SHORT_PREFIXES = r"c?sk-|xai-|hf_|ek_|r8_|fw_|ntn_|phx_|pul-|pat-(?:na|eu)\d-|ABSK|SG\.|1//0"
_WHOLE_TOKENS = (
    r"org-[A-Za-z\d]{24}|AIza[\w-]{35}|A[KS]IA[A-Z\d]{16}|LTAI[A-Za-z\d]{20}|dapi[\da-f]{32}(?:-\d)?"
    r"|(?:SK|key-|fc-)[\da-f]{32}|[\da-f]{32}-us\d\d?|secret_[A-Za-z\d]{43}|re_[^\W_]{8}_[^\W_]{24}"
    r"|pat[A-Za-z\d]{14}\.[\da-f]{64}|[A-Za-z\d]{14}\.atlasv1\.[\w=-]{60,}+|[\w~.]{3}\dQ~[\w~.-]{31,34}"
    r"|(?:bot)?\d{8,10}:AA[\w-]{33}|[MNO][\w-]{23,25}\.[\w-]{6}\.[\w-]{27,38}"
    r"|eyJ[\w-]{8,}+=*+\.[\w=-]*+(?:\.[\w-]++){1,3}"
)
_STARTS_A_WORD = r"(?:(?<![\w+/-])|(?<=\n[+-]))"
# The match begins with the character before the token, so the search skips quickly over words.
_SHAPE = Lazy(
    r"[^A-Za-z0-9](?=[A-Za-z0-9_.~:/-]{20})(?P<token>"
    rf"(?:{_PREFIXES}|{_STARTS_A_WORD}(?:{_SHORT_PREFIXES}))"
    r"(?P<body>[\w-]++(?:(?:\.|[+/](?=[\w+/]{0,200}+=))[\w-]{16,}+)*+(?:=++(?![\w\"']))?)"
    rf"|(?:{_STARTS_A_WORD}|(?=bot))(?:{_WHOLE_TOKENS})(?![\w+-]))"
)
# A few in a hundred of these read as words by chance, so their exact length decides.
_OF_ITS_LENGTH = Lazy(r"hf_[A-Za-z]{34}|glpat-[\w-]{20}|gh[pousr]_[A-Za-z\d]{36}")
_LONG_RUNS = Lazy(r"[A-Za-z\d]{16,}")
_FILLER = Lazy(r"x[xX]{7}|X[xX]{7}|00{15}|EXAMPLE")
_LONG_RUN = b"a" * 18
_WHITESPACE = Lazy(r"[ \n]")
_SEARCHED_AT_ONCE = 200
_TOKEN_RUNS, _BASE64_RUNS = (
    bytes(ord("a" if chr(byte).isalnum() or chr(byte) in signs else " ") for byte in range(256))
    for signs in ("_-", "_-+/~")
)
_PRIVATE_KEY = Lazy(
    r"PRIVATE KEY(?: BLOCK)?-----(?!.{0,30}-----)((?:[^-]++|-(?!---))*+)(-----END)?"
)
_NEXT_LINE = r"(?:\\+[nr]|[^A-Za-z]){1,24}?"
_KEY_LINES = Lazy(
    rf"(?<!\\)[A-Za-z\d+/]{{32,}}+=*+(?:{_NEXT_LINE}[A-Za-z\d+/]{{32,}}+=*+)*+"
    rf"(?:{_NEXT_LINE}[A-Za-z\d+/=]++(?=(?:\\+[nr]|[^A-Za-z]|(?<==)\w{{4}}){{0,24}}\Z))?"
)

# Places. Each pattern is tried only on a text that has its cue, and its groups are the secrets.

_ARGUMENT = r"""["']?((?<=["'])[^"'\n]{1,256}|[^\s"'`]{1,256})"""
_USER_FLAG = r"""-(?<=\s-)(?:u ?|-user[ =])["']?"""


def _option(command: str, flag: str) -> str:
    """Return the pattern of a flag's argument. If the command comes again, the later one has it."""
    return rf"{command}(?: (?!{command} )[^\s|;]{{1,80}}+){{0,8}}? {flag}{_ARGUMENT}"


_PLACES = [
    ("://", r"""://[^\s/:@"'<>\[]{0,256}+:(?!\d+[?#,])([^\s/"'`]{3,2048})@""", Holds.PASSWORD),
    ("://", r"""://(?<!ssh://)([^\s/:@"'<>]{16,2048}+)(?::[^\s/@]{0,32}+)?@""", Holds.TOKEN),
    ("@tcp(", r"\w:([^\s:/]{1,128})@tcp\(", Holds.PASSWORD),
    ("jdbc:oracle", r"jdbc:oracle:\w{1,8}:\w{1,64}/([^\s@]{1,128})@", Holds.PASSWORD),
    ("hooks.slack", r"hooks\.slack\.com/\w{1,16}/(?:[A-Z\d]{1,20}/){1,3}(\w+)", Holds.TOKEN),
    ("/api/webhooks/", r"/api/webhooks/\d{1,24}/([\w-]+)", Holds.TOKEN),
    (
        "curl",
        rf"""{_USER_FLAG}[^\s:"']{{0,128}}+:(?!\d+\s)([^\s"'`]+)""",
        Holds.PASSWORD,
    ),
    ("curl", rf"""{_USER_FLAG}([^\s:"']{{16,256}}+):""", Holds.TOKEN),
    ("mysql", _option(r"mysql\w{0,8}+", "-p"), Holds.PASSWORD),
    ("-stdin", r"""echo ["']?([^\s"']{1,256})["']? \|[^|\n]{1,120}-stdin""", Holds.CREDENTIAL),
    ("sshpass", rf"sshpass -p ?{_ARGUMENT}", Holds.PASSWORD),
    ("redis-cli", _option("redis-cli", "-a "), Holds.PASSWORD),
    ("login ", _option("(?:docker|podman|registry) login", "-p "), Holds.PASSWORD),
    ("login ", _option("login", "-p "), Holds.CREDENTIAL),
    (
        " identified ",
        r"(?i) (?:(?<=user )|(?<=to ))\S{1,80}+ identified (?:with \w{1,32} )?by '([^'\n]{1,256})'",
        Holds.PASSWORD,
    ),
    (
        "auth",
        r"""uth(?<=[Aa]uth) ?=? ?\([^,()\n]{1,64}, ?["']([^"'\n]{1,256})["']""",
        Holds.CREDENTIAL,
    ),
    ("login(", r"""login\([^,()\n]{1,64}, ?["']([^"'\n]{1,256})["']""", Holds.CREDENTIAL),
    (":5432:", r":5432:[\w*-]{1,64}:[\w*-]{1,64}:(\S+)", Holds.PASSWORD),
]
_COMPILED_PLACES = [(cue, Lazy(source), holds) for cue, source, holds in _PLACES]
_COOKIE_LINE = Lazy(r"""cookie["']?[:=] ?["']?([^\n]++)""")

# Groups, in which each secret has the name of its service

_GROUP = Lazy(
    r"""(?:secrets|passwords|api[_-]?keys)(?:\]|["']? ?[:=](?: ?\{)?)"""
    r"""(?:(?:\r?\n([ \t]*+)|(?<=\{) ?)(?=["']?[\w-]{1,40}+["']? ?[:=]))"""
)
_MEMBER = Lazy(
    r"""["']?([\w-]{1,40}+)["']? ?[:=] ?["']?([^\s"',}]*+)["']?(?:,? *+(?:\r?\n([ \t]*+))?)"""
)

# Tables

_INSERT = Lazy(
    r"(?i)insert into \S{1,128}+ ?\(([^()]{1,1000}+)\)\s*+values\s*+((?:'[^']*+'|[^;'])++)"
)
_SQL_VALUE = Lazy(r"'((?:[^']|'')*+)'|\w++\([^()]*+\)|[^\s,()']++")

_DELIMITERS = ("|", "\u2502", "\t", ",", ";", "  ")
_END_OF_A_GAP = Lazy("  (?! )")
_HEADING = Lazy(r"[\w .*`\"-]{0,40}")
_COLUMN_NAME = Lazy(
    r"(?:key|token|secret|pass|pwd)\w{0,12}+[\"*`]{0,2}+(?: ?[|\u2502\t;\r\n]|,\S|  )"
)
_LONGEST_HEADER = 300

_COLOUR = Lazy(r"((?:\x1b|\\(?:x1b|u001b|033))\[[\d;]{0,24}+[mK])")
_LONGEST_CACHED = 2_000


class Scanner:
    """Finds secrets in text. `names` are further names that always hold one."""

    def __init__(self, names: Iterable[str] = ()) -> None:
        self._named = NamedValues(names)
        self.own_name = self._named.own_name
        # Every test has the same URLs, names of fields and headers.
        self._search_once = functools.lru_cache(maxsize=512)(self._search)

    def spans(self, text: str) -> list[Span]:
        """Return the place of each secret. The places may overlap, and are in no order."""
        return list(self._search_once(text)) if len(text) < _LONGEST_CACHED else self._search(text)

    def _search(self, text: str) -> list[Span]:
        """Search a text as a terminal shows it, without the codes for its colours."""
        may_be_coloured = "\x1b" in text or ("\\" in text and ("1b[" in text or "033[" in text))
        pieces = _COLOUR.pattern.split(text) if may_be_coloured else [text]
        found = self._search_plain("".join(pieces[::2]))
        if len(pieces) == 1 or not found:
            return found
        codes = list(itertools.accumulate(map(len, pieces[:-1:2])))
        shifts = list(itertools.accumulate(map(len, pieces[1::2]), initial=0))
        return [
            (start + shifts[bisect_right(codes, start)], end + shifts[bisect_left(codes, end)])
            for start, end in found
        ]

    def _search_plain(self, text: str) -> list[Span]:
        # "İ" is the one letter whose lower case is longer.
        lower = text.replace("\u0130", "I").lower()
        has_a_keyword = any(map(lower.__contains__, self._named.keywords))
        found = self._named.spans(text, lower) if has_a_keyword else []
        found += _by_long_runs(text, lower, found, has_a_keyword)
        if has_a_keyword:
            if any(map(lower.__contains__, ("secrets", "passwords", "keys"))):
                found += _in_groups(text, lower)
            if "insert into" in lower:
                found += _in_inserts(text)
            if "\n" in text:
                found += _in_columns(text, lower)
            if "PRIVATE KEY" in text:
                found += _private_keys(text)
        for cue, place, holds in _COMPILED_PLACES:
            if cue in lower and (cue != "://" or "@" in text):
                values = {
                    value
                    for value in set(place.pattern.findall(text))
                    if is_secret_in_text(value, holds)
                }
                matches = place.pattern.finditer(text) if values else ()
                found += [match.span(1) for match in matches if match[1] in values]
        if "cookie" in lower:
            found += _cookies(text, lower)
        return found


@functools.cache
def scanner_for(names: tuple[str, ...]) -> Scanner:
    return Scanner(names)


def token_shapes(text: str) -> list[Span]:
    """Return the place of each token that its shape gives away."""
    return _shapes(text, bytearray(text, "ascii", "replace"))


def _by_long_runs(text: str, lower: str, found: list[Span], has_a_keyword: bool) -> list[Span]:
    """Return the secrets, besides those found, that show as a long run of a token's characters."""
    # Bytes are searched far more quickly than a regex can search a text.
    rest = bytearray(text, "ascii", "replace")
    _blank(rest, found)
    runs = rest.translate(_BASE64_RUNS)
    if _LONG_RUN not in runs:
        return []
    shapes = _shapes(text, rest)
    _blank(runs, shapes)
    near = _long_runs_near_keywords(runs + b" ", lower) if has_a_keyword else ()
    return [*shapes, *near_names(text, near)]


def _blank(data: bytearray, spans: list[Span]) -> None:
    for start, end in spans:
        data[start:end] = b" " * (end - start)


def _long_runs_near_keywords(runs: bytearray, lower: str) -> Iterator[Span]:
    """Yield the long runs that begin soon after a keyword. `runs` has `a` for their characters."""
    end = 0
    while start := runs.find(b" " + _LONG_RUN, end) + 1:
        end = runs.find(b" ", start)
        if KEYWORD.pattern.search(lower, max(start - NEAR, 0), start):
            yield start, end


def _in_groups(text: str, lower: str) -> Iterator[Span]:
    """Yield the secrets among the members of each mapping with a name such as `api_keys`."""
    position = 0
    while group := _GROUP.pattern.search(lower, position):
        position = group.end()
        if group[1] == "" and "]" not in group[0]:
            continue  # What follows is not indented, so the group is empty.
        while member := _MEMBER.pattern.match(text, position):
            position = member.end()
            if is_secret_in_text(member[2], credentials.member_holds("secrets", member[1])):
                yield member.span(2)
            if member[3] != group[1]:
                break


def _in_inserts(text: str) -> Iterator[Span]:
    """Yield the secrets in the rows of SQL's `INSERT` statements."""
    for insert in _INSERT.pattern.finditer(text):
        columns = [credentials.field_holds(name) for name in insert[1].split(",")]
        cells = _SQL_VALUE.pattern.finditer(text, *insert.span(2)) if any(columns) else ()
        for holds, cell in zip(itertools.cycle(columns), cells):
            if holds and cell[1] and is_secret_in_text(cell[1], holds):
                yield cell.span(1)


def _shapes(text: str, data: bytearray) -> list[Span]:
    """Search the words that have a long run in `data`, which has a byte for each character."""
    runs, found, end = data.translate(_TOKEN_RUNS), [], 0
    while (run := runs.find(_LONG_RUN, end)) != -1:
        start = max(text.rfind(" ", end, run) + 1, text.rfind("\n", end, run) + 1, end)
        space = _WHITESPACE.pattern.search(text, run + _SEARCHED_AT_ONCE)
        end = space.start() if space else len(text)
        for match in _SHAPE.pattern.finditer((text[start - 1 : start] or "\n") + text[start:end]):
            token, body = match.groups()
            if _is_a_token(token, body) and not (
                PLACEHOLDER in token or _FILLER.pattern.search(token)
            ):
                first = start + match.start() + 3 * token.startswith("bot")
                found.append((first, start + match.end() - 1))
    return found


def _is_a_token(token: str, body: str | None) -> bool:
    """A slug or a variable may begin as a token does, as `sk-learn-pipelines-guide` shows."""
    if body is None or is_noise(body):
        return True
    return len(body) >= 16 and (
        not all(map(is_a_name, _LONG_RUNS.pattern.findall(body[:200])))
        or looks_random(body)
        or bool(_OF_ITS_LENGTH.pattern.fullmatch(token) and not is_placeholder(body))
    )


def _private_keys(text: str) -> Iterator[Span]:
    """Yield the lines between a key's markers. The text may be cut short, or prefix its lines."""
    for block in _PRIVATE_KEY.pattern.finditer(text):
        position, end = block.span(1)
        while lines := _KEY_LINES.pattern.search(text, position, end):
            if lines.start() - position >= 200 or not looks_random(lines[0][:32]):
                break
            has_more = block[2] and _LONG_RUNS.pattern.search(text, lines.end(), end)
            position = end if has_more else lines.end()
            yield lines.start(), position


def _cookies(text: str, lower: str) -> Iterator[Span]:
    for line in _COOKIE_LINE.pattern.finditer(lower):
        start, end = line.span(1)
        for cookie in credentials.secret_cookies(text[start:end]):
            yield start + cookie.start(2), start + cookie.end(2)


def _in_columns(text: str, lower: str) -> Iterator[Span]:
    """Yield the secrets in each table that has a credential's name in its first row."""
    position = 0
    while name := _COLUMN_NAME.pattern.search(lower, position):
        start = text.rfind("\n", 0, name.start()) + 1
        position = text.find("\n", name.start()) + 1
        if not position:
            return
        header = text[start : position - 1].rstrip("\r")
        layout = _layout(header) if len(header) <= _LONGEST_HEADER else None
        if layout:
            delimiter, columns = layout
            position = yield from _in_rows(text, position, delimiter, columns)


@functools.lru_cache(maxsize=256)
def _layout(header: str) -> tuple[str, list[Holds]] | None:
    """Return a table's delimiter and what each column holds, or `None` if a line is no header."""
    for sign in _DELIMITERS:
        if sign not in header.strip() or ", " in header:
            continue
        names = [heading.strip(' *`"') for heading in _cells(header, sign)]
        if sum(map(bool, names)) > 1 and all(map(_HEADING.pattern.fullmatch, names)):
            columns = [credentials.field_holds(name) for name in names]
            # Only a table of accounts has passwords that are plain words.
            if not any(name.lower().startswith(("user", "login", "email")) for name in names):
                columns = [min(holds, Holds.CREDENTIAL) for holds in columns]
            return (sign, columns) if any(columns) else None
    return None


def _in_rows(
    text: str, position: int, sign: str, columns: list[Holds]
) -> Generator[Span, None, int]:
    """Yield the secrets in the rows from `position` on, and return where the table ends."""
    width = len(columns)
    while rows := _rows(sign, width).match(text, position):
        position = rows.end()
        cells = _cells(rows[1] or "", sign)
        starts: list[int] = []
        for index, holds in enumerate(columns):
            column = cells[index::width] if holds else []
            values = {cell: cell.strip(' `"\r') for cell in set(column) if len(cell) >= 4}
            secrets = {
                cell: value
                for cell, value in values.items()
                if len(value) >= 4 and is_secret_in_text(value, holds)
            }
            if secrets:
                starts = starts or [*itertools.accumulate(map(len, cells), initial=rows.start())]
                for number in range(index, len(cells), width):
                    if value := secrets.get(cells[number]):
                        start = starts[number] + number + cells[number].find(value)
                        yield start, start + len(value)
    return position


@functools.cache
def _rows(sign: str, width: int) -> re.Pattern[str]:
    """Return the pattern of rows with so many cells, or else of the rules between rows."""
    if sign == "  ":
        row = rf"(?:(?:[^ \n]++| (?! ))*+  ++){{{width - 1}}}+(?:[^ \n]++| (?! ))*+"
    else:
        row = rf"(?:[^{sign}\n]*+[{sign}]){{{width - 1}}}+[^{sign}\n]*+"
    return re.compile(
        rf"((?:{row}(?:\n|\Z))++)|(?:(?!\r*+\n)[^A-Za-z0-9\n]++(?:\n|\Z))++", re.ASCII
    )


def _cells(rows: str, sign: str) -> list[str]:
    """Return the cells of all rows. Exactly one character is left out after each."""
    parted = _END_OF_A_GAP.pattern.sub(" \n", rows) if sign == "  " else rows.replace(sign, "\n")
    return parted.split("\n")
