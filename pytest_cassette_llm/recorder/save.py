"""What a cassette holds after a run.

A test that replayed before a run must still replay after it, unless it passed on new calls. So:

- A run that has nothing new writes nothing.
- A test that passed keeps exactly the calls that it used, with the errors that it handled. But if
  no live call succeeded, good answers stay where they are.
- A test that failed keeps all that was there, and gains the good answers that it paid for.
- If one of those would take the place of an old answer, on which later turns may rest, they are
  all *set aside*. A replay doesn't play them, and the next run that records goes on from them.
- A *provisional* recording, which is right only together with those in other files, is set aside
  even if it passed. `put_into_effect` replaces the old calls once all of them are complete.
- A test that passed on accepted answers has its new requests in place of the old. All else stays.
- After a merge conflict, a run that records has the calls of both sides as if they were set aside.
- In a file that tests share, the other tests' calls are never touched.
"""

import contextlib
import signal
import threading
import warnings
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from pytest_cassette_llm._errors import CassetteError, printable
from pytest_cassette_llm.cassette.conversations import is_conversation
from pytest_cassette_llm.cassette.matching.staleness import why_stale
from pytest_cassette_llm.cassette.model import Contents, Exchange, own_calls
from pytest_cassette_llm.cassette.redaction.scrubber import notices
from pytest_cassette_llm.cassette.storage import locked, path_to_show, read_file, write_file
from pytest_cassette_llm.cassette.variables.numbering import Numbering
from pytest_cassette_llm.recorder.call_log import CallLog, LoggedCall
from pytest_cassette_llm.recorder.recordings import Recordings
from pytest_cassette_llm.settings import Mode, Settings
from pytest_cassette_llm.wire.messages import ServerTool, StoredState, Thinking

_Used = list[tuple[LoggedCall, Exchange]]  # Each call of the run, and how it would be stored.


def read_for(path: Path, mode: Mode) -> Contents:
    """Return what the cassette holds. A mode that replays nothing can do without a damaged file."""
    try:
        contents = read_file(path) if path.exists() else Contents([])
    except CassetteError:
        if not mode.replays:
            return Contents([])
        merged = _after_a_conflict(path) if mode.records else None
        if merged is None:
            raise
        return merged
    if contents.foreign and mode.records:
        raise CassetteError(
            f"{path_to_show(path)} is another recorder's cassette, which is only ever read. "
            "Convert it with `llm-cassette import`, or record to another path."
        )
    return contents


def _after_a_conflict(path: Path) -> Contents | None:
    """Return the calls of both sides of a merge, set aside so that a test keeps those it uses."""
    from pytest_cassette_llm.cassette.conflicts import both_sides

    sides = both_sides(path)
    if sides is None:
        return None
    ours, theirs = ({(call.test, call.digest) for call in side} for side in sides)
    only_theirs = [call for call in sides[1] if (call.test, call.digest) not in ours]
    calls = sides[0] + _timed_after(sides[0], only_theirs)
    # In a shared file, a test that only one side recorded stays as it is.
    in_conflict = {test for test, _ in ours ^ theirs or ours}
    return Contents(
        [replace(call, set_aside=True) if call.test in in_conflict else call for call in calls]
    )


def afresh_if_stale(settings: Settings, stored: Contents, *, whole: bool = False) -> Settings:
    """Turn the mode `STALE` into `RECORD` with no stale answers, or else into `ALL`.

    A call that rests on a renewed answer shows that in its request, and so is sent too. But through
    state on a server it may do so unseen. Then, or with `whole`, one stale call renews them all.
    """
    if settings.mode is not Mode.STALE:
        return settings
    playable = [call for call in stored.exchanges if not call.set_aside]
    # In an older shared file, a test with no section plays the calls of the others.
    calls = own_calls(playable, settings.owner) or playable
    is_stale = any(why_stale(call, settings.max_age) for call in calls)
    renews_all = is_stale and (whole or not all(map(_is_self_contained, calls)))
    return replace(settings, mode=Mode.ALL if renews_all else Mode.RECORD, renews_stale=True)


def _is_self_contained(call: Exchange) -> bool:
    """Return whether a call is known to ask a model about nothing but what its request holds."""
    prompt = call.prompt
    if prompt is None or prompt.unknown_fields or prompt.options.continues_stored_history:
        return False
    blocks = [block for message in prompt.history for block in message.blocks]
    blocks += prompt.options.unseen
    return not any(
        isinstance(block, StoredState | ServerTool)
        or (isinstance(block, Thinking) and block.stored)
        for block in blocks
    )


def put_into_effect(sections: Iterable[tuple[str, str | None]]) -> None:
    """Replace the calls of each file and owner with those that are set aside for it.

    Nothing is written until all files have been read, and no signal can come between two writes.
    """
    files: dict[Path, Contents] = {}
    for name, owner in sections:
        path = Path(name)
        contents = files.get(path) or read_file(path)
        new = [call for call in contents.exchanges if call.test == owner and call.set_aside]
        if new:
            section = [replace(call, set_aside=False) for call in new]
            files[path] = _with_section(contents, owner, section)
    with _signals_deferred():
        for path, contents in files.items():
            write_file(path, contents)


