"""The answers and failures that a test has scripted with `reply` and `fail`.

The script is the first source that a session asks, in every mode. A call that it answers is
therefore never sent, never looked up in the cassette, and never stored. Each model call takes the
first step that serves it, which a protocol's writer (`wire/writers`) turns into a response.
"""

import contextlib
import dataclasses
import http.client
import inspect
import json
import re
import reprlib
import threading
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from typing import Literal

import msgspec

from pytest_cassette_llm._errors import CassetteError
from pytest_cassette_llm._wording import counted
from pytest_cassette_llm.cassette.model import Exchange, Failure, Request, Response
from pytest_cassette_llm.recorder.answers import Playback, without_delay
from pytest_cassette_llm.recorder.call_log import LoggedCall
from pytest_cassette_llm.recorder.handler import Answer, header
from pytest_cassette_llm.recorder.placeholders import placeholder_keys
from pytest_cassette_llm.recorder.sources import PendingCall, SourceContext
from pytest_cassette_llm.wire.events import Usage
from pytest_cassette_llm.wire.protocols import (
    Protocol,
    asks_for_an_answer,
    find_protocol,
    requested_model,
)
from pytest_cassette_llm.wire.writers.base import (
    Draft,
    DraftCall,
    DraftError,
    RequestFacts,
    Writer,
    uncached_tokens,
)

Fault = int | Literal["timeout", "disconnect"]
Condition = Callable[[Request], object]

# An adapter raises its own library's exception for each of these.
TIMEOUT = Failure("ScriptedTimeout", "The read timed out, as the test had scripted.")
DISCONNECT = Failure("ScriptedDisconnect", "The server disconnected, as the test had scripted.")
BREAK = Failure("ScriptedBreak", "The answer broke off, as the test had scripted.")

_MOST_FRAMES = 10_000
_MOST_TOKENS = 10**9


class ReplyStep(msgspec.Struct, frozen=True, eq=False):
    """An answer that a model call is to get."""

    place: str  # The file and the line that scripted it.
    text: str | Callable[[Request], object]
    tool_calls: tuple[tuple[str, str], ...] = ()  # Names, and arguments as the model's text.
    finish_reason: str | None = None
    usage: Usage = msgspec.field(default_factory=Usage)
    when: Condition | None = None

    def __str__(self) -> str:
        shown = [_shown(self.text)] if self.text else []
        if self.tool_calls:
            shown.append(f"tool_calls=[{', '.join(name for name, _ in self.tool_calls)}]")
        if self.when:
            shown.append(f"when={_shown(self.when)}")
        return f"{self.place}: reply({', '.join(shown)})"


class FailStep(msgspec.Struct, frozen=True, eq=False):
    """A failure that a model call is to meet."""

    place: str
    how: Fault
    after_frames: int | None = None
    code: str | None = None
    message: str | None = None
    when: Condition | None = None

    def __str__(self) -> str:
        options = {"after_frames": self.after_frames, "code": self.code, "when": self.when}
        given = [f"{name}={_shown(value)}" for name, value in options.items() if value is not None]
        return f"{self.place}: fail({', '.join([repr(self.how), *given])})"


Step = ReplyStep | FailStep


def _shown(value: object) -> str:
    return getattr(value, "__name__", None) or reprlib.repr(value)


def reply_step(
    place: str,
    text: str | Callable[[Request], str],
    tool_calls: object = (),
    finish_reason: str | None = None,
    usage: object = None,
    when: Condition | None = None,
) -> ReplyStep:
    """Return the step for the arguments of `reply`, or raise `CassetteError`."""
    start = f"{place}: reply()"
    if not (_is_text(text) or _is_a_function(text)):
        advice = "Give a str, or a function of the request. For structured output, use json.dumps"
        raise _wrong(start, text, "the text", advice)
    _check_words(start, finish_reason, "a finish reason", 'Give a word such as "length"')
    _check_condition(start, when)
    if isinstance(tool_calls, str | Mapping) or not isinstance(tool_calls, Iterable):
        raise _wrong(start, tool_calls, "tool_calls", 'Give a list like [("search", {"q": "x"})]')
    calls = tuple(_tool_call(start, call) for call in tool_calls)
    return ReplyStep(place, text, calls, finish_reason, _usage(start, usage), when)


