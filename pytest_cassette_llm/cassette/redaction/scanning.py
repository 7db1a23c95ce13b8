"""Find the secrets in a text whose syntax is unknown.

A secret shows in one of four ways:

- It has the shape of a vendor's token, a JWT or a private key.
- It has the place of a password in a URL, a command or the like.
- It follows a credential's name. Whatever stands between the two is read as a link, and no syntax
  is parsed. The less a link is like a plain assignment, the more it asks of the value: before a
  long random one, any punctuation will do.
- It stands in a table, in the column of a credential's name.

The texts come from tools and models, so every search takes time in step with the text's length: a
pattern either fails within a bounded distance, or consumes what it has read.
"""

import functools
import html
import itertools
import re
import string
from bisect import bisect_left, bisect_right
from collections.abc import Generator, Iterable, Iterator
from urllib.parse import unquote

from pytest_cassette_llm.cassette.redaction import credentials
from pytest_cassette_llm.cassette.redaction.credentials import (
    PLACEHOLDER,
    Holds,
    Lazy,
    is_a_name,
    is_placeholder,
    is_secret,
    looks_random,
)

Span = tuple[int, int]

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
_SHAPE = Lazy(
    r"(?<![A-Za-z\d])(?=[\w.~:/-]{20})"
    rf"(?:(?:{_PREFIXES}|(?:(?<![\w+/-])|(?<=\n[+-])|(?<=^[+-]))(?:{_SHORT_PREFIXES}))"
    r"(?P<body>[\w-]++(?:(?:\.|[+/](?=[\w+/]{0,200}+=))[\w-]{16,}+)*+(?:=++(?![\w\"']))?)"
    rf"|(?:(?<![\w+/-])|(?<=\n[+-])|(?<=^[+-])|(?=bot))(?:{_WHOLE_TOKENS})(?![\w+-]))"
)
# A few in a hundred of these read as words by chance, so their exact length decides.
_OF_ITS_LENGTH = Lazy(r"hf_[A-Za-z]{34}|glpat-[\w-]{20}|gh[pousr]_[A-Za-z\d]{36}")
_LONG_RUNS = Lazy(r"[A-Za-z\d]{16,}")
_FILLER = Lazy(r"[xX]{8}|0{16}|EXAMPLE")
_LONG_RUN = b"a" * 18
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
_IN_THE_COMMAND = r"(?: [^\s|;]{1,80}+){0,8}?"
_PLACES = [
    ("://", r"""://[^\s/:@"'<>\[]{0,256}+:(?!\d+[?#,])([^\s/"'`]{3,2048})@""", Holds.PASSWORD),
    ("://", r"""://(?<!ssh://)([^\s/:@"'<>]{16,2048}+)(?::[^\s/@]{0,32}+)?@""", Holds.TOKEN),
    ("@tcp(", r"\w:([^\s:/]{1,128})@tcp\(", Holds.PASSWORD),
    ("jdbc:oracle", r"jdbc:oracle:\w{1,8}:\w{1,64}/([^\s@]{1,128})@", Holds.PASSWORD),
    ("hooks.slack", r"hooks\.slack\.com/\w{1,16}/(?:[A-Z\d]{1,20}/){1,3}(\w+)", Holds.TOKEN),
    ("/api/webhooks/", r"/api/webhooks/\d{1,24}/([\w-]+)", Holds.TOKEN),
    (
        "curl",
        r"""\s(?:-u ?|--user[ =])["']?[^\s:"']{0,128}+:(?!\d+\s)([^\s"'`]+)""",
        Holds.PASSWORD,
    ),
    ("curl", r"""\s(?:-u ?|--user[ =])["']?([^\s:"']{16,256}+):""", Holds.TOKEN),
    ("mysql", rf"mysql\w{{0,8}}{_IN_THE_COMMAND} -p{_ARGUMENT}", Holds.PASSWORD),
    ("-stdin", r"""echo ["']?([^\s"']{1,256})["']? \|[^|\n]{1,120}-stdin""", Holds.CREDENTIAL),
    ("sshpass", rf"sshpass -p ?{_ARGUMENT}", Holds.PASSWORD),
    ("redis-cli", rf"redis-cli{_IN_THE_COMMAND} -a {_ARGUMENT}", Holds.PASSWORD),
    (
        "login ",
        rf"(?:docker|podman|registry) login{_IN_THE_COMMAND} -p {_ARGUMENT}",
        Holds.PASSWORD,
    ),
    ("login ", rf"login{_IN_THE_COMMAND} -p {_ARGUMENT}", Holds.CREDENTIAL),
    (
        "identified ",
        r"(?i)(?:user|to) \S{1,80}+ identified (?:with \w{1,32} )?by '([^'\n]{1,256})'",
        Holds.PASSWORD,
    ),
    ("auth", r"""[Aa]uth ?=? ?\([^,()\n]{1,64}, ?["']([^"'\n]{1,256})["']""", Holds.CREDENTIAL),
    ("login(", r"""login\([^,()\n]{1,64}, ?["']([^"'\n]{1,256})["']""", Holds.CREDENTIAL),
    (":5432:", r":5432:[\w*-]{1,64}:[\w*-]{1,64}:(\S+)", Holds.PASSWORD),
]
_COMPILED_PLACES = [(cue, Lazy(source), holds) for cue, source, holds in _PLACES]
_COOKIE_LINE = Lazy(r"""cookie["']?[:=] ?["']?([^\n]++)""")