@contextlib.contextmanager
def _signals_deferred() -> Iterator[None]:
    """Hold Ctrl-C and SIGTERM back until the end of the block."""
    received: list[int] = []
    try:
        with contextlib.ExitStack() as stack:
            if threading.current_thread() is threading.main_thread():
                for number in signal.SIGINT, signal.SIGTERM:
                    before = signal.signal(number, lambda number, _: received.append(number))
                    stack.callback(signal.signal, number, before)
            yield
    finally:
        if received:
            signal.raise_signal(received[0])


class Saver:
    """Writes the cassette of one session. Nothing else in a session touches the file."""

    def __init__(
        self,
        path: Path,
        settings: Settings,
        stored: Contents,
        calls: CallLog,
        recordings: Recordings,
    ) -> None:
        self.is_provisional = False  # Whoever opened the session sets this before it is saved.
        self.awaits_effect = False  # A whole provisional recording has been set aside.
        self.was_shut_out = False  # The old calls were kept, since no live call succeeded.
        self._path = path
        self._settings = settings
        self._stored = stored
        self._calls = calls
        self._recordings = recordings
        self._in_the_file = [call for call in stored.exchanges if call.test == settings.owner]
        self._has_written = False

    @property
    def _old(self) -> list[Exchange]:
        """The calls that were paid for before this run, in this file or in one that was left."""
        return self._in_the_file + self._recordings.moved

    @property
    def _playable(self) -> list[Exchange]:
        return own_calls(self._old, self._settings.owner)

    @property
    def renews_answers(self) -> bool:
        """Whether the app got new answers in place of those that a plain replay still gives."""
        if not self._playable or not self._settings.mode.records:
            return False
        is_live = any(call.recording is None for call in self._calls.as_begun())
        if is_live and (self._settings.mode is Mode.ALL or self.is_provisional):
            return True
        return any(call.set_aside for call in self._recordings.played)

    def save(self, *, passed: bool, final: bool = True) -> None:
        """Write the cassette, if the run changes it.

        A fixture saves after its set-up too. That is not `final`, since its teardown is to come.
        """
        self.awaits_effect = False
        if self._settings.mode.accepts and passed and final:
            self._save_accepted()
        elif self._settings.mode.accepts and self._recordings.moved:
            self._write(self._old)  # These are for its very requests, however the test fares.
        if not self._settings.mode.records:
            return
        if not any(self._is_news(call, passed) for call in self._calls.as_begun()):
            return
        used = self._used()
        section = self._after_a_pass(used, final) if passed else self._after_a_failure(used)
        if section != self._in_the_file or self._has_written:
            self._write(section)
            self._has_written = True

    def _save_accepted(self) -> None:
        recordings, owner = self._recordings, self._settings.owner
        if not (recordings.replaced or recordings.unanswered or recordings.moved):
            return
        # What was moved here takes the place of what the test no longer asks.
        kept = [call for call in self._old if call in recordings.played or not recordings.moved]
        section = [recordings.replaced.get(call, call) for call in kept]
        # What the test has borrowed is copied, since other tests may need it as it is.
        for call in recordings.exchanges:
            if call.test != owner and call in recordings.played:
                copy = recordings.replaced.get(call) or recordings.bindings.filled(call)
                section.append(replace(copy, test=owner))
        section += [replace(call, test=owner) for call in recordings.unanswered]
        self._write(section)

    def _is_news(self, call: LoggedCall, passed: bool) -> bool:
        recording = call.recording
        if recording is None:
            return call.exchange is not None
        if recording in self._recordings.moved:
            return True
        is_borrowed = recording.test not in (None, self._settings.owner)
        return passed and (recording.set_aside or is_borrowed)

    def _used(self) -> _Used:
        """Return this run's calls as its own. Those that no test owns stay where they are."""
        owner = self._settings.owner
        used = []
        for call, exchange in self._calls.to_store():
            if call.recording is None:
                used.append((call, replace(exchange, test=owner)))
            elif call.recording.test is not None or owner is None:
                # Its stand-ins are numbered again with the new calls', so it gets their values.
                filled = self._recordings.bindings.filled(exchange)
                used.append((call, replace(filled, test=owner)))
        return used

    def _after_a_pass(self, used: _Used, final: bool) -> list[Exchange]:
        error = self._error_that_shut_it_out(used)
        self.was_shut_out = error is not None
        if error:
            if final:
                self._warn(
                    f"{path_to_show(self._path)} was left as it is, since no live call succeeded "
                    f"({error}). Check the key and the server, or delete it to record the error."
                )
            return self._old
        new = [exchange for _, exchange in used]
        if self.is_provisional and self._playable:
            self.awaits_effect = final
            return self._playable + [replace(call, set_aside=True) for call in new]
        return new if final else new + self._not_yet_reached(new)

    def _error_that_shut_it_out(self, used: _Used) -> str | None:
        """Return the first error, if all live calls failed and good answers would be lost to them.

        An app with a fallback passes its test with a wrong key, a spent quota or an outage too.
        """
        live = [exchange for call, exchange in used if call.recording is None]
        # A tool that answers says nothing about the provider.
        live = [call for call in live if call.protocol and not call.is_mcp] or live
        lost = [call for call in self._playable if call not in self._recordings.played]
        if live and all(map(_error_of, live)) and not all(map(_error_of, lost)):
            return _error_of(live[0])
        return None

    def _not_yet_reached(self, new: list[Exchange]) -> list[Exchange]:
        """Return the old calls that this run has neither played nor sent again."""
        met = {old for call in new for old in self._recordings.equal_to(call.request)}
        return _timed_after(new, [call for call in self._playable if call not in met])

    def _after_a_failure(self, used: _Used) -> list[Exchange]:
        good = [(call, exchange) for call, exchange in used if _can_be_resumed(exchange)]
        live = [exchange for call, exchange in good if call.recording is None]
        if not live:
            return self._old
        played = self._recordings.played
        resumed = any(call.set_aside for call in played)
        displaces = any(set(self._recordings.equal_to(new.request)) - played for new in live)
        if not (resumed or displaces):
            old = set(self._old)
            added = [exchange for call, exchange in good if call.recording not in old]
            return self._old + _timed_after(self._old, added)
        self._warn(
            f"{path_to_show(self._path)} still replays its old answers, since the run did not "
            "pass. The new ones are set aside in it. "
            f"To go on from them: {self._settings.command(Mode.RECORD)}"
        )
        return self._playable + [replace(exchange, set_aside=True) for _, exchange in good]

    def _write(self, section: list[Exchange]) -> None:
        recordings, owner = self._recordings, self._settings.owner
        scrubber, bindings = recordings.matcher.scrubber, recordings.bindings
        scrubber.secrets.learn_environment()
        # The old calls that were played get this run's values, to agree with the new ones.
        unplayed = set(self._in_the_file) - recordings.played
        case = recordings.neighbours.case if recordings.neighbours else None
        section = [
            call
            if call in unplayed
            else replace(bindings.filled(call) if call in recordings.played else call, case=case)
            for call in section
        ]
        scrubbed = scrubber.exchanges(section)
        numbering = Numbering(recordings.matcher.variables, bindings.stand_ins(owner))
        hidden = numbering.hide(scrubbed)
        with locked(self._path) if owner else contextlib.nullcontext():
            if owner:
                # Another worker may have saved its own tests to a shared file in the meantime.
                contents = _with_section(read_for(self._path, self._settings.mode), owner, hidden)
            else:
                contents = replace(self._stored, exchanges=hidden)
            write_file(self._path, contents)
        # These come last, so that a run that turns warnings into errors loses no call.
        removed = notices(zip(section, scrubbed, strict=True), scrubber.secrets)
        for notice in [*removed, *numbering.notices()]:
            self._warn(f"{path_to_show(self._path)}: {notice}")
        if call := self._calls.mistakable():
            self._warn(
                f"{path_to_show(self._path)}: equal requests to "
                f"{recordings.matcher.shown_url(call.request.url)} were sent side by side, by "
                "callers that can't be told apart. A replay answers them in the order in which "
                "they arrive. To keep each with its own answer, make them differ, as with a seed."
            )

    def _warn(self, message: str) -> None:
        secrets = self._recordings.matcher.scrubber.secrets
        warnings.warn(printable(secrets.text(message)), stacklevel=1)


