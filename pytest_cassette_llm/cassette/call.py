"""Calls and cassettes as users, the checks and the reports see them.

Every figure is a function of a call's exchange and of the exchanges before it. A test run,
`Cassette.load` and `llm-cassette usage` all read their figures from `Call`, so they agree. Its
members with an underscore are for the checks and the reports, and are not public.

Whatever is returned and can be changed is a copy, so a test cannot alter its recording.
"""

import copy
import dataclasses
import datetime
import os
from collections.abc import Callable, Iterable, Sequence
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from pytest_cassette_llm._errors import CassetteError
from pytest_cassette_llm.cassette.billing import no_usage, total_usage
from pytest_cassette_llm.cassette.bodies import read_body
from pytest_cassette_llm.cassette.conversations import calls_in
from pytest_cassette_llm.cassette.estimates import Estimates, default_estimator
from pytest_cassette_llm.cassette.matching.fingerprint import Matcher
from pytest_cassette_llm.cassette.matching.rules import Rules
from pytest_cassette_llm.cassette.matching.staleness import describe_other_prompt, why_stale
from pytest_cassette_llm.cassette.model import Exchange, Request, Response
from pytest_cassette_llm.cassette.open_log import note_opened
from pytest_cassette_llm.cassette.redaction.scrubber import Scrubber
from pytest_cassette_llm.cassette.redaction.secrets import Secrets
from pytest_cassette_llm.cassette.storage import read_file
from pytest_cassette_llm.cassette.variables.finder import STAND_IN
from pytest_cassette_llm.wire.events import Event, ToolCall, Usage
from pytest_cassette_llm.wire.frames import Frame, parse_frames
from pytest_cassette_llm.wire.json_values import encode

if TYPE_CHECKING:
    from pytest_cassette_llm.tokens._estimators import Estimate, Estimator