# Names and links. These patterns are applied to the text in lower case.

_KEYWORDS = ("key", "token", "secret", "auth", "cred", "bearer", "jwt", "sig", "_pat", "psk")
# In a sentence most keys are a table's, as in "duplicate key", but not after these words.
_KEY_ISSUERS = ("app", "application", "license", "service", "admin", "openai", "azure", "aws")
_PASSWORD_KEYWORDS = ("pass", "pw")
_SPACE = r"[ \t]{0,120}+"
_QUOTE = r"""\\{0,7}+["'`]"""
_LINE_BREAK = rf"\r?\n(?:{_SPACE}\d{{1,6}}[\t:|\u2192 -])?[+>]?{_SPACE}(?:- {_SPACE})?"
_TYPE = (
    r"(?:(?=[^=\n]{3,32}+=):? ?[\w&'\[. ]{0,12}?(?:str|final)"
    r"[\w\[\]| ?]{0,16}+(?==)|\[\d{0,4}\] ?)"
)
_ASSIGNMENT = (
    rf"{_TYPE}?(?:=>|[:?]?={{1,3}}|:(?!:)-?|<-|%3d|\uff1a)"
    r'|(?: [\w:-]{1,20}="[^"\n]{0,40}"){0,3}>(?:<!\[cdata\[)?(?!<)'
    # The name is itself a value, as in `name: API_KEY` with `value: ...` after it.
    rf"""|,?(?:</\w{{1,12}}>)?{_SPACE}(?:{_LINE_BREAK})?[<"']?(?:value|string)["']? ?[:=>]"""
    r"|\{[^{}]{0,200}?\sdefault *+="  # A variable of Terraform.
)
_MENTION = (
    r"\|\||\?\?|->|[|\u2502\u2192]|[,(](?=\s{0,120}+[bru]?\\{0,7}+[\"'])|,(?=\S)"
    r"|- |or |</t[dh]>\s{0,40}+<td>|</\w{1,8}>:?"
    r"|(?:(?:for|of|on|to)(?: [\w@.'-]{1,40}){1,3}? ?|\([\w ]{1,24}\)|provided|used"
    r"|(?:base|value) ?)?"
    r"(?::(?!:)|(?:is|was)(?: now)?:? |(?:set |changed |reset )?to )"
)
_OPENING = (
    rf"(?:\*\* )?{_SPACE}(?:(?<=: )(?:&(?!mut )\w{{1,32}}|!!\w{{3,6}}) )?"  # YAML's anchor or tag.
    rf"(?P<indirect>(?:[|>]-?|\\)?{_LINE_BREAK}|\[(?=[\"'])|\*\*|<code>"
    r"|(?=[\w.:\[\] ]{3,28}+\()(?:new )?"
    r"(?:[\w.:]{0,12}(?:secret|str|some|from)\w{0,6}|\[\]byte)\((?=[bru]?[\\\"']))?"
    rf"(?:[bru@]?(?P<quote>{_QUOTE})(?:(?P=quote){{2}})?)?"
    r"(?P<scheme>(?:bearer|basic|token|bot|api-?key|key|ssws|oauth|splunk|negotiate|ntlm)"
    r"(?: |%20))?"
)
# A bare value ends where the next parameter, a closing tag or an escaped line end begins.
_BARE = (
    r"""(?:[^\s"'`\\<&;,|]++|[&;,|](?![a-z_][\w.-]{2,40}+[=:]|amp;)|<(?!/|br)"""
    r"""|\\(?![nrt"'\\]|u00))++"""
)
_ANOTHER_NAME = r"""[a-z_.-]{1,40}+(?:=[^=\s"']|[:=]["']|:\s)"""
_PLAIN_WORDS = r"""[a-z]{1,11}+(?:[_./-](?:[a-z]{1,11}+|\d{1,8}+)){0,3}+[,;.)]?(?:[\s"']|$)"""
_VALUE = (
    rf"""(?(password)|(?=[^\s"']{{8}})(?!{_ANOTHER_NAME}|{_PLAIN_WORDS}))"""
    rf"(?P<value>(?(quote)(?:[^\n\"'`\\]++|(?!(?P=quote))(?:\\.|[^\n]))++|{_BARE}))"
)
# What follows these is a setting's name and then its value, though no sign assigns it.
_SETTER = Lazy(
    r"""(?:\bENV|\bset(?:x|env| -\w{1,3})|\b(?:[gs]et[eE]nv|environ\.get|setdefault|define"""
    r"""|[gs]etProperty|ENV\.fetch|env)\(["']|\$\{) *\Z"""
)
_SETTER_METHOD = Lazy(r"(?:\.|^)(?:set|with)_?[A-Za-z_]*$")
_NAME_CHARACTERS = string.ascii_letters + string.digits + "_.-"
_CONTEXT = 48
_MOST_NESTED = 2
_EXPRESSION = Lazy(
    r"[!*&@$:(\[{-]{0,2}(?P<head>[A-Za-z_]{3,}+|[a-z]{1,2}(?=\d*[.\[(][A-Za-z][a-z]|[.\[(]$))\d{0,5}"
    r"(?:(?:\??\.|::|->)\w++)*+"
    r"(?:[(\[<{](?:[\w.,=*:/ (\[{-]*+(?:[)\]>}][\w.()\[\]]*+|$))+|[)\]}:,]*+)$"
)
_OPENS_A_SETTING = Lazy(r"[+-]{0,2}[a-z_][a-z_.-]{2,40}+(?:=[^=]|[:=]$)")
_IN_AN_ARN = Lazy(r":\d{12}:$")
_OPERATORS = frozenset("([<{.")
_END_OF_A_SETTING = Lazy(r"[ \t]*+(?:[\r\n<&\"'`]|\\[nr]|$)|;\w| +(?:#|--?\w|\\|\w+=)")
_VARIABLE = Lazy(
    r"(?i).*(?:pass|pw|secret|key|token|auth|cred|hash|user|name).*|val(?:ue)?|data|input|.{1,3}"
)

