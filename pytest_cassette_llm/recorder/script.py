"""This module holds the steps of a script, and checks the arguments that they are made from.

This module turns a step of a script into a response in the protocol of the request.

This module keeps a session's script, and gives its steps to the model calls in turn.

The script is the first source that a session asks, in every mode. A call that it answers is
therefore never sent, never looked up in the cassette, and never stored.
"""

import contextlib
import http.client
import json
import reprlib
import threading
from collections import deque
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Literal

import msgspec

from pytest_cassette_llm._errors import CassetteError
from pytest_cassette_llm._wording import counted
from pytest_cassette_llm.cassette.model import Exchange, Failure, Request, Response
from pytest_cassette_llm.recorder.answers import Playback, without_delay
from pytest_cassette_llm.recorder.call_log import LoggedCall
from pytest_cassette_llm.recorder.handler import Answer
from pytest_cassette_llm.recorder.placeholders import placeholder_keys
from pytest_cassette_llm.recorder.sources import Question, SourceContext
from pytest_cassette_llm.wire.protocols import (
    Protocol,
    asks_for_an_answer,
    find_protocol,
    requested_model,
)
from pytest_cassette_llm.wire.writers.base import Asked, Draft, DraftCall, Writer

Fault = int | Literal["timeout", "disconnect"]

# An adapter raises its own library's exception for each of these.
TIMEOUT = Failure("ScriptedTimeout", "The read timed out, as the test had scripted.")
DISCONNECT = Failure("ScriptedDisconnect", "The server disconnected, as the test had scripted.")
BREAK = Failure("ScriptedBreak", "The answer broke off, as the test had scripted.")

_MOST_FRAMES = 10_000


class ReplyStep(msgspec.Struct, frozen=True, eq=False):
    """An answer that the next model call is to get."""

    place: str
    """This is the file and the line that scripted it."""
    text: str
    tool_calls: tuple[tuple[str, str], ...]
    """Each is a tool's name, and its arguments as the text that the model is to have written."""
    finish_reason: str | None

    def __str__(self) -> str:
        shown = [reprlib.repr(self.text)] if self.text else []
        if self.tool_calls:
            shown.append(f"tool_calls=[{', '.join(name for name, _ in self.tool_calls)}]")
        return f"{self.place}: reply({', '.join(shown)})"


class FailStep(msgspec.Struct, frozen=True, eq=False):
    """A failure that the next model call is to meet."""

    place: str
    how: Fault
    after_frames: int | None

    def __str__(self) -> str:
        if self.after_frames is None:
            return f"{self.place}: fail({self.how!r})"
        return f"{self.place}: fail({self.how!r}, after_frames={self.after_frames})"


Step = ReplyStep | FailStep


def reply_step(place: str, text: object, tool_calls: object, finish_reason: object) -> ReplyStep:
    """Return the step for the arguments of `reply`, or raise `CassetteError`."""
    start = f"{place}: reply()"
    if not _is_text(text):
        advice = "Give a str. For structured output, that is json.dumps(...)"
        raise _wrong(start, text, "the text", advice)
    if finish_reason is not None and not (finish_reason and _is_text(finish_reason)):
        raise _wrong(start, finish_reason, "a finish reason", 'Give a word such as "length"')
    if isinstance(tool_calls, str | Mapping) or not isinstance(tool_calls, Iterable):
        raise _wrong(start, tool_calls, "tool_calls", 'Give a list like [("search", {"q": "x"})]')
    calls = tuple(_tool_call(start, each) for each in tool_calls)
    return ReplyStep(place, str(text), calls, str(finish_reason) if finish_reason else None)