class Call:
    """One request to a provider, with its answer.

    Calls come from `llm_cassette.calls` in a test, and from `Cassette.load(path).calls`. They read
    alike in every protocol, whether the answer was streamed or not:

        def test_weather(llm_cassette):
            agent.run("Is it raining in Oslo?")

            first, second = llm_cassette.calls
            assert first.tool_calls[0].arguments == {"city": "Oslo"}
            assert "rain" in second.text
            assert second.usage.input_tokens < 500

    A call in an unknown protocol has text and usage only if its reply has a familiar shape.
    """

    def __init__(
        self,
        exchange: Exchange,
        estimates: Estimates,
        number: int = 1,
        *,
        live: bool = False,
        from_file: bool = False,
    ) -> None:
        self._exchange = exchange
        self._estimates = estimates
        self._number = number  # from 1, among the calls of a test or a file
        self._live = live  # sent to the provider in this run
        self._from_file = from_file  # its request is the stored one, and not what a test sent

    def __repr__(self) -> str:
        mark = ", scripted" if self._exchange.scripted else ""
        return f"<Call {self.request.method} {self.request.url} {self.response.status}{mark}>"

    @cached_property
    def request(self) -> Request:
        """What was sent, with `method`, `url` and `json`. In a test, as this run sent it.

        Example:
            assert call.request.json["messages"][0]["role"] == "system"
        """
        # Tests that share a file share its exchanges, so each call has a request of its own.
        request = self._exchange.request
        return dataclasses.replace(request, counted_headers=copy.copy(request.counted_headers))

    @cached_property
    def response(self) -> Response:
        """What came back, as far as the client read it, with `status`, `headers` and `content`.

        Example:
            assert [call.response.status for call in llm_cassette.calls] == [429, 200]
        """
        response = self._exchange.response
        return dataclasses.replace(response, headers=dict(response.headers))

    @property
    def protocol(self) -> str | None:
        """The API's name, such as "openai-chat" or "anthropic", or `None` if it is unknown."""
        protocol = self._exchange.protocol
        return protocol.name if protocol else None

    @property
    def model(self) -> str | None:
        """The model that was asked for or, if the request names none, the one that answered."""
        return self._exchange.model

    @cached_property
    def frames(self) -> list[Frame]:
        """The pieces of a stream, each with `raw`, `data`, `event` and `id`. Empty for no stream.

        Example:
            assert call.frames[-1].data == "[DONE]"
        """
        framing = self.response.framing
        return list(parse_frames(framing, self.response.chunks)) if framing else []

    @property
    def events(self) -> list[Event]:
        """The answer as events that have the same form in every protocol.

        Example:
            reasoning = "".join(event.text for event in call.events if event.type == "reasoning")
        """
        return list(self._exchange.reply.events)

    @property
    def text(self) -> str:
        """What the model said, without its reasoning. Empty if it only called tools."""
        return self._exchange.reply.text

    @property
    def tool_calls(self) -> list[ToolCall]:
        """The tools that the model asked for, each with `id`, `name` and parsed `arguments`.

        Example:
            assert [tool.name for tool in call.tool_calls] == ["get_weather"]
        """
        return copy.deepcopy(self._exchange.reply.tool_calls)

    @property
    def finish_reason(self) -> str | None:
        """Why the model stopped, in the provider's own word, such as "stop" or "end_turn"."""
        return self._exchange.reply.finish_reason

    @property
    def usage(self) -> Usage | None:
        """The provider's token counts. `None`, and never zero, if it reported none.

        A stream that ended early has the counts so far, so its output may have been more.

        Example:
            assert call.usage.cache_read_tokens > 0
        """
        return self._exchange.usage

    @property
    def estimate(self) -> int | None:
        """The input tokens, as estimated from the request and the earlier calls of its test.

        The call's own count is never used. If the request has media that can't be sized, and the
        provider counts the text apart, the estimate is for the text alone. `None` if the request
        is no prompt.
        """
        estimate = self._estimate
        return estimate.tokens if estimate else None

    @property
    def drift(self) -> float | None:
        """The error of `estimate`, as a share of the provider's count. `None` if either is missing.

        An estimate of 90 for a count of 100 has a drift of -0.1:

            assert abs(call.drift) <= 0.1
        """
        estimate, reported = self.estimate, self._reported
        if estimate is None or not reported:
            return None
        return (estimate - reported) / reported

    @property
    def _estimate(self) -> "Estimate | None":
        return self._estimates.of(self._exchange)

    @property
    def _reported(self) -> int | None:
        """The provider's count of what was estimated, which drift is measured against."""
        estimate = self._estimate
        if estimate and estimate.is_text_only:
            return self._exchange.prompt_tokens_by_modality["text"]
        return self._exchange.prompt_tokens

    @property
    def _expects_usage(self) -> bool:
        """Whether a lack of token counts is news. Scripted and MCP calls need none."""
        return not (self._exchange.scripted or self._exchange.is_mcp)

    @property
    def _unchecked(self) -> str | None:
        """Why the drift says nothing about the estimator, or `None` if it does."""
        exchange, estimate, reported = self._exchange, self._estimate, self._reported
        if exchange.accepted:
            return f"stale: {describe_other_prompt(exchange.accepted)}"
        if exchange.drawn_from:
            return "its texts were counted in other batches"
        if exchange.usage and not (exchange.protocol and exchange.protocol.sections):
            return "requests of this kind are not estimated"
        if not reported:
            return no_usage(exchange)
        if estimate is None:
            return "the request is not a JSON object"
        if self._from_file and STAND_IN.search(encode(exchange.request.parts.value).decode()):
            return "the values of its variables are not stored, so only its test can check it"
        # A lower bound says nothing by being too low, but it is wrong if it is too high.
        if estimate.lower_bound and estimate.tokens < reported:
            return f"the estimate is a lower bound: {estimate.lower_bound}"
        return None

    def _why_stale(self, max_age: datetime.timedelta | None) -> str | None:
        """Return why the answer is stale. One that was sent or scripted in this run never is."""
        is_stored = not (self._live or self._exchange.scripted)
        return why_stale(self._exchange, max_age) if is_stored else None


