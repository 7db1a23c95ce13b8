"""Answer a batch of embeddings text by text, when no recording has just that batch.

A cassette only ever holds batches as they were sent to the provider. The app's batch is put
together from those, and a run that records sends one smaller batch for the texts that are new.
So adding a document adds one call to the file, and leaves the others as they are.

Like a whole call, a text is played as often as it was recorded.
"""

from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple

from pytest_cassette_llm.cassette.matching.fingerprint import text_keys
from pytest_cassette_llm.cassette.model import Exchange, Response
from pytest_cassette_llm.recorder.answers import Playback
from pytest_cassette_llm.recorder.call_log import LoggedCall
from pytest_cassette_llm.recorder.handler import Answer, header
from pytest_cassette_llm.recorder.recordings import Recordings
from pytest_cassette_llm.recorder.sources import PendingCall, RecordedSource, Source, SourceContext
from pytest_cassette_llm.settings import Mode
from pytest_cassette_llm.wire.embeddings import Batch, Vectors, read_vectors, write_vectors
from pytest_cassette_llm.wire.json_values import encode

# Any other header of a recorded reply may describe its own body, such as its length or its tokens.
_KEPT_HEADERS = ("content-type",)


class _Vector(NamedTuple):
    """The place of one text's vector in a reply."""

    reply: Exchange
    vectors: Vectors
    place: int


class EmbeddingsSource:
    """Answers a batch of which the cassette holds some texts, or all."""

    def __init__(
        self,
        context: SourceContext,
        recordings: Recordings,
        recorded: RecordedSource,
        network: Source | None,
    ) -> None:
        self._context = context
        self._recordings = recordings
        self._recorded = recorded
        # After a rename, `expected` becomes another file's calls, which must be claimed one by one.
        self._own = recordings.expected
        self._sources_for_the_rest = [recorded, network] if network else [recorded]
        self._unplayed: dict[str, deque[_Vector]] = {}
        self._last: dict[str, _Vector] = {}
        self._indexed: set[Exchange] = set()
        self._drawn_on: set[Exchange] = set()

    def answer(self, pending: PendingCall) -> Answer | None:
        batch = pending.request._batch
        if batch is None:
            return None
        keys = text_keys(self._context.matcher, pending.request)
        for recording in [*self._own, *self._recordings.moved]:
            self._index(recording)
        found = [self._take(key, pending) or self._follow(key, pending) for key in keys]

        def give_back() -> None:
            for key, vector in reversed(list(zip(keys, found, strict=True))):
                if vector:
                    self._unplayed[key].appendleft(vector)

        if not any(found):
            return None
        answer = _Assembled(self._context, pending, batch, found, give_back)
        missing = [text for text, vector in zip(batch.texts, found, strict=True) if not vector]
        if missing:
            answer.rest = self._answer_for_the_rest(pending, encode(batch.of(missing).value))
            if answer.rest is None:
                give_back()
                return None
        self._log(answer)
        return answer

    def _index(self, recording: Exchange) -> None:
        batch, response = recording.request._batch, recording.response
        if recording in self._indexed or batch is None or response.problem or response.cut:
            return
        self._indexed.add(recording)
        if vectors := read_vectors(response.content, len(batch.texts)):
            for place, key in enumerate(text_keys(self._context.matcher, recording.request)):
                self._last[key] = _Vector(recording, vectors, place)
                self._unplayed.setdefault(key, deque()).append(self._last[key])

    def _follow(self, key: str, pending: PendingCall) -> _Vector | None:
        """Take a text's vector from a batch that a renamed test or a shifted case has left."""
        if self._context.misses.is_expected:
            return None
        caller = pending.delivery.caller.name
        while moved := self._recordings.follow(pending.request, caller, text_key=key):
            self._index(moved)
            if vector := self._take(key, pending):  # The provider may have refused that batch.
                return vector
        return None

    def _take(self, key: str, pending: PendingCall) -> _Vector | None:
        recordings = self._recordings
        for vector in self._unplayed.get(key, ()):
            was_played_whole = (
                vector.reply in recordings.played and vector.reply not in self._drawn_on
            )
            if not was_played_whole and self._headers_agree(vector, pending):
                self._unplayed[key].remove(vector)
                return vector
        last = self._last.get(key) if self._context.settings.allow_repeats else None
        return last if last and self._headers_agree(last, pending) else None

    def _headers_agree(self, vector: _Vector, pending: PendingCall) -> bool:
        return self._context.matcher.headers_agree(vector.reply.request, pending.request)

    def _answer_for_the_rest(
        self, pending: PendingCall, content: bytes
    ) -> tuple[Answer, LoggedCall] | None:
        """Return the answer to a smaller batch. One that the provider refused is recorded too."""
        if header(pending.outgoing.head.headers, "authorization").startswith("AWS4-"):
            return None  # The signature is for the whole body.
        smaller = pending.with_body(content, self._context.matcher)
        for source in self._sources_for_the_rest:
            if answer := source.answer(smaller):
                return answer, self._context.calls.withdraw()
        return None

    def _log(self, answer: "_Assembled") -> None:
        """Log the batches that an answer draws on, in the order that they have in the file."""
        recordings, drawn = self._recordings, answer.recordings
        in_file_order = dict.fromkeys([*recordings.expected, *recordings.moved, *drawn])
        for recording in filter(drawn.__contains__, in_file_order):
            recordings.played.add(recording)
            self._drawn_on.add(recording)
            self._recorded.pass_over(recording)
            self._context.calls.add(LoggedCall(recording, recording, part_of=answer))
        if answer.rest:
            _, call = answer.rest
            call.part_of = answer
            self._context.calls.add(call)


