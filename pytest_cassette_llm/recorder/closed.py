"""This module holds the sessions that stand in where a call comes too late for any cassette."""

from collections import deque
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from pytest_cassette_llm._errors import CassetteMiss
from pytest_cassette_llm.cassette.model import Contents, Request
from pytest_cassette_llm.recorder.handler import RequestHead
from pytest_cassette_llm.recorder.ordering import Caller
from pytest_cassette_llm.recorder.routing import (
    is_a_model_call,
    is_a_model_socket,
    may_be_a_model_call,
)
from pytest_cassette_llm.recorder.session import Session
from pytest_cassette_llm.recorder.sources import Answer, Question
from pytest_cassette_llm.settings import Settings

if TYPE_CHECKING:
    from pytest_cassette_llm.recorder.websocket import Connection

refusals: deque[str] = deque(maxlen=1000)
"""These are the messages of the latest refusals. No test is left to fail, so the run warns."""


class ClosedSession(Session):
    """A session with no file, which refuses every request that a cassette would hold."""

    def __init__(self, settings: Settings, reason: str) -> None:
        """`reason` completes the sentence "The request was not sent: ..."."""
        super().__init__(Path(), replace(settings, miss_type=_noted), Contents([]))
        self._reason = reason
        self._sources = []

    def _connection_for(self, question: Question) -> None:
        return None

    def _miss(self, request: Request, caller: str | None = None) -> CassetteMiss:
        url = self._matcher.shown_url(request.url)
        return self._misses.add(f"{request.method} {url} was not sent: {self._reason}")


class ModelCallBarrier(ClosedSession):
    """A session that refuses model calls only.

    It is on while no test runs, which is when other plugins upload their results.
    """

    def ignores(self, host: str, port: int | None) -> bool:
        """Return true, since a bare connection can't be told from another plugin's."""
        return True

    def may_answer(self, head: RequestHead) -> bool:
        return may_be_a_model_call(*head) and self._router.may_want(*head)

    def answer(
        self, head: RequestHead, content: bytes, caller: Caller | None, *, sync: bool
    ) -> Answer | None:
        if not is_a_model_call(*head, content):
            return None
        return super().answer(head, content, caller, sync=sync)

    def open_socket(
        self, head: RequestHead, caller: Caller | None, *, sync: bool
    ) -> "Connection | None":
        if not is_a_model_socket(head):
            return None
        return super().open_socket(head, caller, sync=sync)


def _noted(message: str) -> CassetteMiss:
    error = CassetteMiss(message)
    refusals.append(str(error))
    return error
