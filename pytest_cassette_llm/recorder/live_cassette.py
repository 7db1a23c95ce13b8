"""The object that the `llm_cassette` fixture and `use_cassette` give."""

import sys
from collections.abc import Callable, Iterable, Mapping
from contextlib import AbstractContextManager
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from pytest_cassette_llm._errors import CassetteError
from pytest_cassette_llm.cassette.billing import total_usage
from pytest_cassette_llm.cassette.call import BodyIndex, Call
from pytest_cassette_llm.cassette.matching.fingerprint import Matcher
from pytest_cassette_llm.cassette.model import Exchange, Request
from pytest_cassette_llm.cassette.storage import path_to_show
from pytest_cassette_llm.recorder.script import Fault, Step, fail_step, reply_step
from pytest_cassette_llm.recorder.session import Session
from pytest_cassette_llm.settings import Mode
from pytest_cassette_llm.wire.events import Usage

if TYPE_CHECKING:
    from pytest_cassette_llm.tokens import Conversation


class LiveCassette:
    """The cassette in use, and the calls that this run has made through it.

    The `llm_cassette` fixture and `use_cassette` give one:

        def test_summary(llm_cassette):
            summarise(article)
            [call] = llm_cassette.calls
            assert call.usage.output_tokens < 200
    """

    def __init__(self, session: Session) -> None:
        self._session = session
        self._calls: dict[Exchange, Call] = {}

    def __repr__(self) -> str:
        return f"<llm_cassette {self.path.name}>"

    @property
    def path(self) -> Path:
        """The cassette's file, which need not exist yet."""
        return self._session.path

    @property
    def mode(self) -> str:
        """The record mode: "replay", "record", "all" or "live"."""
        mode = self._session.settings.mode
        return (Mode.REPLAY if mode.accepts else mode).value

    @property
    def calls(self) -> list[Call]:
        """The calls so far in the order in which they began, each with its request as sent now."""
        return [self._calls.setdefault(call._exchange, call) for call in self._session.measured()]

    @property
    def usage(self) -> Usage | None:
        """The sum of the calls' token counts, or `None` if any is unknown or no call has one."""
        return total_usage(self._made())

    def token_drift(self) -> tuple[int, int] | None:
        """Return the estimated and reported input tokens of the latest call, if it has both.

        estimated, reported = llm_cassette.token_drift()
        assert abs(estimated - reported) < 20
        """
        calls = [call for call in self.calls if not call._exchange.is_mcp]
        if not calls:
            return None
        estimate, reported = calls[-1].estimate, calls[-1]._reported
        if estimate is None or reported is None:
            return None
        return estimate, reported

    def reported_usage(self, body: Any) -> Usage | None:
        """Return the recorded usage for a request body without playing it, or `None`.

            usage = llm_cassette.reported_usage({"model": "gpt-4o-mini", "messages": messages})

        The body may be JSON data or text, and is matched by the test's own rules.
        """
        calls = self._session.calls()
        live = [call.exchange for call in calls if call.exchange and not call.recording]
        found = BodyIndex(live, self._matcher.body_key).find(body) or self._stored.find(body)
        return found.usage if found else None

    def conversation(self) -> "Conversation":
        """Return the latest call's messages, with the counts for it and for its earlier turns.

            agent.run("Plan my trip")
            assert llm_cassette.conversation().total_tokens().tokens < 4_000

        Raises `CassetteError` if no model has been called yet.
        """
        prompts = [(call.prompt, call.prompt_tokens) for call in self._made() if call.prompt]
        if not prompts:
            raise CassetteError("There is no conversation yet. Call the model first.")
        counts = [(prompt, tokens) for prompt, tokens in prompts if tokens]
        from pytest_cassette_llm.tokens._estimators import conversation

        return conversation(prompts[-1][0], counts, self._session.settings.rates)

    def expect_miss(self) -> AbstractContextManager[None]:
        """Assert that a block makes a request that the cassette doesn't hold.

            with llm_cassette.expect_miss():
                agent.run("a new question")

        The request is never sent, even with --llm-record. The test fails if nothing misses.
        """
        return self._session.misses.expected()

    def reply(
        self,
        text: str | Callable[[Request], str] = "",
        *,
        tool_calls: Iterable[tuple[str, Mapping[str, Any] | str]] = (),
        finish_reason: str | None = None,
        usage: Mapping[str, int] | Usage | None = None,
        when: Callable[[Request], object] | None = None,
    ) -> None:
        """Give the next model call this answer, in the protocol that it asks in.

        The call is neither sent nor stored, in any mode. An unused answer fails the test.

        Args:
            text: What the model says, or a function that makes it from the request.
            tool_calls: Pairs of a name and arguments. Arguments in a `str` are sent as they are.
            finish_reason: Such as "length", which is put into the provider's own word.
            usage: Counts under the names of `Usage`'s fields. The others are zero.
            when: A function of the request that says whether this answer is for it.

        Example:
            llm_cassette.reply(tool_calls=[("weather", {"city": "Oslo"})])
            llm_cassette.reply("It is sunny.", usage={"input_tokens": 120_000})
        """
        step = reply_step(_callers_line(), text, tool_calls, finish_reason, usage, when)
        self._add_to_the_script(step)

    def fail(
        self,
        how: Fault,
        *,
        after_frames: int | None = None,
        code: str | None = None,
        message: str | None = None,
        when: Callable[[Request], object] | None = None,
    ) -> None:
        """Make the next model call fail.

        Args:
            how: A status from 400 to 599, "timeout" or "disconnect".
            after_frames: A stream first gives this many frames of the next scripted reply, or of
                some filler text if there is none.
            code: The provider's name for the error, in place of the usual one for the status.
            message: The error's words.
            when: A function of the request that says whether this failure is for it.

        Example:
            llm_cassette.fail(400, code="context_length_exceeded", message="Too many tokens.")
        """
        self._add_to_the_script(fail_step(_callers_line(), how, after_frames, code, message, when))

    def _add_to_the_script(self, step: Step) -> None:
        if self._session.stored.foreign:
            raise CassetteError(
                f"{step} can't be used in a @pytest.mark.vcr test, whose calls vcrpy answers. "
                "Take that marker off."
            )
        self._session.script.add(step)

    def _made(self) -> list[Exchange]:
        return [call._exchange for call in self._session.measured()]

    @cached_property
    def _matcher(self) -> Matcher:
        """Tells bodies apart, which the session's own matcher doesn't under `sequence`."""
        rules = self._session.settings.rules
        if rules.match == "sequence":
            rules = replace(rules, match="exact")
        return Matcher(rules, self._session.matcher.scrubber)

    @cached_property
    def _stored(self) -> BodyIndex:
        return BodyIndex(self._session.stored.exchanges, self._matcher.body_key)


def _callers_line() -> str:
    """Return the file and the line that called the running method."""
    frame = sys._getframe(2)
    return f"{path_to_show(Path(frame.f_code.co_filename))}:{frame.f_lineno}"