def _tool_call(start: str, call: object) -> tuple[str, str]:
    advice = 'Give a list of (name, arguments), like tool_calls=[("search", {"q": "x"})]'
    if not isinstance(call, tuple | list) or len(call) != 2 or not (call[0] and _is_text(call[0])):
        raise _wrong(start, call, "a tool call", advice)
    name, arguments = call
    if isinstance(arguments, Mapping):
        try:
            arguments = json.dumps(dict(arguments), ensure_ascii=False, allow_nan=False)
        except (TypeError, ValueError, RecursionError) as error:
            raise CassetteError(
                f"{start}: the arguments of {name} are not JSON: {error}."
            ) from None
    if not _is_text(arguments):
        advice = "Give a dict, or a str that is to be sent as it is"
        raise _wrong(start, arguments, f"the arguments of {name}", advice)
    return name, arguments


def fail_step(place: str, how: Fault, after_frames: int | None) -> FailStep:
    """Return the step for the arguments of `fail`, or raise `CassetteError`."""
    start = f"{place}: fail()"
    is_a_status = isinstance(how, int) and 400 <= how <= 599
    if not is_a_status and how not in ("timeout", "disconnect"):
        advice = 'Give a status from 400 to 599 as a number, "timeout" or "disconnect"'
        raise _wrong(start, how, "a way to fail", advice)
    is_a_count = type(after_frames) is int and 0 <= after_frames <= _MOST_FRAMES
    if after_frames is not None and not is_a_count:
        advice = f"Give a whole number from 0 to {_MOST_FRAMES:,}"
        raise _wrong(start, after_frames, "after_frames", advice)
    # An `HTTPStatus` becomes a plain number.
    return FailStep(place, int(how) if is_a_status else how, after_frames)


def _is_text(value: object) -> bool:
    """Return whether a value is a string that UTF-8 can hold, which a lone surrogate is not."""
    return isinstance(value, str) and value.encode(errors="replace").decode() == value


def _wrong(start: str, value: object, role: str, advice: str) -> CassetteError:
    return CassetteError(f"{start}: {reprlib.repr(value)} can't be {role}. {advice}.")


