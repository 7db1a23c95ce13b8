"""Find the secrets that stand beside a credential's name, in a text whose syntax is unknown.

Whatever stands between a name and its value is read as a link, and no syntax is parsed. The less a
link is like a plain assignment, the more it asks of the value: before a long random one, any
punctuation will do.

The patterns of links are tried at every keyword, so they are written to fail quickly. A choice
begins with a literal where it can, and an optional part is `(?:...|)`, which takes less time than
`(?:...)?`. They read the text in lower case.
"""

import functools
import html
import re
import string
from collections.abc import Iterable, Iterator
from urllib.parse import unquote

import msgspec

from pytest_cassette_llm.cassette.redaction import credentials
from pytest_cassette_llm.cassette.redaction.credentials import (
    PLACEHOLDER,
    Holds,
    Lazy,
    Span,
    is_a_name,
    is_noise,
    is_secret,
    is_secret_in_text,
    looks_random,
)

_KEYWORDS = ("key", "token", "secret", "auth", "cred", "bearer", "jwt", "sig", "_pat", "psk")
# In a sentence most keys are a table's, as in "duplicate key", but not after these words.
_KEY_ISSUERS = ("app", "application", "license", "service", "admin", "openai", "azure", "aws")
_PASSWORD_KEYWORDS = ("pass", "pw")
_SPACE = r"[ \t]{0,120}+"
_QUOTE = r"""["'`]|\\\\{0,6}+["'`]"""
_END_OF_A_NAME = rf"(?![a-z0-9_.-])(?>(?=[ =:,])|(?:{_QUOTE}|[\])]|\*\*){{0,3}}+(?![a-z]))"
_MARGIN = rf"(?:{_SPACE}\d{{1,6}}[\t:|\u2192 -]|)[+>]?{_SPACE}"  # A line's number and indent.
_LINE_BREAK = rf"(?:\n|\r\n){_MARGIN}(?:- {_SPACE}|)"
_EQUALS = r"=(?:>|={0,2})"
_TYPE = rf"(?:str|final)[\w\[\]| ?]{{0,16}}+{_EQUALS}"
_ASSIGNMENT = (
    rf"{_EQUALS}|:(?=[^=\n]{{2,31}}+=) ?[\w&'\[. ]{{0,12}}?{_TYPE}|{_TYPE}|as {_TYPE}"
    rf"|\[\d{{0,4}}\] ?{_EQUALS}|[:?]={{1,3}}|:(?!:)-?|<-|%3d|\uff1a"
    r"|>(?:<!\[cdata\[|)(?!<)|\{[^{}]{0,200}?\sdefault *+="  # An element; a variable of Terraform.
    # The name is itself a value, as in `name: API_KEY` with `value: ...` after it.
    rf"""|(?=[,<\r\n"'vs]),?+(?:</\w{{1,12}}>|){_SPACE}(?:\r?\n{_MARGIN}|)"""
    r"""[<"']?+(?:value|string)["']? ?[:=>]"""
)
_VERB = r":(?!:)|is(?: now|):? |was(?: now|):? |set to |changed to |reset to |to "
_MENTION = (
    r"\|\||\?\?|->|[|\u2502\u2192]|,(?=\S)|[,(](?=\s{0,120}+[bru]?+\\{0,7}+[\"'])"
    r"|- |or |</t[dh]>\s{0,40}+<td>|</\w{1,8}>:?"
    rf"|(?:(?:for|of|on|to) [\w@.'-]{{1,40}}+(?: [\w@.'-]{{1,40}}+){{0,2}}? ?|\([\w ]{{1,24}}+\)"
    rf"|provided|used|base ?|value ?)(?:{_VERB})|{_VERB}"
)
_SCHEME = "bearer|basic|token|bot|api-?key|key|ssws|oauth|splunk|negotiate|ntlm"
_WRAPPING = (
    r"(?:\*\* ++|&(?<=: &)(?!mut )\w{1,32} |!(?<=: !)!\w{3,6} |)"  # YAML has anchors and tags.
    rf"(?:(?P<indirect>(?:[|>]-?|\\|){_LINE_BREAK}|\[(?=[\"'])|\*\*|<code>"
    r"|(?:new |)(?=[\w.:\[\]]{3,28}+\()"
    r"(?:[\w.:]{0,12}(?:secret|str|some|from)\w{0,6}|\[\]byte)\((?=[bru]?[\\\"']))|)"
    rf"(?:[bru@]?+(?P<quote>{_QUOTE})(?:(?P=quote)(?P=quote)|)|)"
)
_OPENING = (
    rf"""{_SPACE}(?:(?=[^a-z0-9]|[bru][\\"'`]|new |[a-z0-9_.:]{{3,28}}+\(){_WRAPPING}|)"""
    rf"(?:(?P<scheme>{_SCHEME})(?: |%20)|)"
)
# A bare value ends where the next parameter, a closing tag or an escaped line end begins.
_BARE = (
    r"""(?:[^ \t-\r"'`\\<&;,|]++|[&;,|](?![a-z_][\w.-]{2,40}+[=:]|amp;)|<(?!/|br)"""
    r"""|\\(?![nrt"'\\]|u00))++"""
)
_QUOTED = r"""(?:[^\n"'`\\]++|(?!(?P=quote))(?:\\.|[^\n]))++"""
_ANOTHER_NAME = r"""[a-z_.-]{1,40}+(?:=[^=\s"']|[:=]["']|:\s)"""
_PLAIN_WORDS = r"""[a-z]{1,11}+(?:[_./-](?:[a-z]{1,11}+|\d{1,8}+)){0,3}+[,;.)]?(?:[\s"']|$)"""
# Not even a password is a letter or two, or the name of the next setting.
_NO_VALUE = r"""[a-z0-9]{1,2}+\s|(?<= )[a-z_][a-z_.-]{2,40}+:\s"""
_UNLIKE_WORDS = rf"""(?=[^ \t-\r"']{{8}})(?!{_ANOTHER_NAME}|{_PLAIN_WORDS})"""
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
_ANY_VARIABLE = Lazy(r"(?i:val(?:ue)?|data|input|arg|param|field|text)\d?")
_VARIABLE = Lazy(r"(?i).*(?:pass|pw|secret|key|token|auth|cred|hash|user|name).*|.{1,3}")

