"""This module matches what an app sends against a recorded conversation. Nothing here waits.

A message is matched as a request's body is. Each thread or task must send its messages in their
recorded order, but how those of two are interleaved is chance, and may differ.
"""

from collections import deque
from dataclasses import replace
from typing import Any

from pytest_cassette_llm._errors import CassetteError
from pytest_cassette_llm.cassette.conversations import sent_messages, with_messages
from pytest_cassette_llm.cassette.matching.difference import Difference, first_differences, size
from pytest_cassette_llm.cassette.matching.fingerprint import differ_only_in_secrets
from pytest_cassette_llm.cassette.model import Exchange, Request, Response
from pytest_cassette_llm.recorder.recordings import Recordings
from pytest_cassette_llm.wire import socket_frames
from pytest_cassette_llm.wire.parts import Body


class RecordedConversation:
    """A recorded conversation, and how far it has been played. A place is an index of a frame."""

    def __init__(self, recording: Exchange, handshake: Request, recordings: Recordings) -> None:
        """Raise `CassetteError` if an edit has damaged the recording."""
        self.recording = recording
        self.place = 0
        """Every frame before this one has been played."""
        self._handshake = handshake
        self._recordings = recordings
        self._frames = recording.response.chunks
        self._words = [socket_frames.split(frame)[0] for frame in self._frames]
        places = [place for place, word in enumerate(self._words) if word in socket_frames.SENT]
        messages = sent_messages(recording.request)
        self._check(len(places), len(messages))
        self._expected = dict(zip(places, messages, strict=True))
        """These messages have not been sent yet."""
        self._by_sender: dict[bytes, deque[int]] = {}
        for place in places:
            sender = socket_frames.split(self._frames[place])[1]
            self._by_sender.setdefault(sender, deque()).append(place)
        self._sent: dict[int, Any] = {}
        self._given: dict[int, bytes] = {}

    def _check(self, marks: int, messages: int) -> None:
        if marks != messages:
            raise CassetteError(f"it lists {messages} sent message(s), but its frames mark {marks}")
        for number, word in enumerate(self._words, 1):
            if word == socket_frames.CLOSE:
                try:
                    socket_frames.read_close(self._frames[number - 1])
                except ValueError:
                    raise CassetteError(f"its frame {number} has no close code") from None
            elif word not in (*socket_frames.SENT, *socket_frames.RECEIVED):
                raise CassetteError(f"its frame {number} begins with no word that frames have")

    @property
    def sent_count(self) -> int:
        """This is how many messages have been matched."""
        return len(self._sent)

    @property
    def awaited(self) -> Any:
        """This is the message that holds up the next frame, or `None` if none does."""
        return self._expected.get(self.place)

    @property
    def has_a_frame_due(self) -> bool:
        """This says whether the app may be given the frame at `place`."""
        return self.place < len(self._frames) and self.place not in self._expected

    @property
    def server_close(self) -> socket_frames.Close | None:
        """This is how the server closed the connection, if it did."""
        if socket_frames.CLOSE not in self._words[-1:]:
            return None
        return socket_frames.read_close(self._frames[-1])

    @property
    def is_all_sent(self) -> bool:
        """This says whether the app has sent every recorded message."""
        return not self._expected

    def match(self, message: Any) -> str | None:
        """Play a message, and return the word of its frame, or `None` if it is not expected."""
        sent = self._as_request(message)
        for sender, places in self._senders():
            recorded = self._part(self._as_request(self._expected[places[0]]))
            if self._is_equal(recorded.request, sent) and self._bind(recorded, sent):
                place = places.popleft()
                if not places:
                    del self._by_sender[sender]
                del self._expected[place]
                self._sent[place], self._given[place] = message, self._frames[place]
                self._pass_sent_frames()
                return self._words[place]
        return None

    def take_frame(self) -> bytes:
        """Play the frame that is due, and return it with this run's values of variables."""
        recorded = self._part(self._handshake, self._frames[self.place])
        [frame] = self._recordings.bindings.play(recorded, self._handshake).response.chunks
        self._given[self.place] = frame
        self.place += 1
        self._pass_sent_frames()
        return frame

    def closest(self, message: Any) -> list[Difference] | None:
        """Return how a message differs from the likeliest one, or `None` if none is expected."""
        view = self._view(self._as_request(message))
        candidates = []
        for _, places in self._senders():
            recorded = self._view(self._as_request(self._expected[places[0]]))
            candidates.append(first_differences(recorded, view))
        return min(candidates, key=lambda found: (len(found), sum(map(size, found))), default=None)

    def played(self) -> Exchange:
        """Return the conversation as far as it has been played, with the messages as sent now."""
        messages = [self._sent[place] for place in sorted(self._sent)]
        frames = tuple(self._given[place] for place in sorted(self._given))
        response = replace(self.recording.response, chunks=frames)
        request = with_messages(self._handshake, messages)
        return replace(self.recording, request=request, response=response)

    def _senders(self) -> list[tuple[bytes, deque[int]]]:
        """Return each sender with the places of its unsent messages, the one that is due first."""
        return sorted(self._by_sender.items(), key=lambda entry: entry[1][0])

    def _pass_sent_frames(self) -> None:
        while self.place in self._sent:
            self.place += 1

    def _as_request(self, message: Any) -> Request:
        return replace(self._handshake, kind="json", parts=Body.of(message))

    def _part(self, request: Request, *frames: bytes) -> Exchange:
        """Return a part of the recording as an exchange, which is what variables are bound in."""
        response = Response(socket_frames.SWITCHED, chunks=frames)
        return Exchange(request, response, test=self.recording.test)

    def _view(self, request: Request) -> dict[str, Any]:
        return self._recordings.matcher.view(request)

    def _is_equal(self, recorded: Request, sent: Request) -> bool:
        matcher = self._recordings.matcher
        if recorded.parts.same_as(sent.parts) or matcher.key(recorded) == matcher.key(sent):
            return True
        return differ_only_in_secrets(self._view(recorded), self._view(sent), any_word=False)

    def _bind(self, recorded: Exchange, sent: Request) -> bool:
        """Bind the variables of a message, unless they repeat in another way than was recorded."""
        bindings = self._recordings.bindings
        if not bindings.fits(recorded, sent):
            return False
        bindings.play(recorded, sent)
        return True
