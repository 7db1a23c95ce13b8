"""This module turns a step of a script into a response in the protocol of the request."""

import http.client
from dataclasses import replace

from pytest_cassette_llm._errors import CassetteError
from pytest_cassette_llm._wording import counted
from pytest_cassette_llm.cassette.model import Request, Response
from pytest_cassette_llm.recorder.delays import without_delay
from pytest_cassette_llm.recorder.scripting.steps import (
    BREAK,
    DISCONNECT,
    TIMEOUT,
    FailStep,
    ReplyStep,
)
from pytest_cassette_llm.wire.protocols import Protocol, requested_model
from pytest_cassette_llm.wire.protocols.writers import WRITERS
from pytest_cassette_llm.wire.protocols.writing import Asked, Draft, DraftCall, Writer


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