# A password of several words, which only the end of its line closes

_FURTHER_WORD = r"""(?![#$&~-])[^\s=/|;:,.()\[\]{}<>\\"'`]++"""
_LINE_OF_WORDS = Lazy(
    rf"\n{_MARGIN}(?:- ?+{_SPACE}|)(?:export |)(?P<name>[A-Za-z][\w.-]{{1,64}}+)(?P<sign>=|: ++)"
    rf"""(?P<value>(?![\\"'`&|>!])\S++(?<![,;:])(?: ++{_FURTHER_WORD}){{1,11}}+)"""
    r"(?= ++#| *+(?:\r?\n|\Z))"
)
# After a variable, a shell reads these as the command that gets it.
_PROGRAM = Lazy(
    r"psql|pg_\w+|(?:create|drop)(?:db|user)|mysql\w*|mariadb|mongo\w*|redis-\w+|docker\S*|podman"
    r"|kubectl|helm|terraform|ansible\S*|python\d*|pytest|tox|uv|uvicorn|gunicorn|flask|alembic"
    r"|poetry|node|np[mx]|yarn|pnpm|bun|deno|make|just|go|cargo|java|mvn|gradle|dotnet|ruby|bundle"
    r"|rails|rake|php|(?:ba|z|s)?sh|sshpass|sudo|env|exec|git|curl|restic|borg"
)

# A record whose value comes before its name

_IS = r"""["']?+ ?+(?:=>|[=>]|:(?=[ "'])) ?+"""
_DATUM = r"""(?:"[^"\n]*+"|'[^'\n]*+'|[^\s"',;<>(){}\[\]=]++=*+)"""
_NEXT_FIELD = rf"""(?:</\w{{1,12}}>|),?+{_SPACE}(?:\r?\n{_MARGIN}|)["'<]?+"""
_OTHER_FIELDS = rf"(?:{_NEXT_FIELD}\w{{1,32}}+{_IS}{_DATUM}){{0,3}}?{_NEXT_FIELD}"
_VALUE_FIELD = Lazy(f"value{_IS}")  # Most runs need not compile the next.
_VALUE_FIRST = Lazy(
    rf"value(?P<sign>{_IS})(?P<value>{_DATUM}){_OTHER_FIELDS}"
    rf"""(?P<label>\w{{0,16}}?(?:name|key)){_IS}["']?+(?P<name>[\w./-]{{1,64}}+)"""
)
_NAME_FIRST = Lazy(rf"(?:name|key){_IS}{_DATUM}{_OTHER_FIELDS}\w{{0,16}}+\Z")

# Links of any other form, before a long random value

