"""This module words and notes the misses of a replayed WebSocket conversation.

No mode can go on live from the middle of one, since the server has none of its state. So a miss
in one says to record the test afresh.
"""

from typing import Any

from pytest_cassette_llm._errors import CassetteError, CassetteMiss
from pytest_cassette_llm.cassette.model import Request
from pytest_cassette_llm.recorder.recordings import Recordings
from pytest_cassette_llm.recorder.sockets.recorded_conversation import RecordedConversation
from pytest_cassette_llm.recorder.sources import SourceContext
from pytest_cassette_llm.wire.json_values import string

_LONGEST_NAME = 60


class SocketMisses:
    """The misses of one connection. Each method returns the exception to raise."""

    def __init__(self, context: SourceContext, handshake: Request) -> None:
        self._context = context
        self._handshake = handshake

    def unrecorded(self, recordings: Recordings) -> CassetteMiss:
        """Note a handshake for which no recording is left, and list those that the test has."""
        context = self._context
        lines = context.diagnosis.heading("this WebSocket is not recorded", self._handshake)
        for each in recordings.expected:
            if each.request.url.startswith("ws"):
                line = f"  recorded  {context.matcher.shown_url(each.request.url)}"
                if each.request.counted_headers:
                    line += f" with the headers {each.request.counted_headers}"
                lines.append(f"{line} (used up)" if each in recordings.played else line)
        lines.append(f"Nothing was sent. To record it: {context.options.command('record')}")
        return context.misses.add("\n".join(lines))

    def unexpected(self, conversation: RecordedConversation, message: Any) -> CassetteMiss:
        """Note a message that the recording doesn't have at this point."""
        which = f"WebSocket message {conversation.sent_count + 1} ({_name(message)})"
        found = conversation.closest(message)
        if found is None:
            return self._add(f"{which} comes after the last one that was recorded")
        if not found:
            return self._add(f"the values of variables in {which} repeat in another way")
        where, details = self._context.diagnosis.describe(found)
        return self._add(f"{which} changed at {where}", *details)

    def stalled(self, conversation: RecordedConversation) -> CassetteMiss:
        """Note that the app waits for a message that will never be due."""
        if conversation.awaited is None:
            return self._add("the app waits for more from a WebSocket than was recorded")
        return self._add(
            f"the app waits on a WebSocket, but has not sent message {conversation.sent_count + 1} "
            f"({_name(conversation.awaited)}), which came first while it was recorded"
        )

    def unreadable(self, error: CassetteError) -> CassetteMiss:
        """Note a message that is past a limit."""
        return self._add(f"a WebSocket message can't be matched: {error}")

    def damaged(self, error: CassetteError) -> CassetteMiss:
        """Note a recording that an edit has made unplayable."""
        return self._add(f"the recorded WebSocket conversation is damaged: {error}")

    def _add(self, reason: str, *details: str) -> CassetteMiss:
        context = self._context
        lines = [
            *context.diagnosis.heading(reason, self._handshake),
            *details,
            "Nothing was sent. A conversation can't go on live from the middle of a replay.",
            f"To record it afresh: {context.options.command('all')}",
        ]
        return context.misses.add("\n".join(lines))


def _name(message: Any) -> str:
    """Return what kind of message this is: OpenAI's have a type, and Gemini's a single field."""
    if not isinstance(message, dict):
        return "not a JSON object"
    name = string(message.get("type")) or ", ".join(message)
    return name[:_LONGEST_NAME]
