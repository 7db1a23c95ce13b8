"""This module makes calls fit to store or show: with no secrets and no large media.

This module words what a user must hear about redaction while a cassette is recorded.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

from pytest_cassette_llm.cassette.bodies import with_sized_labels, without_media
from pytest_cassette_llm.cassette.model import Contents, Exchange, Failure, Request, Response
from pytest_cassette_llm.cassette.redaction.credentials import PLACEHOLDER, SHORTEST
from pytest_cassette_llm.cassette.redaction.response_headers import kept_headers
from pytest_cassette_llm.cassette.redaction.secrets import Secrets, occurs_in
from pytest_cassette_llm.cassette.rewriting import Edit, FieldNames, apply, edit_chunks, edit_value
from pytest_cassette_llm.cassette.urls import stable_url
from pytest_cassette_llm.wire.parts import Body, Part, PartCache


def scrubber_for(names: Iterable[str], *files: Contents) -> "Scrubber":
    """Return a scrubber that knows the secrets in the environment and in the headers of `files`.

    `names` are the further headers, fields and environment variables that hold secrets.
    """
    secrets = Secrets(names)
    secrets.learn_environment()
    for contents in files:
        for url, headers in contents.headers:
            secrets.learn_sent(url, headers if url else Secrets.granted_by(headers))
    return Scrubber(secrets)


class Scrubber:
    """This removes the secrets that `secrets` knows, and those that it learns on the way."""

    def __init__(self, secrets: Secrets) -> None:
        self.secrets = secrets
        self._labelled = PartCache(with_sized_labels)
        self._cleaner = _PartCleaner(secrets)
        self._cleaned = PartCache(self._cleaner.clean)

    def exchanges(self, exchanges: Sequence[Exchange]) -> list[Exchange]:
        """Return scrubbed copies of `exchanges`.

        A later call may show that something in an earlier one was secret, so they are scrubbed
        again until no new secret is learned.
        """
        while True:
            known = len(self.secrets)
            clean = [
                replace(each, request=self.request(each.request), response=self._response(each))
                for each in exchanges
            ]
            if known == len(self.secrets):
                return clean

    def request(self, request: Request) -> Request:
        """Return a scrubbed copy of `request`."""
        body = self.body(self._labelled.rewrite(request.parts))
        url = stable_url(self.secrets.url(request.url))
        headers = request.counted_headers
        if headers:
            headers = {name: self.secrets.text(value) for name, value in headers.items()}
        return replace(request, url=url, parts=body, counted_headers=headers)

    def body(self, body: Body) -> Body:
        """Return a request's body without its secrets and its large media."""
        clean = self._cleaned.rewrite(body)
        while self._cleaner.has_missed_a_secret():
            self._cleaner = _PartCleaner(self.secrets)
            self._cleaned = PartCache(self._cleaner.clean)
            clean = self._cleaned.rewrite(body)
        fields = {self.secrets.text(name): field for name, field in clean.fields.items()}
        return Body(fields, clean.whole)

    def _response(self, exchange: Exchange) -> Response:
        response = exchange.response
        headers = kept_headers(response.headers.items())
        headers = {name: self._header(name, value) for name, value in headers.items()}
        chunks = edit_chunks(response.framing, response.chunks, self.secrets.find)
        failure = response.failure
        if failure:
            failure = Failure(failure.type, self.secrets.text(failure.message))
        return replace(response, headers=headers, chunks=chunks, failure=failure)

    def _header(self, name: str, value: str) -> str:
        if name.endswith(("location", "url")):
            try:
                # The app will ask for this URL, so it is scrubbed as that request's will be.
                return self.secrets.url(value)
            except ValueError:
                pass
        return self.secrets.text(value)


class _PartCleaner:
    """This scrubs parts, and can tell whether one holds a secret that was learned afterwards."""

    def __init__(self, secrets: Secrets) -> None:
        self._secrets = secrets
        self._known = len(secrets)
        self._kept: list[str] = []

    def clean(self, name: str, part: Part) -> Part:
        """Return one part of the field `name` without its secrets and its large media."""
        path = (name,) if name else ()
        clean = edit_value(without_media(part.value, name), self._find, path)
        return part if clean == part.value else Part.adopt(clean)

    def has_missed_a_secret(self) -> bool:
        """Return whether a secret that is new since the last time is in a part that was cleaned."""
        new = self._secrets.learned_since(self._known)
        if not new:
            return False
        self._known += len(new)
        kept = "\0".join(self._kept)
        return any(occurs_in(kept, value) for value in new)

    def _find(self, text: str, path: FieldNames) -> list[Edit]:
        edits = self._secrets.find(text, path)
        self._kept.append(apply(text, edits))
        return edits


def notices(pairs: Iterable[tuple[Exchange, Exchange]], secrets: Secrets) -> Iterator[str]:
    """Yield the warnings for one test's calls, each given as it was made and as it is stored."""
    changed = [str(number) for number, pair in enumerate(pairs, 1) if _says_otherwise(*pair)]
    if changed:
        yield (
            f"a secret was removed from the model's answer in call {', '.join(changed)}. A replay "
            f"gives {PLACEHOLDER!r} in its place, so the test must not depend on that text."
        )
    for name in sorted(secrets.too_short):
        yield (
            f"the value of {name}, which llm_secrets names, is too short or too plain to search "
            "for, so it is stored wherever it appears without that name. "
            f"Use a value of {SHORTEST} or more characters that is not a word."
        )


def _says_otherwise(made: Exchange, stored: Exchange) -> bool:
    if made.response.chunks == stored.response.chunks:
        return False
    old, new = made.reply, stored.reply
    return old.text != new.text or old.tool_calls != new.tool_calls