def _usage(start: str, given: object) -> Usage:
    counts = dataclasses.asdict(given) if isinstance(given, Usage) else given
    if counts is None:
        return Usage()
    names = [field.name for field in dataclasses.fields(Usage)]
    if not isinstance(counts, Mapping) or not set(counts).issubset(names):
        raise _wrong(start, given, "usage", f"Give a dict with any of {', '.join(names)}")
    if not all(type(count) is int and 0 <= count <= _MOST_TOKENS for count in counts.values()):
        raise _wrong(start, given, "usage", f"Give whole numbers from 0 to {_MOST_TOKENS:,}")
    usage = Usage(**counts)
    if uncached_tokens(usage) < 0 or usage.reasoning_tokens > usage.output_tokens:
        advice = "input_tokens includes the cached tokens, and output_tokens the reasoning ones"
        raise _wrong(start, given, "usage", f"Its {advice}")
    return usage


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


def fail_step(
    place: str,
    how: Fault,
    after_frames: int | None = None,
    code: str | None = None,
    message: str | None = None,
    when: Condition | None = None,
) -> FailStep:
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
    # A code may go in a header.
    if code is not None and not (isinstance(code, str) and re.fullmatch(r"[!-~]{1,200}", code)):
        raise _wrong(start, code, "a code", 'Give a word such as "context_length_exceeded"')
    _check_words(start, message, "a message", "Give a str")
    if not is_a_status and (code or message):
        raise CassetteError(
            f"{start}: a {how} has no code and no message. Give a status with them."
        )
    _check_condition(start, when)
    # An `HTTPStatus` becomes a plain number.
    return FailStep(place, int(how) if is_a_status else how, after_frames, code, message, when)


def _check_words(start: str, value: object, role: str, advice: str) -> None:
    if value is not None and not (value and _is_text(value)):
        raise _wrong(start, value, role, advice)


def _check_condition(start: str, when: object) -> None:
    if when is not None and not _is_a_function(when):
        advice = 'Give a plain function, like lambda request: request.json["model"] == "planner"'
        raise _wrong(start, when, "when", advice)


def _is_a_function(value: object) -> bool:
    return callable(value) and not (isinstance(value, type) or inspect.iscoroutinefunction(value))


def _is_text(value: object) -> bool:
    """Return whether a value is a string that UTF-8 can hold, which a lone surrogate is not."""
    return isinstance(value, str) and value.encode(errors="replace").decode() == value


def _wrong(start: str, value: object, role: str, advice: str) -> CassetteError:
    return CassetteError(f"{start}: {reprlib.repr(value)} can't be {role}. {advice}.")


