"""This module keeps a session's script, and gives its steps to the model calls in turn.

The script is the first source that a session asks, in every mode. A call that it answers is
therefore never sent, never looked up in the cassette, and never stored.
"""

import contextlib
import threading
from collections import deque

from pytest_cassette_llm._errors import CassetteError
from pytest_cassette_llm._wording import counted
from pytest_cassette_llm.cassette.model import Exchange, Request, Response
from pytest_cassette_llm.recorder.call_log import LoggedCall
from pytest_cassette_llm.recorder.placeholders import placeholder_keys
from pytest_cassette_llm.recorder.playback import Playback
from pytest_cassette_llm.recorder.scripting.steps import FailStep, ReplyStep, Step
from pytest_cassette_llm.recorder.sources import Answer, Question, SourceContext
from pytest_cassette_llm.wire.protocols import Protocol, asks_for_an_answer, find_protocol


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
            # A scripted call needs no key, but an SDK wants one, and only a replay has filled it.
            options = self._context.options
            if is_the_first and options.placeholder_keys and options.mode != "replay":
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
            if protocol is None or not asks_for_an_answer(protocol, request.url):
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
        return Playback(response, question.delivery)

    def _response(self, step: Step, protocol: Protocol, request: Request) -> Response:
        # The writers of all the protocols come with this, and most runs have no script.
        from pytest_cassette_llm.recorder.scripting.responses import ResponseWriter

        writer = ResponseWriter(protocol, request, self._given)
        if isinstance(step, ReplyStep):
            return writer.reply(step)
        # The frames are never those of a recorded answer. That doesn't exist yet while the test is
        # recorded, and the app must see the same in every mode.
        following = next((each for each in self._steps if isinstance(each, ReplyStep)), None)
        if following and step.after_frames is not None:
            self._begun.add(following)
        return writer.failure(step, following)