NEAR = 100
KEYWORD = Lazy("|".join(_KEYWORDS + _PASSWORD_KEYWORDS))
_OPEN_ESCAPE = Lazy(r"(?<=%)(?:3[AD]|2[027])")
_ESCAPES = Lazy(r"&#?\w{2,6};|%[\dA-F]{2}")
_SYNTAX_WORDS = "value val default body data text string str is to as td dd code span pre b r new"
_GAP_REVERSED = Lazy(
    rf"(?:(?:{'|'.join(_SYNTAX_WORDS[::-1].split())})\b(?![.-]\w)|\)\d+\(|\d{{1,6}}(?= *\n)|\W)++"
)
_LINK = Lazy(r"""[=:>"'`]|\.{3}""")
# The name has had a value of its own, if an empty one, or its sentence, object or string has ended.
_BREAK = Lazy(r"""\A\. |\A::|[,;}\0]|["']\s*["'].*["']|\n\s*\n\s*\n""")
_ENDS_A_VALUE = Lazy(r"""=*+(?:["'`](?!\s*+:)|<| *+(?:\r?\n|\Z))""")


class _Setting(msgspec.Struct, frozen=True, gc=False):
    """What all that stands before a value says about it."""

    holds: Holds
    harmless_openers: str = ""  # A value that begins with one of these is more syntax.
    is_parameter: bool = False
    is_quoted: bool = False
    is_apart: bool = False  # A space or more stands before the value.
    is_environment: bool = False
    is_text: bool = False  # Source code would not have a variable here.
    is_closed: bool = False  # The value is known to end with its word.
    is_among_code: bool = False


_NO_SETTING = _Setting(Holds.NOTHING)