# Links of any other form, before a long random value

_NEAR = 100
_KEYWORD = Lazy("|".join(_KEYWORDS + _PASSWORD_KEYWORDS))
_OPEN_ESCAPE = Lazy(r"(?<=%)(?:3[AD]|2[027])")
_ESCAPES = Lazy(r"&#?\w{2,6};|%[\dA-F]{2}")
_SYNTAX_WORDS = "value val default body data text string str is to as td dd code span pre b r new"
_GAP_REVERSED = Lazy(
    rf"(?:(?:{'|'.join(_SYNTAX_WORDS[::-1].split())})\b(?![.-]\w)|\)\d+\(|\d{{1,6}}(?= *\n)|\W)++"
)
_LINK = Lazy(r"""[=:>"'`]|\.{3}""")
# The name has had a value of its own, if an empty one, or its sentence or its object has ended.
_BREAK = Lazy(r"""\A\. |\A::|[,;}]|["']\s*["'].*["']|\n\s*\n\s*\n""")
_ENDS_A_VALUE = Lazy(r"""=*+(?:["'`](?!\s*+:)|<| *+(?:\r?\n|\Z))""")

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

_DELIMITERS = {"|": r"\|", "\u2502": "\u2502", "\t": "\t", ",": ",", ";": ";", "  ": " {2,}"}
_HEADING = Lazy(r"[\w .*`\"-]{0,40}")
_RULE = Lazy(r"[\W_]*")
_COLUMN_NAME = Lazy(
    r"(?:key|token|secret|pass|pwd)\w{0,12}+[\"*`]{0,2}+(?: ?[|\u2502\t;\r\n]|,\S|  )"
)
_LONGEST_HEADER = 300

