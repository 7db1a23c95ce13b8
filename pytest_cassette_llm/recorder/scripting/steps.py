"""This module holds the steps of a script, and checks the arguments that they are made from."""

import json
import reprlib
from collections.abc import Iterable, Mapping
from typing import Literal

import msgspec

from pytest_cassette_llm._errors import CassetteError
from pytest_cassette_llm.cassette.model import Failure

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