class NamedValues:
    """Finds the secrets after names. `names` are further names that always hold one."""

    def __init__(self, names: Iterable[str]) -> None:
        self._names = {_folded(name): name for name in names}
        own_keywords = (
            credentials.words(name).rpartition(" ")[2] or name.lower()
            for name in self._names.values()
        )
        self._password_keywords = (*_PASSWORD_KEYWORDS, *own_keywords)
        self.keywords = (*_KEYWORDS, *self._password_keywords)

    def own_name(self, name: str) -> str:
        """Return the user's spelling of a name if it is one of `names`, and otherwise ""."""
        return self._names.get(_folded(name), "") if self._names else ""

    def spans(self, text: str, lower: str) -> list[Span]:
        """Return the place of each secret that is linked to its name."""
        found = self._after_names(text, lower)
        has_a_setting = " " in text and ("=" in text or ": " in text)
        if has_a_setting and any(map(lower.__contains__, self._password_keywords)):
            found += self._to_line_ends(text, found)
        if "value" in lower and _VALUE_FIELD.pattern.search(lower):
            found += self._before_names(text, lower)
        return found

    def _after_names(self, text: str, lower: str) -> list[Span]:
        search = _named_value(self._password_keywords).search
        # A log or a dump repeats itself, so each setting is read once, and each value in it.
        settings: dict[tuple[str, str], _Setting] = {}
        lengths: dict[tuple[tuple[str, str], str], int] = {}
        found: list[Span] = []
        position = last_secret = rejected_until = nested = 0
        while match := search(lower, position):
            keyword, (start, end) = match.start(), match.span("value")
            if keyword - _CONTEXT > last_secret:
                before = text[keyword - _CONTEXT : keyword]
            else:  # The secret before is read as it will be stored.
                before = (PLACEHOLDER if found else "") + text[last_secret:keyword]
            passage = before, text[keyword:start]
            setting = settings.get(passage)
            if setting is None:
                setting = settings[passage] = self._setting(text, before, match)
            if setting is _NO_SETTING:
                length = 0
            elif end - start > 15 and setting.holds > Holds.KEY and is_noise(text[start:end]):
                length = end - start
            else:
                case = passage, text[start : end + 4]
                if case not in lengths:
                    lengths[case] = len(_secret_in(text, start, end, setting))
                length = lengths[case]
            if length:
                position = last_secret = start + length
                found.append((start, position))
                continue
            # A harmless value may hold a secret with a name of its own.
            nested = nested + 1 if keyword < rejected_until else 0
            rejected_until = end
            position = match.end("name") if nested < _MOST_NESTED else end
        return found

    def _to_line_ends(self, text: str, found: list[Span]) -> list[Span]:
        """Return the passwords that have spaces and no quotes, in lines of env files and YAML."""
        spans, starts = [], None
        for line in _LINE_OF_WORDS.pattern.finditer("\n" + text):
            name, sign, value = line.group("name", "sign", "value")
            if self._field_holds(name) is not Holds.PASSWORD:
                continue
            first, *rest = words = value.split(" ")
            if credentials.has_prose(words) or _PROGRAM.pattern.fullmatch(next(filter(None, rest))):
                continue
            start = line.start("value") - 1
            starts = starts or {start for start, _ in found} | {-1}
            is_environment = name.isupper() and sign == "=" and first.isalnum()
            if (
                start in starts
                or (is_environment and not credentials.is_placeholder("_".join(words)))
                or is_secret_in_text(value, Holds.PASSWORD)
            ):
                spans.append((start, start + len(value)))
        return spans

    def _before_names(self, text: str, lower: str) -> Iterator[Span]:
        """Yield the secrets in records such as `<add value="..." key="ApiKey"/>`."""
        for record in _VALUE_FIRST.pattern.finditer(lower):
            holds = self._field_holds(text[record.start("name") : record.end()])
            if not holds or not _is_one_record(lower, record):
                continue
            is_quoted = record["value"][0] in "\"'"
            start, end = record.start("value") + is_quoted, record.end("value") - is_quoted
            setting = _Setting(holds, is_quoted=is_quoted, is_text="=" not in record["sign"])
            if start < end and (secret := _secret_in(text, start, end, setting)):
                yield start, start + len(secret)

    def _field_holds(self, name: str) -> Holds:
        is_own = self._names and self.own_name(name.rpartition(".")[2])
        return Holds.PASSWORD if is_own else credentials.field_holds(name)

    def _setting(self, text: str, before: str, match: re.Match[str]) -> _Setting:
        """Read a match up to its value. `before` is the text that leads up to its keyword."""
        lead = _without_name(before)
        name = before[len(lead) :] + text[match.start() : match.end("name")]
        is_parameter = lead.endswith(("?", "&", "&amp;")) and match["assignment"] == "="
        holds = self._holds(name, lead, match, is_parameter=is_parameter)
        if not holds or _is_no_setting(lead):
            return _NO_SETTING
        openers = ""
        if lead.endswith("<"):
            openers = "@:/"  # As in `<user>:<password>@host`.
        elif lead.endswith("${"):
            openers = "?+"  # The shell tests the variable, as in `${PASSWORD:?missing}`.
        if is_parameter:
            return _Setting(holds, openers, is_parameter=True)
        if match["quote"]:
            if holds is Holds.PASSWORD:
                openers += " ,)+"  # The quote closes a text such as "Password: ", and opens none.
            return _Setting(holds, openers, is_quoted=True)
        is_environment = name.isupper() and text[match.end("name")] == "="
        return _Setting(
            holds,
            openers,
            is_apart=text[match.start("value") - 1].isspace() or bool(match["indirect"]),
            is_environment=is_environment,
            is_text=holds is Holds.PASSWORD and _is_no_program(name, lead, match),
            is_closed=is_environment or lead.endswith("${"),
            is_among_code=name.startswith(("self.", "this.")) or lead.endswith(", "),
        )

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
def _named_value(password_keywords: tuple[str, ...]) -> re.Pattern[str]:
    """Return the pattern of a keyword, the rest of its name, a link and a value."""
    # Only a password may be words. An empty group after each of its keywords tells that it is one.
    keywords, value_check = [f"{re.escape(word)}()" for word in password_keywords], _UNLIKE_WORDS
    for group in range(1, len(keywords) + 1):
        value_check = f"(?({group})|{value_check})"
    return re.compile(
        rf"(?:{'|'.join([*keywords, *_KEYWORDS])})(?P<name>[a-z0-9_-]{{0,32}}+)"
        rf"{_END_OF_A_NAME}"
        rf"(?>(?:{_SPACE}(?:(?P<assignment>{_ASSIGNMENT})|(?P<mention>{_MENTION}))|[ \t])"
        rf"{_OPENING})"
        rf"{value_check}(?P<value>(?(quote){_QUOTED}|(?!{_NO_VALUE}){_BARE}))",
        re.ASCII,
    )


