"""This module decides whether a WebSocket is replayed or opened live, from its handshake alone."""

from dataclasses import replace

from pytest_cassette_llm._errors import CassetteError
from pytest_cassette_llm.cassette.conversations import is_conversation
from pytest_cassette_llm.cassette.matching.fingerprint import header_differences
from pytest_cassette_llm.cassette.model import Exchange, Request
from pytest_cassette_llm.recorder.call_log import LoggedCall
from pytest_cassette_llm.recorder.misses import SocketMisses
from pytest_cassette_llm.recorder.playback import Playback
from pytest_cassette_llm.recorder.recordings import Recordings
from pytest_cassette_llm.recorder.sockets.recorded_conversation import RecordedConversation
from pytest_cassette_llm.recorder.sockets.socket_capture import SocketCapture
from pytest_cassette_llm.recorder.sockets.socket_playback import SocketPlayback
from pytest_cassette_llm.recorder.sources import LiveSource, Question, SourceContext

Connection = SocketPlayback | SocketCapture | Playback
"""A `Playback` is a handshake that was refused, or that failed."""


class SocketSource:
    """This source answers the handshakes of one session."""

    def __init__(self, context: SourceContext, recordings: Recordings) -> None:
        self._context = context
        self._recordings = recordings

    def answer(self, question: Question) -> Connection | None:
        """Log the connection and return it, or raise a miss.

        The miss of an empty cassette is like any other, and is left to the caller with `None`.
        """
        context = self._context
        if context.options.mode in ("replay", "record"):
            recording = self._take(question)
            if recording:
                return self._replay(recording, question)
        if context.options.mode == "replay" or context.misses.is_expected:
            if not self._recordings.exchanges:
                return None
            raise SocketMisses(context, question.request).unrecorded(self._recordings)
        capture = SocketCapture(
            question.request, question.delivery, context.misses.add, context.options.may_send
        )
        LiveSource(context).admit(question, capture)
        return capture

    def _take(self, question: Question) -> Exchange | None:
        """Return the test's next recording of this handshake, and note that it has been played."""
        recordings, caller = self._recordings, question.delivery.caller.name
        equal = [each for each in recordings.expected if self._is_for(each, question.request)]
        waiting = [each for each in equal if each not in recordings.played]
        # Connections that were open together each get the conversation that their caller had.
        own = [each for each in waiting if each.caller == caller]
        repeated = equal[-1:] if self._context.options.allow_repeats else []
        found = next(iter(own or waiting or repeated), None)
        if found:
            recordings.played.add(found)
        return found

    def _is_for(self, recording: Exchange, handshake: Request) -> bool:
        matcher = self._context.matcher
        recorded = replace(recording.request, kind=None, parts=handshake.parts)
        if matcher.key(recorded) != matcher.key(handshake):
            return False
        return not header_differences(recorded, handshake, matcher)

    def _replay(self, recording: Exchange, question: Question) -> Connection:
        context, handshake, delivery = self._context, question.request, question.delivery
        bindings = self._recordings.bindings
        if not is_conversation(recording):
            played = bindings.play(recording, handshake)
            context.calls.add(LoggedCall(played, recording, delivery))
            return Playback(played.response, delivery)
        # The URL may hold variables. The frames are filled in one by one, as their values come.
        no_frames = replace(recording.response, chunks=())
        bindings.play(replace(recording, response=no_frames), handshake)
        misses = SocketMisses(context, handshake)
        try:
            conversation = RecordedConversation(recording, handshake, self._recordings)
        except CassetteError as error:
            raise misses.damaged(error) from None
        playback = SocketPlayback(conversation, delivery, context.options, misses)
        context.calls.add(LoggedCall(playback, recording, delivery))
        return playback