def _with_section(contents: Contents, owner: str | None, section: list[Exchange]) -> Contents:
    sections: dict[str | None, list[Exchange]] = {}
    for call in contents.exchanges:
        sections.setdefault(call.test, []).append(call)
    sections[owner] = section
    return replace(contents, exchanges=[call for calls in sections.values() for call in calls])


def _error_of(exchange: Exchange) -> str | None:
    response = exchange.response
    # A 200 can end in an error event. A body that was closed early can't be read, which is none.
    if response.problem or response.cut or is_conversation(exchange):
        return response.problem
    return exchange.reply.error


def _can_be_resumed(exchange: Exchange) -> bool:
    """Return whether a call is worth keeping from a failed test, whose cause it might else be."""
    was_given_up = exchange.timing and exchange.timing.gave_up and exchange.response.cut
    # No later run could go on from a conversation that broke off, so it would only be in the way.
    return not (is_conversation(exchange) or was_given_up or _error_of(exchange))


def _timed_after(earlier: Sequence[Exchange], later: Sequence[Exchange]) -> list[Exchange]:
    """Return `later`, moved in time so that calls of two runs don't seem to have overlapped."""
    ends = [call.timing.sent + call.timing.ended for call in earlier if call.timing]
    shift = max(ends, default=-1) + 1
    return [
        replace(call, timing=call.timing and replace(call.timing, sent=call.timing.sent + shift))
        for call in later
    ]
