"""Find where a stored cassette holds a secret, by seeing what scrubbing it would remove."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from pytest_cassette_llm.cassette.matching.difference import differences
from pytest_cassette_llm.cassette.model import Contents, Exchange
from pytest_cassette_llm.cassette.redaction import credentials
from pytest_cassette_llm.cassette.redaction.credentials import PLACEHOLDER
from pytest_cassette_llm.cassette.redaction.scanning import token_shapes
from pytest_cassette_llm.cassette.redaction.scrubber import scrubber_for
from pytest_cassette_llm.cassette.redaction.secrets import Secrets
from pytest_cassette_llm.wire.frames import parse_frames
from pytest_cassette_llm.wire.json_values import parse


def leaks(path: Path, contents: Contents, names: Sequence[str]) -> list[str]:
    """Return each place in a cassette that holds a secret, in words that hold none.

    `names` are the further headers, fields and environment variables that hold secrets.
    """
    scrubber = scrubber_for(names, contents, alone=True)
    found = [*_in_headers(contents, scrubber.secrets)]
    pairs = zip(contents.exchanges, scrubber.exchanges(contents.exchanges), strict=True)
    seen: set[str] = set()  # A later turn repeats the messages of an earlier one.
    for number, (stored, clean) in enumerate(pairs, 1):
        for place, old, new in differences(_view(stored), _view(clean)):
            if _lost_a_secret(old, new) and repr(old) not in seen:
                seen.add(repr(old))
                found.append(f"call {number}, {place}")
    places = found or _in_lines(path, scrubber_for(names, alone=True).secrets)
    return list(dict.fromkeys(map(scrubber.secrets.text, places)))


def _in_headers(contents: Contents, secrets: Secrets) -> Iterator[str]:
    """Yield the places of credentials in the headers and URLs that another recorder kept."""

    def has_a_credential(url: str, headers: list[tuple[str, str]]) -> bool:
        return any(
            credentials.is_searchable(value) and not credentials.is_placeholder(value)
            for _, value in secrets.credentials_in(url, headers)
        )

    for index, (url, headers) in enumerate(contents.headers):
        for name, value in headers:
            if has_a_credential("", [(name, value)]):
                side = "request" if url else "response"
                yield f"call {index // 2 + 1}, the {side} header {name}"
        if has_a_credential(url, []):
            yield f"call {index // 2 + 1}, request.url"


def _view(exchange: Exchange) -> dict[str, Any]:
    """Return an exchange as JSON data, so that a difference in it has a path."""
    request, response = exchange.request, exchange.response
    if response.framing:
        frames = parse_frames(response.framing, response.chunks)
        body: Any = [parse(frame.data or "") or repr(frame.raw) for frame in frames]
    else:
        body = parse(response.content) or response.content.decode(errors="replace")
    error = response.failure and response.failure.message
    sent = {"url": request.url, "headers": request.counted_headers, "body": request.parts.value}
    return {
        "request": sent,
        "response": {"headers": response.headers, "body": body, "error": error},
    }


def _lost_a_secret(old: Any, new: Any) -> bool:
    """Return whether a difference is a secret, and not a header or media that scrubbing drops."""
    if not (isinstance(old, str) and isinstance(new, str)):
        return False
    return new.count(PLACEHOLDER) > old.count(PLACEHOLDER)


def _in_lines(path: Path, secrets: Secrets) -> Iterator[str]:
    """Yield the lines with a secret that no call holds, as in a comment or an unknown field."""
    for number, line in enumerate(path.read_text("utf-8", "replace").split("\n"), 1):
        # Any other line is a piece of a call, which can't be judged apart from the rest of it.
        is_a_comment = line.startswith("#")
        if secrets.text(line) != line if is_a_comment else token_shapes(line):
            yield f"line {number}"
