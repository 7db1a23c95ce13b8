"""The calls that count toward a test's `llm_budget`: all those that it caused.

Besides the calls of its body, its own fixtures and its `use_cassette` blocks, those are the ones
that are still under way when it ends, and the responses that it asked for on a connection that a
wider fixture opened. So a budget is checked after the body, which fails the test where it can, and
again after the teardown.
"""

from typing import cast

from pytest_cassette_llm.cassette.call import stored_calls
from pytest_cassette_llm.cassette.conversations import calls_in, is_conversation
from pytest_cassette_llm.cassette.model import Exchange, Response
from pytest_cassette_llm.checks.budget import check_budget
from pytest_cassette_llm.intercept.use_cassette import CassetteUse
from pytest_cassette_llm.recorder.call_log import LoggedCall
from pytest_cassette_llm.recorder.session import Session
from pytest_cassette_llm.settings import LiveCall


class Spending:
    """What one test has spent."""

    def __init__(self, use: CassetteUse) -> None:
        self._use, self._session = use, use.session
        self._session.blocks = []
        self._watched: dict[CassetteUse, dict[LoggedCall, int]] = {}
        self._on_closed_connections: list[Exchange] = []

    def watch(self, fixture: CassetteUse) -> None:
        """Count the responses that come from now on over the connections of a wider fixture."""
        self._watched[fixture] = {call: len(found) for call, found in _responses(fixture).items()}

    def unwatch(self, fixture: CassetteUse) -> None:
        """Stop counting for a fixture, since what its teardown asks for is its own."""
        if fixture in self._watched:
            self._on_closed_connections += self._new_responses(fixture)
            del self._watched[fixture]

    def check_so_far(self) -> str | None:
        """Return the failure's message if the budget is exceeded already, or can't be checked."""
        exchanges, budget = self._exchanges(), self._session.settings.budget
        under_way = [call for call in self._live_calls() if not call.done]
        no_answer = Response(None, {}, (), cut=True)
        exchanges += [Exchange(call.request, no_answer) for call in under_way if not call.exchange]
        is_connected = any(map(_responses, [self._use, *self._watched]))
        if (under_way or is_connected) and any(call.response.cut for call in exchanges):
            # The usage may be yet to come, so only the number of calls can be judged.
            budget = {name: limit for name, limit in budget.items() if name == "calls"}
        return self._check(exchanges, budget)

    def check(self) -> str | None:
        """Return the failure's message, once the session has stopped."""
        return self._check(self._exchanges(), self._session.settings.budget)

    def _check(self, exchanges: list[Exchange], budget: dict[str, float]) -> str | None:
        settings = self._session.settings
        calls = stored_calls(exchanges, settings.new_estimator)
        message = check_budget(calls, budget, settings.prices)
        return message and self._session.report_scrubber.secrets.text(message)

    @property
    def _sessions(self) -> list[Session]:
        return [self._session, *(self._session.blocks or ())]

    def _live_calls(self) -> list[LiveCall]:
        calls = (call for session in self._sessions for call in session.calls())
        sources = (call.source for call in calls if call.recording is None)
        return [cast(LiveCall, source) for source in sources if not isinstance(source, Exchange)]

    def _exchanges(self) -> list[Exchange]:
        exchanges = [call._exchange for session in self._sessions for call in session.measured()]
        for fixture in self._watched:
            exchanges += self._new_responses(fixture)
        return exchanges + self._on_closed_connections

    def _new_responses(self, fixture: CassetteUse) -> list[Exchange]:
        before = self._watched[fixture]
        responses = _responses(fixture).items()
        return [exchange for call, found in responses for exchange in found[before.get(call, 0) :]]


def _responses(use: CassetteUse) -> dict[LoggedCall, list[Exchange]]:
    """Return the model's responses so far on each connection of a test or fixture."""
    exchanges = {call: call.exchange for call in use.session.calls()}
    return {
        call: calls_in([exchange])
        for call, exchange in exchanges.items()
        if exchange and is_conversation(exchange)
    }
