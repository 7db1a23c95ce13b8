"""What `llm_cassette` and `use_cassette` give."""

import contextlib
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from pytest_cassette_llm._errors import CassetteError, CassetteMiss
from pytest_cassette_llm.cassette.call import BodyIndex, Call
from pytest_cassette_llm.cassette.matching.fingerprint import Matcher
from pytest_cassette_llm.cassette.matching.rules import Rules
from pytest_cassette_llm.cassette.model import Exchange
from pytest_cassette_llm.recorder.session import Session
from pytest_cassette_llm.wire.events import Usage, total

if TYPE_CHECKING:
    from pytest_cassette_llm.tokens import Conversation


class LiveCassette:
    """The cassette in use, and the calls that this run has made through it."""

    def __init__(self, session: Session, rates_path: Path | None = None) -> None:
        self._session = session
        self._rates_path = rates_path
        self._calls: dict[Exchange, Call] = {}

    def __repr__(self) -> str:
        return f"<llm_cassette {self.path.name}>"

    @property
    def path(self) -> Path:
        return self._session.path

    @property
    def calls(self) -> list[Call]:
        """In the order in which they began, each with the request as it was sent now."""
        estimates = self._session.estimates
        return [self._calls.setdefault(each, Call(each, estimates)) for each in self._made()]

    @property
    def usage(self) -> Usage | None:
        return total(each.usage for each in self._made())

    def token_drift(self) -> tuple[int, int] | None:
        """`(estimated, reported)` input tokens of the latest call; `None` if unreported."""
        for call in self.calls[-1:]:
            if call.usage and call.estimate is not None:
                return call.estimate, call.usage.input_tokens
        return None

    def reported_usage(self, body: Any) -> Usage | None:
        """The recorded usage for a request body, without playing it; `None` if unrecorded."""
        live = [turn.exchange for turn in self._session.turns if not turn.recording]
        for index in BodyIndex(list(filter(None, live)), self._matcher.body_key), self._stored:
            if found := index.find(body):
                return found.usage
        return None

    def conversation(self) -> "Conversation":
        """The latest call's messages, with the provider's counts for it and its earlier turns."""
        from pytest_cassette_llm.tokens._estimators import conversation

        prompts = [(each.prompt, each.usage) for each in self._made() if each.prompt]
        if not prompts:
            raise CassetteError("There is no conversation yet. Call the model first.")
        counts = [(prompt, usage.input_tokens) for prompt, usage in prompts if usage]
        return conversation(prompts[-1][0], counts, self._session.edition, self._rates_path)

    @contextlib.contextmanager
    def expect_miss(self) -> Iterator[None]:
        """The block must make an unrecorded request. It is not sent, even while recording."""
        session = self._session
        before, session.expecting_a_miss = len(session.misses), True
        try:
            yield
        except (CassetteMiss, Exception, BaseExceptionGroup) as error:
            # An app may wrap the miss in an error of its own.
            if len(session.misses) == before or isinstance(error, AssertionError):
                raise
        else:
            if len(session.misses) == before:
                raise AssertionError("expect_miss(): the block made no unrecorded request")
        finally:
            session.expecting_a_miss = False
            del session.misses[before:]

    def _made(self) -> list[Exchange]:
        return [each for turn in list(self._session.turns) if (each := turn.exchange)]

    @cached_property
    def _matcher(self) -> Matcher:
        """Under `sequence` no body counts, so it could tell none from another."""
        rules = self._session.options.rules
        match = "exact" if rules.match == "sequence" else rules.match
        rules = Rules(match, rules.ignore_fields, rules.ignore_patterns)
        return Matcher(rules, self._session.scrubber)

    @cached_property
    def _stored(self) -> BodyIndex:
        return BodyIndex(self._session.contents.exchanges, self._matcher.body_key)