_COLOUR = Lazy(r"((?:\x1b|\\(?:x1b|u001b|033))\[[\d;]{0,24}+[mK])")
_LONGEST_CACHED = 2_000


class Scanner:
    """Finds secrets in text. `names` are further names that always hold one."""

    def __init__(self, names: Iterable[str] = ()) -> None:
        self._names = {_folded(name): name for name in names}
        self._own_keywords = tuple(
            credentials.words(name).rpartition(" ")[2] or name.lower()
            for name in self._names.values()
        )
        self._keywords = (*_KEYWORDS, *_PASSWORD_KEYWORDS, *self._own_keywords)
        # Every test has the same URLs, names of fields and headers.
        self._search_once = functools.lru_cache(maxsize=512)(self._search)

    def own_name(self, name: str) -> str:
        """Return the user's spelling of a name if it is one of `names`, and otherwise ""."""
        return self._names.get(_folded(name), "") if self._names else ""

    def spans(self, text: str) -> list[Span]:
        """Return the place of each secret. The places may overlap, and are in no order."""
        return list(self._search_once(text)) if len(text) < _LONGEST_CACHED else self._search(text)

    def _search(self, text: str) -> list[Span]:
        """Search a text as a terminal shows it, without the codes for its colours."""
        may_be_coloured = "\x1b" in text or ("\\" in text and "[" in text)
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
        found = token_shapes(text)
        if any(map(lower.__contains__, self._keywords)):
            found += self._after_names(text, lower)
            found += _near_names(text, lower, found)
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
                    value for value in set(place.pattern.findall(text)) if _is_secret(value, holds)
                }
                matches = place.pattern.finditer(text) if values else ()
                found += [match.span(1) for match in matches if match[1] in values]
        if "cookie" in lower:
            found += _cookies(text, lower)
        return found

    def _after_names(self, text: str, lower: str) -> Iterator[Span]:
        search = _named_value(self._own_keywords).search
        lengths: dict[tuple[str, int], int] = {}  # A log repeats itself, and is judged once.
        position = rejected_until = nested = 0
        while match := search(lower, position):
            start, (value_start, end) = match.start(), match.span("value")
            passage = text[max(start - _CONTEXT, 0) : end + 4], end - start
            length = lengths.get(passage)
            if length is None:
                length = lengths[passage] = len(self._secret_in(text, match))
            if length:
                position = value_start + length
                yield value_start, position
                continue
            # A harmless value may hold a secret with a name of its own.
            nested = nested + 1 if start < rejected_until else 0
            rejected_until = end
            position = match.end("name") if nested < _MOST_NESTED else end

    def _secret_in(self, text: str, match: re.Match[str]) -> str:
        """Return the secret with which a match's value begins, or "" if it has none."""
        start = match.start()
        before = text[max(start - _CONTEXT, 0) : start]
        lead = _without_name(before)
        name = before[len(lead) :] + text[start : match.end("name")]
        is_parameter = lead.endswith(("?", "&", "&amp;")) and match["assignment"] == "="
        holds = self._holds(name, lead, match, is_parameter=is_parameter)
        if not holds or lead.endswith("</") or _IN_AN_ARN.pattern.search(lead):
            return ""
        value = text[match.start("value") : match.end("value")]
        if lead.endswith("<") and value[0] in "@:/":
            return ""  # As in `<user>:<password>@host`.
        if lead.endswith("${") and value[0] in "?+":
            return ""  # The shell tests the variable, as in `${PASSWORD:?missing}`.
        if is_parameter:
            value = value.partition("&")[0].partition("#")[0].rstrip(".,;:)]}>")
        elif not match["quote"]:
            is_apart = text[match.start("value") - 1].isspace() or match["indirect"]
            if is_apart and _OPENS_A_SETTING.pattern.match(match["value"]):
                return ""
            is_environment = name.isupper() and text[match.end("name")] == "="
            if not (is_environment and holds >= Holds.CREDENTIAL):
                value = _without_punctuation(value)
            is_text = holds is Holds.PASSWORD and _is_no_program(name, lead, match)
            if _is_code(value, holds, is_environment=is_environment, is_text=is_text):
                return ""
            is_closed = is_environment or lead.endswith("${")
            if holds is Holds.PASSWORD and not is_closed and is_a_name(value):
                ends = _END_OF_A_SETTING.pattern.match(text, match.start("value") + len(value))
                if not ends or name.startswith(("self.", "this.")) or lead.endswith(", "):
                    return ""
        elif holds is Holds.PASSWORD and value[0] in " ,)+":
            return ""  # The quote closes a text such as "Password: ", and opens none.
        return value if _is_secret(value, holds) else ""

    def _holds(self, name: str, lead: str, match: re.Match[str], *, is_parameter: bool) -> Holds:
        """Return what a name says about the value, given the link between them."""
        if self.own_name(name.rpartition(".")[2]):
            holds = Holds.PASSWORD
        elif is_parameter:
            holds = credentials.parameter_holds(name)
        else:
            holds = _phrase_holds(lead, name)
        if not holds:
            return holds
        is_a_verb = name.lower() == "pass" and holds is not Holds.PASSWORD
        if is_a_verb and not (match["assignment"] or lead.endswith(("|", "| "))):
            return Holds.NOTHING
        if match["scheme"]:
            return Holds.CREDENTIAL
        is_a_flag = name.startswith("-") and not match["mention"]
        if (match["assignment"] or is_a_flag) and not match["indirect"]:
            return holds
        if holds is Holds.PASSWORD:
            is_a_statement = match["quote"] == "'" and name == "PASSWORD" and not match["mention"]
            return holds if is_a_statement or _is_set(name, lead, match) else Holds.CREDENTIAL
        is_only_a_space = not (match["assignment"] or match["mention"] or match["quote"])
        is_in_a_sentence = name.isalpha() and name.islower() and lead.strip(" \t")[-1:].isalnum()
        if is_only_a_space and is_in_a_sentence:  # As in `fix token 3f2a9c...`.
            return Holds.TOKEN if holds is Holds.CREDENTIAL else Holds.KEY
        return holds