class _Assembled(Answer):
    """The answer to the app's batch. If the smaller batch fails, its answer is passed on."""

    def __init__(
        self,
        context: SourceContext,
        pending: PendingCall,
        batch: Batch,
        found: Sequence[_Vector | None],
        give_back: Callable[[], None],
    ) -> None:
        self.rest: tuple[Answer, LoggedCall] | None = None
        self.recordings = dict.fromkeys(vector.reply for vector in found if vector)
        self.exchange: Exchange | None = None
        self._context = context
        self._pending = pending
        self._batch = batch
        self._found = found
        self._give_back = give_back
        self._playback: Answer | None = None

    async def start(self) -> None:
        try:
            self.exchange = await self._assemble()
        finally:
            if self.exchange is None:
                self._give_back()  # The app may try again.
                failed = self.rest and self.rest[1].exchange
                self.exchange = failed and replace(failed, request=self._pending.request)
        assert self.exchange
        pending = self._pending
        self._playback = Playback(self.exchange.response, pending.outgoing, pending.delivery)
        await self._playback.start()
        self.status, self.headers = self._playback.status, self._playback.headers

    async def _assemble(self) -> Exchange | None:
        found = list(self._found)
        if self.rest:
            answer, call = self.rest
            await answer.start()
            try:
                content = await answer.read_all()
            finally:
                await answer.close()
            gaps = [index for index, vector in enumerate(found) if vector is None]
            if call.exchange is None or call.exchange.response.problem:
                return None
            vectors = read_vectors(content, len(gaps))
            if vectors is None:
                self._refuse_unless_an_error(call.exchange)
                return None
            for place, index in enumerate(gaps):
                found[index] = _Vector(call.exchange, vectors, place)
        rows = [vector for vector in found if vector]
        content = write_vectors([(row.vectors, row.place) for row in rows], self._batch)
        parts = tuple(dict.fromkeys([*self.recordings, *(row.reply for row in rows)]))
        first = parts[0].response
        headers = {name: first.headers[name] for name in _KEPT_HEADERS if name in first.headers}
        return Exchange(
            self._pending.request,
            Response(first.status, headers, (content,)),
            recorded_at=min(filter(None, (part.recorded_at for part in parts)), default=None),
            accepted=next(filter(None, (part.accepted for part in parts)), None),
            drawn_from=parts,
        )

    def _refuse_unless_an_error(self, smaller: Exchange) -> None:
        """Keep the app from taking the vectors of a smaller batch for those of its first texts."""
        if smaller.response.status in range(200, 300) and not smaller.reply.error:
            context = self._context
            raise context.misses.add(
                f"POST {context.matcher.shown_url(smaller.request.url)} was sent with only the new "
                "texts of a batch, and its answer doesn't give a vector for each.\n"
                f"To record the whole batch: {context.settings.command(Mode.ALL)}"
            )

    async def read(self) -> bytes:
        return await self._playback.read() if self._playback else b""

    async def close(self) -> None:
        if answer := self._playback or (self.rest and self.rest[0]):
            await answer.close()

    def abandon(self) -> None:
        if self.rest:
            self.rest[0].abandon()
