"""Make calls fit to store or show: with no secrets and no large media."""

import contextlib
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

from pytest_cassette_llm.cassette.bodies import with_sized_labels, without_media
from pytest_cassette_llm.cassette.model import Contents, Exchange, Request, Response
from pytest_cassette_llm.cassette.redaction import secrets as secrets_module
from pytest_cassette_llm.cassette.redaction.credentials import PLACEHOLDER, SHORTEST, Span
from pytest_cassette_llm.cassette.redaction.response_headers import kept_headers
from pytest_cassette_llm.cassette.redaction.secrets import Progress, Secrets
from pytest_cassette_llm.cassette.rewriting import (
    BulkFind,
    Edit,
    FieldNames,
    Rewriter,
    without_overlap,
)
from pytest_cassette_llm.cassette.urls import stable_url
from pytest_cassette_llm.wire.parts import Body, Part, PartCache

_MOST_PASSES = 8


def scrubber_for(names: Iterable[str], *files: Contents, alone: bool = False) -> "Scrubber":
    """Return a scrubber that knows the secrets of the run, of the environment and of `files`.

    `names` are the further headers, fields and environment variables that hold secrets. `alone`
    leaves the run out, so that a file is judged the same whichever were read before it.
    """
    secrets = Secrets(names, None if alone else secrets_module.known_to_the_run)
    secrets.watch_the_environment()
    for contents in files:
        for url, headers in contents.headers:
            secrets.learn_sent(url, headers if url else Secrets.granted_by(headers))
    return Scrubber(secrets)


class Scrubber:
    """Removes the secrets that `secrets` knows, and those that it learns on the way."""

    def __init__(self, secrets: Secrets) -> None:
        self.secrets = secrets
        self._sized_labels = PartCache(with_sized_labels)
        self._labels = PartCache(_with_labels)
        self._requests: _Pass | None = None

    def exchanges(self, exchanges: Sequence[Exchange]) -> list[Exchange]:
        """Return scrubbed copies of `exchanges`.

        A later call may show that something in an earlier one was secret. Then all are scrubbed
        again.
        """
        self.secrets.catch_up()
        while True:
            walk = _Pass(self.secrets)
            clean = [walk.rewriter.exchange(self._to_store(exchange)) for exchange in exchanges]
            if not walk.has_missed_a_secret():
                return clean

    def request(self, request: Request) -> Request:
        """Return a scrubbed copy of `request`."""
        return self.exchanges([Exchange(request, Response(None))])[0].request

    def body(self, body: Body) -> Body:
        """Return a request's body as it is compared: with no secrets, keys or large media."""
        self.secrets.catch_up()
        body = self._labels.rewrite(body)
        while True:
            walk = self._requests = self._requests or _Pass(self.secrets, any_key=True)
            clean = body
            # Without one secret, what is beside it may read as another. A stored request has been
            # scrubbed once more than the one that is sent, so both go on until nothing changes.
            for _ in range(_MOST_PASSES):
                before, clean = clean, walk.rewriter.body(clean)
                if clean.same_as(before):
                    break
            if not walk.has_missed_a_secret():
                return clean
            self._requests = None

    def _to_store(self, exchange: Exchange) -> Exchange:
        """Return a call without what is never stored, whether or not it is a secret."""
        request, response = exchange.request, exchange.response
        url = stable_url(self.secrets.url(request.url))
        request = replace(request, url=url, parts=self._sized_labels.rewrite(request.parts))
        headers = kept_headers(response.headers.items())
        for name in headers:
            if name.endswith(("location", "url")):
                # The app will ask for this URL, so it is scrubbed as that request's will be.
                with contextlib.suppress(ValueError):
                    headers[name] = self.secrets.url(headers[name])
        return replace(exchange, request=request, response=replace(response, headers=headers))


class _Pass(BulkFind):
    """One walk over calls, which can tell whether it left a secret that was learned afterwards."""

    shortest = SHORTEST

    def __init__(self, secrets: Secrets, *, any_key: bool = False) -> None:
        self._secrets = secrets
        self._any_key = any_key
        self._progress = secrets.progress()
        self._kept: list[str] = []
        self._edited: list[tuple[str, list[Edit], Progress]] = []
        self.rewriter = Rewriter(self, secrets.find_cut_short)

    def has_missed_a_secret(self) -> bool:
        new = self._secrets.learned_since(self._progress)
        if not new:
            return False
        shared, self._progress = self._progress[0], self._secrets.progress()
        # A text has been searched for what it taught itself. The run may learn in any thread.
        latest = self._progress if shared == self._progress[0] else None
        edited = [(text, edits) for text, edits, known in self._edited if known != latest]
        kept = "\0".join(self._kept)
        return any(known.spans(kept) for known in new) or any(
            _reach_beyond(known.spans(text), edits) for known in new for text, edits in edited
        )

    def names_among(self, strings: Sequence[str]) -> set[str]:
        return self._secrets.names_among(strings)

    def __call__(self, text: str, path: FieldNames) -> list[Edit]:
        edits = self._secrets.find(text, path)
        if self._any_key and not edits and self._secrets.stands_for_a_key(text, path):
            return [Edit(0, len(text), PLACEHOLDER)]
        if edits:
            self._edited.append((text, edits, self._secrets.progress()))
        elif len(text) >= SHORTEST:
            self._kept.append(text)
        return edits


def _reach_beyond(spans: list[Span], edits: list[Edit]) -> bool:
    """Return whether the edits leave any of the spans, which may hold a shorter secret."""
    return without_overlap([*edits, *(Edit(*span, PLACEHOLDER) for span in spans)]) != edits


def _with_labels(name: str, part: Part) -> Part:
    value = without_media(part.value, name)
    return part if value == part.value else Part.adopt(value)


def notices(pairs: Iterable[tuple[Exchange, Exchange]], secrets: Secrets) -> Iterator[str]:
    """Yield the warnings for one test's calls, each given as it was made and as it is stored."""
    changed = [
        str(number)
        for number, (made, stored) in enumerate(pairs, 1)
        if made.response.chunks != stored.response.chunks
    ]
    if changed:
        yield (
            f"a secret was removed from the answer in call {', '.join(changed)}. A replay gives "
            f"{PLACEHOLDER!r} in its place, so the test must not depend on that text."
        )
    for name in sorted(secrets.too_short):
        yield (
            f"the value of {name}, which llm_secrets names, is too short or too plain to search "
            "for, so it is stored wherever it appears without that name. "
            f"Use a value of {SHORTEST} or more characters that is not a word."
        )