class ResponseWriter:
    """Writes the response to one request. What it can't write raises `CassetteError`."""

    def __init__(
        self, protocol: Protocol, request: Request, number: int, user_agent: str = ""
    ) -> None:
        """`number` counts the scripted calls of a session, and makes the answer's ids."""
        model = requested_model(request.url, request.parts) or "scripted"
        self._protocol = protocol
        self._facts = RequestFacts(request.url, request.parts, model, user_agent)
        self._request = request
        self._number = number

    def reply(self, step: ReplyStep) -> Response:
        """Return the whole answer that `step` describes."""
        # A later request may hold these ids, so they are the same on every run. They are nine
        # letters and digits, since Mistral takes no other form.
        calls = tuple(
            DraftCall(f"call{self._number:03}{index:02}", name, arguments)
            for index, (name, arguments) in enumerate(step.tool_calls)
        )
        text = step.text if isinstance(step.text, str) else _call(step.text, self._request)
        if not _is_text(text):
            raise CassetteError(f"its function returned {reprlib.repr(text)}, which is no str")
        draft = Draft(f"scripted{self._number}", str(text), calls, step.finish_reason, step.usage)
        headers, chunks = self._writer().answer(draft, self._facts)
        return Response(200, headers, tuple(chunks))

    def failure(self, step: FailStep, answer: ReplyStep | None) -> Response:
        """Return a response that fails. Any frames before the failure are those of `answer`."""
        if step.after_frames is None:
            return self._failure_at_once(step)
        filler = ReplyStep(step.place, "scripted " * (step.after_frames + 1))
        whole = self.reply(answer or filler)
        if whole.framing:
            begun = _first_frames(whole, step.after_frames)
        elif isinstance(step.how, int):
            return self._failure_at_once(step)  # A plain answer has no place for a late error.
        else:
            begun = (whole.content[: len(whole.content) // 2],)
        if isinstance(step.how, int):
            last = self._writer().error_frame(_error(step.how, step), self._facts, len(begun))
            return replace(whole, chunks=(*begun, last))
        return replace(whole, chunks=begun, failure=TIMEOUT if step.how == "timeout" else BREAK)

    def _failure_at_once(self, step: FailStep) -> Response:
        if isinstance(step.how, int):
            headers, chunks = self._writer().error(_error(step.how, step), self._facts)
            return Response(step.how, without_delay(headers), tuple(chunks))
        return Response(None, failure=TIMEOUT if step.how == "timeout" else DISCONNECT)

    def _writer(self) -> Writer:
        from pytest_cassette_llm.wire.writers.table import WRITERS  # Most runs have no script.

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


def _error(status: int, step: FailStep) -> DraftError:
    usual = f"{http.client.responses.get(status, 'Error')} (scripted by the test)"
    return DraftError(status, step.message or usual, step.code)


def _call(function: Callable[[Request], object], request: Request) -> object:
    """Call a function of the test's. If it raises, the SDK must not take that for an outage."""
    try:
        return function(replace(request))  # It gets a body of its own to change.
    except Exception as error:
        raise CassetteError(f"{_shown(function)} raised {error!r}") from error


def _serves(step: Step, request: Request) -> bool:
    return step.when is None or bool(_call(step.when, request))


class Script:
    """The answers and failures that are still to be given. Any thread may call its methods."""

    def __init__(self, context: SourceContext) -> None:
        self._context = context
        self._lock = threading.RLock()  # A step's function may add a step.
        self._steps: list[Step] = []
        self._given = 0
        # A failure has given the first frames of these replies, which counts as using them.
        self._begun: set[Step] = set()
        self._keys = contextlib.ExitStack()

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

    def answer(self, pending: PendingCall) -> Answer | None:
        """Give a model call the first step that serves it."""
        context, request = self._context, pending.request
        if not self._steps or pending.is_a_handshake:
            return None
        protocol = find_protocol(request.method, request.url, request.parts.fields)
        if protocol is None or not asks_for_an_answer(protocol, request.url):
            return None
        with self._lock:
            for step in self._steps:
                try:
                    if _serves(step, request):
                        response = self._take(step, protocol, pending)
                        break
                except CassetteError as error:
                    call = f"{request.method} {context.matcher.shown_url(request.url)}"
                    miss = context.misses.add(f"{step} can't answer {call}: {error}.")
                    raise miss from error.__cause__
            else:
                return None
        context.calls.add(LoggedCall(Exchange(request, response, scripted=True)))
        return Playback(response, pending.outgoing, pending.delivery)

    def _take(self, step: Step, protocol: Protocol, pending: PendingCall) -> Response:
        self._steps.remove(step)
        self._given += 1
        user_agent = header(pending.outgoing.head.headers, "user-agent")
        writer = ResponseWriter(protocol, pending.request, self._given, user_agent)
        if isinstance(step, ReplyStep):
            return writer.reply(step)
        if step.after_frames is None:
            return writer.failure(step, None)
        # The frames are never those of a recorded answer. That doesn't exist yet while the test is
        # recorded, and the app must see the same in every mode.
        replies = (later for later in self._steps if isinstance(later, ReplyStep))
        following = next((reply for reply in replies if _serves(reply, pending.request)), None)
        if following:
            self._begun.add(following)
        return writer.failure(step, following)
