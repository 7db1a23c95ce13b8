"""The handler for requests that come too late for any cassette."""

from collections import deque
from functools import cached_property

from pytest_cassette_llm._errors import CassetteMiss
from pytest_cassette_llm.cassette.matching.fingerprint import Matcher
from pytest_cassette_llm.cassette.model import Contents
from pytest_cassette_llm.cassette.redaction.scrubber import scrubber_for
from pytest_cassette_llm.recorder.handler import Answer, Outgoing, Send
from pytest_cassette_llm.recorder.ordering import Timeline
from pytest_cassette_llm.recorder.routing import Kind, Router
from pytest_cassette_llm.recorder.sources import answer_unstored
from pytest_cassette_llm.settings import Settings

refusals: deque[str] = deque(maxlen=1000)
"""The messages of the latest refusals. No test is left to fail, so the run warns of them."""


class Barrier:
    """Refuses every request that a cassette would hold."""

    def __init__(self, settings: Settings, reason: str, *, model_calls_only: bool = False) -> None:
        """`reason` completes the sentence "The request was not sent: ...".

        `model_calls_only` is for the time when no test runs, and other plugins upload results.
        """
        self.settings = settings
        self.is_offline = not settings.mode.sends
        self.records_mcp = settings.mcp and not model_calls_only
        self._reason = reason
        self._model_calls_only = model_calls_only
        self.router = Router(settings.ignore_hosts, record_hosts=settings.record_hosts)

    async def handle(self, request: Outgoing, send: Send) -> Answer | None:
        route = await self.router.classify(request)
        if self._model_calls_only and route.kind is not Kind.MODEL_CALL:
            return None
        if not route.is_stored:
            return answer_unstored(request, route, self, Timeline(), self.matcher)
        method, url, headers = request.head
        self.matcher.scrubber.secrets.learn_sent(url, headers)
        raise self.miss(f"{method} {self.matcher.shown_url(url)} was not sent: {self._reason}")

    def ignores(self, host: str, port: int | None) -> bool:
        # A bare connection can't be told from another plugin's.
        return self._model_calls_only or self.router.ignores(host, port)

    def miss(self, message: str) -> CassetteMiss:
        error = CassetteMiss(self.matcher.scrubber.secrets.text(message))
        refusals.append(str(error))
        return error

    @cached_property
    def matcher(self) -> Matcher:
        return Matcher(self.settings.rules, scrubber_for(self.settings.secrets, Contents([])))
