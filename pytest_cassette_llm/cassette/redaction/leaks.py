"""Where a cassette holds what scrubbing would remove."""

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
    """Each is a place, in words that hold no secret."""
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
    probe = Secrets()
    probe.learn(value)
    return len(probe) > 0 and not _STAND_IN.search(value)


def _in_headers(contents: Contents, secrets: Secrets) -> Iterator[str]:
    """Other recorders keep them: a request's, then its response's."""
    for index, (url, headers) in enumerate(contents.headers):
        for name, value in headers:
            if any(map(_is_real, secrets.sent_in("", [(name, value)]))):
                side = "request" if url else "response"
                yield f"call {index // 2 + 1}, the {side} header {name}"
        if any(map(_is_real, secrets.sent_in(url, []))):
            yield f"call {index // 2 + 1}, request.url"


def _view(exchange: Exchange) -> dict[str, Any]:
    request, response = exchange.request, exchange.response
    if framing := response.framing:
        body: Any = [
            parse(f.data or "") or repr(f.raw) for f in parse_frames(framing, response.chunks)
        ]
    else:
        body = parse(response.content) or response.content.decode(errors="replace")
    error = response.failure and response.failure.message
    return {
        "request": {"url": request.url, "body": request.body},
        "response": {"headers": response.headers, "body": body, "error": error},
    }


def _lost_a_secret(old: Any, new: Any) -> bool:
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
    """A key can also lie where no call has it: in a comment, or in a header of another name."""
    for number, line in enumerate(path.read_text("utf-8", "replace").split("\n"), 1):
        if any(not _STAND_IN.search(line[start:end]) for start, end in secrets.spans(line)):
            yield f"line {number}"