class ResponseWriter:
    """This writes the response to one request. What it can't write raises `CassetteError`."""

    def __init__(self, protocol: Protocol, request: Request, number: int) -> None:
        """`number` counts the scripted calls of a session, and makes the answer's ids."""
        model = requested_model(request.url, request.parts) or "scripted"
        self._protocol = protocol
        self._asked = Asked(request.url, request.parts, model)
        self._number = number

    def reply(self, step: ReplyStep) -> Response:
        """Return the whole answer that `step` describes."""
        # A later request may hold these ids, so they are the same on every run. They are nine
        # letters and digits, since Mistral takes no other form.
        calls = tuple(
            DraftCall(f"call{self._number:03}{index:02}", name, arguments)
            for index, (name, arguments) in enumerate(step.tool_calls)
        )
        draft = Draft(f"scripted{self._number}", step.text, calls, step.finish_reason)
        headers, chunks = self._writer().answer(draft, self._asked)
        return Response(200, headers, tuple(chunks))

    def failure(self, step: FailStep, answer: ReplyStep | None) -> Response:
        """Return a response that fails. Any frames before the failure are those of `answer`."""
        if step.after_frames is None:
            return self._failure_at_once(step)
        filler = ReplyStep(step.place, "scripted " * (step.after_frames + 1), (), None)
        whole = self.reply(answer or filler)
        if whole.framing:
            begun = _first_frames(whole, step.after_frames)
        elif isinstance(step.how, int):
            return self._failure_at_once(step)  # A plain answer has no place for a late error.
        else:
            begun = (whole.content[: len(whole.content) // 2],)
        if isinstance(step.how, int):
            message = _message(step.how)
            last = self._writer().error_frame(step.how, message, self._asked, len(begun))
            return replace(whole, chunks=(*begun, last))
        return replace(whole, chunks=begun, failure=TIMEOUT if step.how == "timeout" else BREAK)

    def _failure_at_once(self, step: FailStep) -> Response:
        if isinstance(step.how, int):
            headers, chunks = self._writer().error(step.how, _message(step.how), self._asked)
            return Response(step.how, without_delay(headers), tuple(chunks))
        return Response(None, failure=TIMEOUT if step.how == "timeout" else DISCONNECT)

    def _writer(self) -> Writer:
        from pytest_cassette_llm.wire.writers import WRITERS  # Most runs have no script.

        if self._protocol.name not in WRITERS:
            raise CassetteError(
                f"it speaks {self._protocol.name}, and answers can be scripted only in "
                f"{', '.join(WRITERS)}. Record this call instead"
            )
        return WRITERS[self._protocol.name]


def _first_frames(whole: Response, count: int) -> tuple[bytes, ...]:
    if count >= len(whole.chunks):
        raise CassetteError(
            f"the reply that follows is whole after {counted(len(whole.chunks), 'frame')}. "
            "Give a smaller after_frames, or a longer reply"
        )
    return whole.chunks[:count]


def _message(status: int) -> str:
    return f"{http.client.responses.get(status, 'Error')} (scripted by the test)"


class Script:
    """The answers and failures that are still to be given. Any thread may call its methods."""

    def __init__(self, context: SourceContext) -> None:
        self._context = context
        self._lock = threading.Lock()
        self._steps: deque[Step] = deque()
        self._given = 0
        self._begun: set[Step] = set()
        """A failure has given the first frames of these replies, which counts as using them."""
        self._keys = contextlib.ExitStack()
        self._has_just_failed = False

    @property
    def has_just_failed(self) -> bool:
        """This is true from a scripted failure until the next model call."""
        return self._has_just_failed

    def add(self, step: Step) -> None:
        """Put a step at the end of the script."""
        with self._lock:
            is_the_first = not self._steps and not self._given
            # A scripted call needs no key, but an SDK wants one.
            settings = self._context.settings
            if is_the_first and settings.placeholder_keys:
                self._keys.enter_context(placeholder_keys())
            self._steps.append(step)

    def close(self) -> None:
        """Take the placeholders out of the environment again."""
        self._keys.close()

    def describe_unused(self) -> str | None:
        """Return the message for a test that has left steps unused, or `None` if it has not."""
        with self._lock:
            unused = [step for step in self._steps if step not in self._begun]
        if not unused:
            return None
        lines = [f"{counted(len(unused), 'scripted answer')} went unused"]
        lines += [f"  {step}" for step in unused]
        lines.append("Each is for one model call that comes after it. Make the call, or remove it.")
        return self._context.secrets.text("\n".join(lines))

    def answer(self, question: Question) -> Answer | None:
        """Give the next step to a model call. Any other request is left to the next source."""
        context, request = self._context, question.request
        with self._lock:
            if not self._steps and not self._has_just_failed:
                return None
            protocol = find_protocol(request.method, request.url, request.parts.fields)
            if (
                protocol is None
                or question.is_a_handshake
                or not asks_for_an_answer(protocol, request.url)
            ):
                return None
            self._has_just_failed = False
            if not self._steps:
                return None
            step = self._steps.popleft()
            self._given += 1
            try:
                response = self._response(step, protocol, request)
            except CassetteError as error:
                call = f"{request.method} {context.matcher.shown_url(request.url)}"
                raise context.misses.add(f"{step} can't answer {call}: {error}.") from None
            self._has_just_failed = isinstance(step, FailStep)
        context.calls.add(LoggedCall(Exchange(request, response, scripted=True)))
        return Playback(response, question.outgoing, question.delivery)

    def _response(self, step: Step, protocol: Protocol, request: Request) -> Response:

        writer = ResponseWriter(protocol, request, self._given)
        if isinstance(step, ReplyStep):
            return writer.reply(step)
        # The frames are never those of a recorded answer. That doesn't exist yet while the test is
        # recorded, and the app must see the same in every mode.
        following = next((each for each in self._steps if isinstance(each, ReplyStep)), None)
        if following and step.after_frames is not None:
            self._begun.add(following)
        return writer.failure(step, following)