@functools.cache
def scanner_for(names: tuple[str, ...]) -> Scanner:
    return Scanner(names)


@functools.cache
def _named_value(own_keywords: tuple[str, ...]) -> re.Pattern[str]:
    """Return the pattern of a keyword, the rest of its name, a link and a value."""
    passwords = [*_PASSWORD_KEYWORDS, *map(re.escape, own_keywords)]
    # Every branch begins with a literal, which lets the search skip quickly over other text.
    is_a_password = "|".join(f"(?<={keyword})" for keyword in passwords)
    return re.compile(
        rf"(?:{'|'.join([*_KEYWORDS, *passwords])})(?P<password>{is_a_password})?+"
        rf"(?P<name>[\w-]{{0,32}}+)(?![\w.-])(?:{_QUOTE}|[\])]|\*\*){{0,3}}+"
        rf"(?>{_SPACE}(?:(?P<assignment>{_ASSIGNMENT})|(?P<mention>{_MENTION}))|[ \t])"
        rf"(?>{_OPENING}){_VALUE}",
        re.ASCII,
    )


def _without_name(text: str) -> str:
    """Return a text without the name at its end. An escaped line end is no part of a name."""
    lead = text.rstrip(_NAME_CHARACTERS)
    return lead + "n" if lead.endswith("\\") and text.startswith("n", len(lead)) else lead


def _is_set(name: str, lead: str, match: re.Match[str]) -> bool:
    """Return whether a link that is no plain assignment gives a setting its value all the same."""
    if match["indirect"]:
        return bool(match["assignment"]) and match["indirect"][0] in "|>"  # A block of YAML.
    if match["quote"] and match["mention"] in ("||", "??"):
        return name.rpartition(".")[2].isupper()
    if match["quote"] and match["mention"] == "(":
        return bool(_SETTER_METHOD.pattern.search(name))
    if lead.endswith("#define "):
        return bool(match["quote"])
    return bool(_SETTER.pattern.search(lead[-20:]))


def _is_no_program(name: str, lead: str, match: re.Match[str]) -> bool:
    """Return whether a bare value stands where source code would not have a variable."""
    if "-" in name or lead.endswith("<") or _is_set(name, lead, match):
        return True
    if match["assignment"] == ":":
        return not lead.rpartition("\n")[2].strip(" \t-+0123456789")  # A line of YAML.
    return lead[-1:] in ("", "\n") and match.start("value") == match.end("name") + 1