def _secret_in(text: str, start: int, end: int, setting: _Setting) -> str:
    """Return the secret with which a setting's value begins, or "" if it has none."""
    value, holds = text[start:end], setting.holds
    if value[0] in setting.harmless_openers:
        return ""
    if setting.is_parameter:
        value = value.partition("&")[0].partition("#")[0].rstrip(".,;:)]}>")
    elif not setting.is_quoted:
        if setting.is_apart and _OPENS_A_SETTING.pattern.match(value.lower()):
            return ""
        if not (setting.is_environment and holds >= Holds.CREDENTIAL):
            value = _without_punctuation(value)
        if _is_code(value, setting):
            return ""
        if holds is Holds.PASSWORD and not setting.is_closed:
            ends = _END_OF_A_SETTING.pattern.match(text, start + len(value))
            if (not ends or setting.is_among_code) and is_a_name(value):
                return ""
    return value if is_secret_in_text(value, holds) else ""


def _is_one_record(lower: str, record: re.Match[str]) -> bool:
    """Return whether a value has no name before it, and the one after it is on its own level."""
    start, label = record.start(), record.start("label")
    window = max(start - 2 * NEAR, 0)
    if _NAME_FIRST.pattern.search(lower, window, start):
        return False
    line_end = lower.rfind("\n", start, label)
    if line_end == -1 or not record["sign"].startswith(":"):
        return True
    field = lower[window:start].rpartition("\n")[2].rstrip(string.ascii_lowercase + "_")
    return len(field) == label - line_end - 1  # YAML nests by indent.


def _is_no_setting(lead: str) -> bool:
    """Return whether the name after `lead` is that of a closing tag, or a part of an ARN."""
    return lead.endswith("</") or (lead.endswith(":") and bool(_IN_AN_ARN.pattern.search(lead)))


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


def _without_punctuation(value: str) -> str:
    """Return a bare value without what closes the sentence or the brackets around it."""
    if value[-1].isalnum():
        return value
    value = value.rstrip(".,;:|").removesuffix("**").removesuffix("]]>").removesuffix("/>")
    for opening, closing in "()", "[]", "{}", "<>", "()":
        if value.endswith(closing) and opening not in value:
            value = value.rstrip(closing + ".,;")
    return value


def _is_code(value: str, setting: _Setting) -> bool:
    """Return whether a bare value is a variable, an attribute, a call or a type."""
    if not setting.is_environment and _ANY_VARIABLE.pattern.fullmatch(value):
        return not (setting.is_text and value[-1].isdigit())
    expression = _EXPRESSION.pattern.match(value[:200])
    if not (expression and is_a_name(expression["head"])):
        return setting.holds is Holds.PASSWORD and len(value) < 4
    if not _OPERATORS.isdisjoint(value):
        return not looks_random(value)
    name = value.strip("!*&@$-)]}:,")
    if not is_a_name(name):
        return False
    if setting.is_environment:
        return name.isupper() and "_" in name
    is_lower = name.islower() and (setting.is_text or name[-1].isdigit())
    is_plain = name == value and (is_lower or credentials.is_one_word(name))
    return not is_plain or bool(_VARIABLE.pattern.fullmatch(name))


def near_names(text: str, runs: Iterable[Span]) -> Iterator[Span]:
    """Yield the random `runs` that only punctuation and words of syntax part from a name."""
    for start, end in runs:
        first = start + _escape_before(text, start)
        holds = _holds_before(text[max(start - NEAR, 0) : first], text, end)
        if holds and looks_random(text[first:end]) and is_secret(text[first:end], holds):
            yield first, end


def _escape_before(text: str, start: int) -> int:
    """Return how much of a run at `start` is the end of an escape, as `3D` is of `%3D`."""
    escape = _OPEN_ESCAPE.pattern.match(text, start)
    return len(escape[0]) if escape else 0


def _holds_before(before: str, text: str, end: int) -> Holds:
    """Return what the name at the end of `before` says about a value that ends at `end`."""
    if "%" in before or "&" in before:
        before = _ESCAPES.pattern.sub(lambda escape: unquote(html.unescape(escape[0])), before)
    gap = _GAP_REVERSED.pattern.match(before[::-1].lower())
    link = before[len(before) - gap.end() :] if gap else ""
    if not _LINK.pattern.search(link):
        return Holds.NOTHING
    phrase = before[: len(before) - len(link)]
    lead = _without_name(phrase)
    holds = _phrase_holds(lead, phrase[len(lead) :])
    if not holds or _is_no_setting(lead) or _BREAK.pattern.search(link):
        return Holds.NOTHING
    if "\n" in link and not _ENDS_A_VALUE.pattern.match(text, end):
        return Holds.NOTHING  # The value is not a line of its own.
    return min(holds, Holds.TOKEN)


def _folded(name: str) -> str:
    return name.lower().replace("-", "").replace("_", "")
