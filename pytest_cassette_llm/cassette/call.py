"""These are the classes that users hold: a `Call`, and a `Cassette` of calls.

Whatever they return that can be changed is a copy, so a test cannot alter its recording.
"""

import copy
import dataclasses
import os
from collections.abc import Callable, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

from pytest_cassette_llm._errors import CassetteError
from pytest_cassette_llm.cassette.billing import total_usage
from pytest_cassette_llm.cassette.bodies import read_body
from pytest_cassette_llm.cassette.conversations import calls_in
from pytest_cassette_llm.cassette.estimates import Estimates, drift
from pytest_cassette_llm.cassette.matching.fingerprint import Matcher
from pytest_cassette_llm.cassette.matching.rules import Rules
from pytest_cassette_llm.cassette.model import Exchange, Request, Response
from pytest_cassette_llm.cassette.open_log import note_opened
from pytest_cassette_llm.cassette.redaction.scrubber import Scrubber
from pytest_cassette_llm.cassette.redaction.secrets import Secrets
from pytest_cassette_llm.cassette.storage import read_file
from pytest_cassette_llm.tokens._estimators import load_estimator
from pytest_cassette_llm.wire.events import Event, ToolCall, Usage
from pytest_cassette_llm.wire.frames import Frame, parse_frames
from pytest_cassette_llm.wire.json_values import encode


class Call:
    """One request to a provider, and its answer."""

    def __init__(self, exchange: Exchange, estimates: Estimates) -> None:
        self._exchange = exchange
        self._estimates = estimates

    def __repr__(self) -> str:
        mark = ", scripted" if self._exchange.scripted else ""
        return f"<Call {self.request.method} {self.request.url} {self.response.status}{mark}>"

    @cached_property
    def request(self) -> Request:
        """Return the request."""
        # Tests that share a file share its exchanges, so each call has a request of its own.
        request = self._exchange.request
        return dataclasses.replace(request, counted_headers=copy.copy(request.counted_headers))

    @cached_property
    def response(self) -> Response:
        """Return the response, as far as the client read it."""
        # The headers are copied, so that a user who changes them does not change what is saved.
        response = self._exchange.response
        return dataclasses.replace(response, headers=dict(response.headers))

    @property
    def protocol(self) -> str | None:
        """Return the name of the protocol, or `None` if it is none that we read."""
        protocol = self._exchange.protocol
        return protocol.name if protocol else None

    @property
    def model(self) -> str | None:
        """Return the model that was asked for, or else the one that answered."""
        return self._exchange.model

    @cached_property
    def frames(self) -> list[Frame]:
        """Return the frames of a stream. A plain reply has none."""
        framing = self.response.framing
        return list(parse_frames(framing, self.response.chunks)) if framing else []

    @property
    def events(self) -> list[Event]:
        """Return what the reply means, as events that are the same for every protocol."""
        return list(self._exchange.reply.events)

    @property
    def text(self) -> str:
        """Return the text of the answer."""
        return self._exchange.reply.text

    @property
    def tool_calls(self) -> list[ToolCall]:
        """Return the tool calls that the model asked for."""
        return copy.deepcopy(self._exchange.reply.tool_calls)

    @property
    def finish_reason(self) -> str | None:
        """Return why the model stopped, in the provider's own words."""
        return self._exchange.reply.finish_reason

    @property
    def usage(self) -> Usage | None:
        """Return the token counts that the provider reported, if it did."""
        return self._exchange.usage

    @property
    def estimate(self) -> int | None:
        """Return the input tokens as estimated from the request and the earlier calls."""
        estimate = self._estimates.of(self._exchange)
        return estimate.tokens if estimate else None

    @property
    def drift(self) -> float | None:
        """Return `(estimate - reported) / reported` for the input tokens."""
        return drift(self.estimate, self._exchange.prompt_tokens)


class BodyIndex:
    """Finds the recording of a request body, wherever it was sent."""

    def __init__(self, exchanges: Sequence[Exchange], key: Callable[[Any], str]) -> None:
        self._key = key
        self._found: dict[str, Exchange] = {}
        # The first that has usage wins, so a 429 doesn't hide its retry.
        for exchange in sorted(exchanges, key=lambda each: each.usage is None):
            self._found.setdefault(key(exchange.request.parts), exchange)

    def find(self, body: Any) -> Exchange | None:
        """Return the exchange that sent `body`, which is JSON data, text or bytes."""
        try:
            content = body.encode() if isinstance(body, str) else body
            content = content if isinstance(content, bytes) else encode(content)
        except TypeError as error:
            raise CassetteError(f"Give the request body as JSON data or text: {error}") from None
        return self._found.get(self._key(read_body(content, "")[1]))


class Cassette:
    """A recording, for reading. Get one from `Cassette.load`."""

    def __init__(self, path: Path) -> None:
        self.path = path
        note_opened(path)
        contents = read_file(path)
        self._exchanges = exchanges = calls_in(contents.exchanges)
        self._estimates = Estimates(
            lambda: load_estimator("usage-history")(),
            lambda: [(exchange, [exchange]) for exchange in exchanges],
        )
        self._calls = {exchange: Call(exchange, self._estimates) for exchange in exchanges}

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> "Cassette":
        """Read a file in our format or vcrpy's."""
        return cls(Path(path))

    @property
    def calls(self) -> list[Call]:
        """Return the calls in the order in which they were recorded."""
        return list(self._calls.values())

    @property
    def usage(self) -> Usage | None:
        """Return the sum of the reported token counts, or `None` if no call has any."""
        return total_usage(self._exchanges)

    def find(self, body: Any) -> Call | None:
        """Return the call that sent this body, given as JSON data or text."""
        exchange = self._index.find(body)
        return self._calls[exchange] if exchange else None

    def reported_usage(self, body: Any) -> Usage | None:
        """Return the token counts of the call that sent this body, if there is one."""
        call = self.find(body)
        return call.usage if call else None

    @cached_property
    def _index(self) -> BodyIndex:
        return BodyIndex(self._exchanges, Matcher(Rules(), Scrubber(Secrets())).body_key)