def stored_calls(
    exchanges: Iterable[Exchange], new_estimator: Callable[[], "Estimator"] = default_estimator
) -> list[Call]:
    """Return the calls of a file with the figures that a replay of its tests gives them.

    So each test that shares the file is estimated alone, and what a failed run set aside is no
    call. Nothing is estimated until it is asked for.
    """
    played = calls_in(exchange for exchange in exchanges if not exchange.set_aside)
    by_test: dict[str | None, list[Exchange]] = {}
    for exchange in played:
        by_test.setdefault(exchange.test, []).append(exchange)
    estimates = {test: Estimates.in_order(new_estimator, own) for test, own in by_test.items()}
    return [
        Call(exchange, estimates[exchange.test], number, from_file=True)
        for number, exchange in enumerate(played, 1)
    ]


class BodyIndex:
    """Finds the recording of a request body, wherever it was sent."""

    def __init__(self, exchanges: Sequence[Exchange], key: Callable[[Any], str]) -> None:
        self._key = key
        self._found: dict[str, Exchange] = {}
        # The first that has usage wins, so a 429 doesn't hide its retry.
        for exchange in sorted(exchanges, key=lambda exchange: exchange.usage is None):
            self._found.setdefault(key(exchange.request.parts), exchange)

    def find(self, body: object) -> Exchange | None:
        """Return the exchange that sent `body`, which is JSON data, text or bytes."""
        try:
            content = body.encode() if isinstance(body, str) else body
            content = content if isinstance(content, bytes) else encode(content)
        except TypeError as error:
            raise CassetteError(f"Give the request body as JSON data or text: {error}") from None
        return self._found.get(self._key(read_body(content, "")[1]))


class Cassette:
    """A stored recording, to read without replaying it.

    It needs no test run and no network, and never changes the file:

        cassette = Cassette.load("tests/cassettes/test_app/test_chat.llm.json")
        for call in cassette.calls:
            print(call.model, call.usage.input_tokens, call.text)

    `path` is the file that was read.
    """

    def __init__(self, path: Path) -> None:
        self.path = path
        note_opened(path)
        calls = stored_calls(read_file(path).exchanges)
        self._calls = {call._exchange: call for call in calls}

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> "Cassette":
        """Read a file of this plugin, or of another recorder such as vcrpy or cassetter.

        Example:
            cassette = Cassette.load("tests/cassettes/test_app/test_chat.yaml")

        Raises `CassetteError`, with the cause, if the file is missing, damaged or no cassette.
        """
        return cls(Path(path))

    @property
    def calls(self) -> list[Call]:
        """The calls that a replay plays, in recorded order, with the default estimator's figures.

        Example:
            assert cassette.calls[-1].finish_reason == "stop"
        """
        return list(self._calls.values())

    @property
    def usage(self) -> Usage | None:
        """The sum of the calls' token counts, or `None` if any is unknown or no call has one.

        Example:
            assert cassette.usage.output_tokens < 2_000
        """
        return total_usage(self._calls)

    def find(self, body: object) -> Call | None:
        """Return the call that sent this request body, or `None` if none did.

        The body is JSON data or text, and the order of its keys doesn't count. If it was sent more
        than once, the first call that has usage is returned.

        Example:
            body = {"model": "gpt-4o-mini", "messages": [{"role": "user", "content": "Hello"}]}
            assert cassette.find(body).text.startswith("Hi")
        """
        exchange = self._index.find(body)
        return self._calls[exchange] if exchange else None

    def reported_usage(self, body: object) -> Usage | None:
        """Return the token counts of the call that `find` gives, or `None` if there are none.

        Example:
            assert my_count(body) == cassette.reported_usage(body).input_tokens
        """
        call = self.find(body)
        return call.usage if call else None

    @cached_property
    def _index(self) -> BodyIndex:
        return BodyIndex(list(self._calls), Matcher(Rules(), Scrubber(Secrets())).body_key)
