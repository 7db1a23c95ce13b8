"""Find where a stored cassette holds a secret, by seeing what scrubbing it would remove."""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from pytest_cassette_llm.cassette.matching.difference import differences
from pytest_cassette_llm.cassette.model import Contents, Exchange
from pytest_cassette_llm.cassette.redaction.credentials import PLACEHOLDER
from pytest_cassette_llm.cassette.redaction.scrubber import scrubber_for
from pytest_cassette_llm.cassette.redaction.secrets import Secrets
from pytest_cassette_llm.wire.frames import parse_frames
from pytest_cassette_llm.wire.json_values import parse

_STAND_IN = re.compile(
    r"(?i)(?<![a-z])(redacted|scrubbed|filtered|masked|dummy|fake|placeholder|mock)(?![a-z])"
    r"|^(sk-)?test[-_]|[-_]x{3,}$|^[x*]+$|^<.*>$"
)
"""What the users of other recorders put in place of a credential."""


def leaks(path: Path, contents: Contents, names: Sequence[str]) -> list[str]:
    """Return each place in a cassette that holds a secret, in words that hold none.

    `names` are the further headers, fields and environment variables that hold secrets.
    """
    scrubber = scrubber_for(names, contents)
    found = [*_in_headers(contents, scrubber.secrets)]
    pairs = zip(contents.exchanges, scrubber.exchanges(contents.exchanges), strict=True)
    seen: set[str] = set()  # a later turn repeats the messages of an earlier one
    for number, (stored, clean) in enumerate(pairs, 1):
        for place, old, new in differences(_view(stored), _view(clean)):
            if _lost_a_secret(old, new) and old not in seen:
                seen.add(old)
                found.append(f"call {number}, {place}")
    places = found or _in_lines(path, scrubber_for(names).secrets)
    return list(dict.fromkeys(map(scrubber.secrets.text, places)))


def _is_real(value: str) -> bool:
    """Return whether a value could be a credential, and is not a stand-in for one."""
    probe = Secrets()
    probe.learn(value)
    return len(probe) > 0 and not _STAND_IN.search(value)


def _in_headers(contents: Contents, secrets: Secrets) -> Iterator[str]:
    """Yield the places of credentials in the headers and URLs that another recorder kept."""
    for index, (url, headers) in enumerate(contents.headers):
        for name, value in headers:
            if any(map(_is_real, secrets.sent_in("", [(name, value)]))):
                side = "request" if url else "response"
                yield f"call {index // 2 + 1}, the {side} header {name}"
        if any(map(_is_real, secrets.sent_in(url, []))):
            yield f"call {index // 2 + 1}, request.url"


def _view(exchange: Exchange) -> dict[str, Any]:
    """Return an exchange as JSON data, so that a difference in it has a path."""
    request, response = exchange.request, exchange.response
    framing = response.framing
    if framing:
        body: Any = [
            parse(f.data or "") or repr(f.raw) for f in parse_frames(framing, response.chunks)
        ]
    else:
        body = parse(response.content) or response.content.decode(errors="replace")
    error = response.failure and response.failure.message
    return {
        "request": {"url": request.url, "body": request.parts.value},
        "response": {"headers": response.headers, "body": body, "error": error},
    }


def _lost_a_secret(old: Any, new: Any) -> bool:
    """Return whether scrubbing `old` into `new` removed more than a stand-in."""
    if not (isinstance(old, str) and isinstance(new, str)):
        return False
    if new.count(PLACEHOLDER) <= old.count(PLACEHOLDER):
        return False
    removed = re.fullmatch("(.*?)".join(map(re.escape, new.split(PLACEHOLDER))), old, re.DOTALL)
    # A key that a stream spells out loses only a few characters in its first frame.
    return not removed or any(
        v != PLACEHOLDER and not _STAND_IN.search(v) for v in removed.groups()
    )


def _in_lines(path: Path, secrets: Secrets) -> Iterator[str]:
    """Yield the lines with a key that no call holds, as in a comment or an unknown header."""
    for number, line in enumerate(path.read_text("utf-8", "replace").split("\n"), 1):
        if any(not _STAND_IN.search(line[start:end]) for start, end, _ in secrets.find(line)):
            yield f"line {number}"