def _phrase_holds(lead: str, name: str) -> Holds:
    """Return what a name holds after `lead`: "API key" more than "key", and "page token" less."""
    alone = credentials.field_holds(name)
    if not (alone and name.isalpha() and lead[-2:-1].isalpha() and lead[-1] == " "):
        return alone
    previous = lead[len(lead[:-1].rstrip(string.ascii_letters)) :]
    together = credentials.field_holds(previous + name)
    is_vague = together is Holds.TOKEN and previous.lower().strip() not in _KEY_ISSUERS
    return alone if is_vague else together


def _is_secret(value: str, holds: Holds) -> bool:
    if PLACEHOLDER in value:
        # An earlier release may have removed only a piece. The rest goes too, as it does from the
        # request that is sent now.
        return holds >= Holds.TOKEN and value != PLACEHOLDER and _is_secret(_refilled(value), holds)
    decoded = unquote(value) if "%" in value else value
    return is_secret(decoded if decoded.isascii() and decoded.isprintable() else value, holds)


def _refilled(value: str) -> str:
    return value.replace(PLACEHOLDER, "a1B2" * 6)


def _without_punctuation(value: str) -> str:
    """Return a bare value without what closes the sentence or the brackets around it."""
    if value[-1].isalnum():
        return value
    value = value.rstrip(".,;:|").removesuffix("**").removesuffix("]]>").removesuffix("/>")
    for opening, closing in "()", "[]", "{}", "<>", "()":
        if value.endswith(closing) and opening not in value:
            value = value.rstrip(closing + ".,;")
    return value


def _is_code(value: str, holds: Holds, *, is_environment: bool, is_text: bool) -> bool:
    """Return whether a bare value is a variable, an attribute, a call or a type."""
    expression = _EXPRESSION.pattern.match(value[:200])
    if not (expression and is_a_name(expression["head"])):
        return holds is Holds.PASSWORD and len(value) < 4
    if not _OPERATORS.isdisjoint(value):
        return not looks_random(value)
    name = value.strip("!*&@$-)]}:,")
    if not is_a_name(name):
        return False
    if is_environment:
        return name.isupper() and "_" in name
    is_lower = name.islower() and (is_text or name[-1].isdigit())
    is_plain = name == value and (is_lower or credentials.is_one_word(name))
    return not is_plain or bool(_VARIABLE.pattern.fullmatch(name))


def token_shapes(text: str) -> list[Span]:
    """Return the place of each token that its shape gives away."""
    return list(_shapes(text)) if _LONG_RUN in _as_runs(text, _TOKEN_RUNS) else []


def _as_runs(text: str, table: bytes) -> bytes:
    """Return a text with `a` for each character of a run, which is far quicker than a regex."""
    return text.encode("ascii", "replace").translate(table)


def _near_names(text: str, lower: str, found: list[Span]) -> list[Span]:
    """Return the long random values that only punctuation and words of syntax part from a name."""
    taken, spans = {edge for span in found for edge in span}, []
    runs = _as_runs(text, _BASE64_RUNS)
    start = runs.find(_LONG_RUN)
    while start != -1:
        end = runs.find(b" ", start)
        end = len(text) if end == -1 else end
        window = max(start - _NEAR, 0)
        if (
            start not in taken
            and end not in taken
            and _KEYWORD.pattern.search(lower, window, start)
        ):
            first = start + _escape_before(text, start)
            value = text[first:end]
            if looks_random(value) and is_secret(
                value, _holds_before(text[window:first], text, end)
            ):
                spans.append((first, end))
        start = runs.find(_LONG_RUN, end)
    return spans


def _escape_before(text: str, start: int) -> int:
    """Return how much of a run at `start` is the end of an escape, as `3D` is of `%3D`."""
    escape = _OPEN_ESCAPE.pattern.match(text, start)
    return len(escape[0]) if escape else 0


def _holds_before(before: str, text: str, end: int) -> Holds:
    """Return what the name at the end of `before` says about a value that ends at `end`."""
    before = _ESCAPES.pattern.sub(lambda escape: unquote(html.unescape(escape[0])), before)
    gap = _GAP_REVERSED.pattern.match(before[::-1].lower())
    link = before[len(before) - gap.end() :] if gap else ""
    phrase = before[: len(before) - len(link)]
    lead = _without_name(phrase)
    name = phrase[len(lead) :]
    is_a_line_of_its_own = _ENDS_A_VALUE.pattern.match(text, end)
    if not _LINK.pattern.search(link) or ("\n" in link and not is_a_line_of_its_own):
        return Holds.NOTHING
    if lead.endswith("</") or _IN_AN_ARN.pattern.search(lead) or _BREAK.pattern.search(link):
        return Holds.NOTHING
    return min(_phrase_holds(lead, name), Holds.TOKEN)


