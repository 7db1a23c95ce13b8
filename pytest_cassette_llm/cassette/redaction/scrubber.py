"""Make exchanges fit to store or show: with no secrets and no large media."""

import dataclasses
import functools
import re
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from pytest_cassette_llm._errors import CassetteError
from pytest_cassette_llm.cassette.media import without_media
from pytest_cassette_llm.cassette.model import Contents, Exchange, Failure, Request, Response
from pytest_cassette_llm.cassette.redaction.response_headers import kept_headers
from pytest_cassette_llm.cassette.redaction.secrets import Secrets, redact
from pytest_cassette_llm.cassette.urls import stable_url
from pytest_cassette_llm.wire import eventstream
from pytest_cassette_llm.wire.frames import Framing, parse_frames, with_data
from pytest_cassette_llm.wire.json_values import (
    NOT_JSON,
    Object,
    decode_checked,
    decode_verbatim,
    encode,
)
from pytest_cassette_llm.wire.parts import Body, Part, PartCache

_DELTA_FIELDS = re.compile(
    "content|text|delta|response|arguments|input|partial_json|thinking|reasoning(_content)?"
)


def scrubber_for(names: Iterable[str], *files: Contents) -> "Scrubber":
    """Return a scrubber that knows the secrets in the environment and in the headers of `files`.

    `names` are the further headers, fields and environment variables that hold secrets.
    """
    secrets = Secrets(names)
    secrets.learn_environment()
    for contents in files:
        for url, headers in contents.headers:
            secrets.learn_sent(url, headers)
    return Scrubber(secrets)


class Scrubber:
    """Removes the secrets that `secrets` knows, and those that it learns on the way."""

    def __init__(self, secrets: Secrets) -> None:
        self.secrets = secrets
        self._known = len(secrets)
        self._clean = functools.partial(_clean_part, secrets)
        self._cleaned = PartCache(self._clean)

    def exchanges(self, exchanges: Sequence[Exchange]) -> list[Exchange]:
        """Return scrubbed copies of `exchanges`.

        A later call may show that something in an earlier one was secret, so they are scrubbed
        again until no new secret is learned.
        """
        while True:
            known = len(self.secrets)
            clean = [
                dataclasses.replace(
                    each, request=self.request(each.request), response=self._response(each.response)
                )
                for each in exchanges
            ]
            if known == len(self.secrets):
                return clean

    def request(self, request: Request) -> Request:
        """Return a scrubbed copy of `request`."""
        url = stable_url(self.secrets.url(request.url))
        headers = request.counted_headers
        if headers:
            headers = {name: self.secrets.text(value) for name, value in headers.items()}
        return Request(request.method, url, request.kind, self.body(request.parts), headers)

    def body(self, body: Body) -> Body:
        """Return a request's body without its secrets and its large media."""
        while True:
            if self._known != len(self.secrets):
                # A part that was cleaned earlier may hold the secret that has just been learned.
                self._known = len(self.secrets)
                self._cleaned = PartCache(self._clean)
            clean = self._cleaned.rewrite(body)
            if self._known == len(self.secrets):
                fields = {self.secrets.text(name): field for name, field in clean.fields.items()}
                return Body(fields, clean.whole)

    def _response(self, response: Response) -> Response:
        secrets, failure, framing = self.secrets, response.failure, response.framing
        headers = {
            name: self._link(value) if name.endswith(("location", "url")) else secrets.text(value)
            for name, value in kept_headers(response.headers.items()).items()
        }
        chunks = (
            self._frames(framing, response.chunks) if framing else map(self._whole, response.chunks)
        )
        failure = failure and Failure(failure.type, secrets.text(failure.message))
        return Response(response.status, headers, tuple(chunks), response.cut, failure)

    def _link(self, url: str) -> str:
        try:
            return self.secrets.url(url)
        except ValueError:
            return self.secrets.text(url)

    def _whole(self, content: bytes) -> bytes:
        value = _document(content)
        clean = self.secrets.value(value)
        if clean != value:
            content = encode(clean)
        return self._bytes(content)

    def _bytes(self, content: bytes) -> bytes:
        text = self.secrets.text(content.decode(errors="surrogateescape"))
        return text.encode(errors="surrogateescape")

    def _frames(self, framing: Framing, raws: Sequence[bytes]) -> Iterator[bytes]:
        frames = list(parse_frames(framing, raws))
        values = [_document((frame.data or "").encode()) for frame in frames]
        cleaned = self.secrets.value(values)
        self._across_frames(cleaned)
        for frame, value, clean in zip(frames, values, cleaned, strict=True):
            raw = frame.raw if clean == value else with_data(framing, frame, encode(clean).decode())
            if framing == "aws" and (message := eventstream.decode(raw)):
                headers = {name: self.secrets.text(text) for name, text in message[0].items()}
                yield eventstream.encode(headers, self._bytes(message[1]))
            else:
                yield self._whole(raw) if frame.data is None else self._bytes(raw)

    def _across_frames(self, documents: list[Any]) -> None:
        """Remove, in place, a key that a model repeats and so spells out over many frames."""
        runs: dict[str, list[tuple[Object, str]]] = {}
        for path, parent, key in _deltas(documents, ""):
            runs.setdefault(path, []).append((parent, key))
        for run in runs.values():
            spans, end = self.secrets.spans("".join(parent[key] for parent, key in run)), 0
            for parent, key in run if spans else ():
                start, end = end, end + len(parent[key])
                begun = max((b - start for a, b in spans if a < start < b), default=0)
                own = [(a - start - begun, b - start - begun) for a, b in spans if start <= a < end]
                parent[key] = redact(parent[key][begun:], own)


def _clean_part(secrets: Secrets, name: str, part: Part) -> Part:
    # The value goes in under its field's name, since that name may be what marks it as a secret.
    [clean] = secrets.value({name: without_media(part.value, name)}).values()
    return part if clean == part.value else Part.adopt(clean)


def _document(content: bytes) -> Any:
    try:
        return decode_checked(content, decode_verbatim)
    except (*NOT_JSON, CassetteError):
        return None


def _deltas(value: Any, path: str) -> Iterator[tuple[str, Object, str]]:
    if isinstance(value, list):
        for item in value:
            yield from _deltas(item, path)
    elif isinstance(value, dict):
        for key, item in value.items():
            if not isinstance(item, str):
                yield from _deltas(item, f"{path}.{key}")
            elif _DELTA_FIELDS.fullmatch(key):
                yield f"{path}.{key}", value, key