def _in_groups(text: str, lower: str) -> Iterator[Span]:
    """Yield the secrets among the members of each mapping with a name such as `api_keys`."""
    position = 0
    while group := _GROUP.pattern.search(lower, position):
        position = group.end()
        if group[1] == "" and "]" not in group[0]:
            continue  # What follows is not indented, so the group is empty.
        while member := _MEMBER.pattern.match(text, position):
            position = member.end()
            if _is_secret(member[2], credentials.member_holds("secrets", member[1])):
                yield member.span(2)
            if member[3] != group[1]:
                break


def _in_inserts(text: str) -> Iterator[Span]:
    """Yield the secrets in the rows of SQL's `INSERT` statements."""
    for insert in _INSERT.pattern.finditer(text):
        columns = [credentials.field_holds(name) for name in insert[1].split(",")]
        cells = _SQL_VALUE.pattern.finditer(text, *insert.span(2)) if any(columns) else ()
        for holds, cell in zip(itertools.cycle(columns), cells):
            if holds and cell[1] and _is_secret(cell[1], holds):
                yield cell.span(1)


def _shapes(text: str) -> Iterator[Span]:
    for match in _SHAPE.pattern.finditer(text):
        body = match["body"]
        # A slug or a variable may begin as a token does, as `sk-learn-pipelines-guide` shows.
        is_a_token = body is None or (
            len(body) >= 16
            and (
                not all(map(is_a_name, _LONG_RUNS.pattern.findall(body[:200])))
                or looks_random(body)
                or (_OF_ITS_LENGTH.pattern.fullmatch(match[0]) and not is_placeholder(body))
            )
        )
        if is_a_token and not _FILLER.pattern.search(match[0]) and PLACEHOLDER not in match[0]:
            yield match.start() + 3 * match[0].startswith("bot"), match.end()


def _private_keys(text: str) -> Iterator[Span]:
    """Yield the lines between a key's markers. The text may be cut short, or number its lines."""
    for block in _PRIVATE_KEY.pattern.finditer(text):
        start, end = block.span(1)
        lines = _KEY_LINES.pattern.search(text, start, end)
        if lines and lines.start() - start < 200 and looks_random(lines[0][:32]):
            has_more = block[2] and _LONG_RUNS.pattern.search(text, lines.end(), end)
            yield lines.start(), end if has_more else lines.end()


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
def _layout(header: str) -> tuple[re.Pattern[str], list[Holds]] | None:
    """Return a table's delimiter and what each column holds, or `None` if a line is no header."""
    for sign, source in _DELIMITERS.items():
        if sign not in header.strip() or ", " in header:
            continue
        delimiter = re.compile(f"({source})")
        headings = delimiter.split(header)[::2]
        names = [heading.strip(' *`"') for heading in headings]
        if sum(map(bool, names)) > 1 and all(map(_HEADING.pattern.fullmatch, names)):
            columns = [credentials.field_holds(name) for name in names]
            # Only a table of accounts has passwords that are plain words.
            if not any(name.lower().startswith(("user", "login", "email")) for name in names):
                columns = [min(holds, Holds.CREDENTIAL) for holds in columns]
            return (delimiter, columns) if any(columns) else None
    return None


def _in_rows(
    text: str, position: int, delimiter: re.Pattern[str], columns: list[Holds]
) -> Generator[Span, None, int]:
    """Yield the secrets in the rows from `position` on, and return where the table ends."""
    wanted = [(2 * index, holds) for index, holds in enumerate(columns) if holds]
    while position < len(text):
        end = text.find("\n", position) + 1 or len(text)
        row = text[position:end].rstrip("\r\n")
        pieces = delimiter.split(row)
        if len(pieces) == 2 * len(columns) - 1:
            for index, holds in wanted:
                value = pieces[index].strip(' `"')
                if len(value) >= 4 and _is_secret(value, holds):
                    start = position + sum(map(len, pieces[:index])) + pieces[index].find(value)
                    yield start, start + len(value)
        elif not (row and _RULE.pattern.fullmatch(row)):
            break
        position = end
    return position


def _folded(name: str) -> str:
    return name.lower().replace("-", "").replace("_", "")
