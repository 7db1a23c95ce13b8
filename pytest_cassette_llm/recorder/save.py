"""This module reads a session's cassette, and decides what it holds after the run.

A test that replayed before a run must still replay after it, unless it passed on new calls. So:

- A run that has nothing new writes nothing.
- A test that passed keeps exactly the calls that it used, with the errors that it handled.
- A test that failed keeps all that was there, and gains the good answers that it paid for.
- If one of those would take the place of an old answer, on which later turns may rest, they are
  all set aside. A replay doesn't play them, and the next run that records goes on from them.
- A test that passed on accepted answers has its new requests in place of the old. All else stays.
- In a file that tests share, the other tests' calls are never touched.

This module decides which tests `--llm-record=stale` records afresh.
"""

import contextlib
import warnings
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from pytest_cassette_llm._errors import CassetteError, printable
from pytest_cassette_llm.cassette.conversations import is_conversation
from pytest_cassette_llm.cassette.matching.staleness import why_stale
from pytest_cassette_llm.cassette.model import Contents, Exchange, own_calls
from pytest_cassette_llm.cassette.redaction.scrubber import notices
from pytest_cassette_llm.cassette.storage import locked, path_to_show, read_file, write_file
from pytest_cassette_llm.cassette.variables.numbering import with_stand_ins
from pytest_cassette_llm.recorder.call_log import CallLog, LoggedCall
from pytest_cassette_llm.recorder.recordings import Recordings
from pytest_cassette_llm.settings import Mode, Settings

_Used = list[tuple[LoggedCall, Exchange]]


def read_for(path: Path, mode: Mode) -> Contents:
    """Return what the cassette holds. A mode that replays nothing can do without a damaged file."""
    try:
        contents = read_file(path) if path.exists() else Contents([])
    except CassetteError:
        if mode.replays:
            raise
        return Contents([])
    if contents.foreign and mode.records:
        raise CassetteError(
            f"{path_to_show(path)} is another recorder's cassette, which is only ever read. "
            "Convert it with `llm-cassette import`, or record to another path."
        )
    return contents


class Saver:
    """This writes the cassette of one session. Nothing else in a session touches the file."""

    def __init__(
        self,
        path: Path,
        settings: Settings,
        stored: Contents,
        calls: CallLog,
        recordings: Recordings,
    ) -> None:
        self._path = path
        self._settings = settings
        self._stored = stored
        self._calls = calls
        self._recordings = recordings
        self._old = [each for each in stored.exchanges if each.test == settings.owner]
        self._has_written = False

    def save(self, *, passed: bool, final: bool = True) -> None:
        """Write the cassette, if the run changes it.

        A fixture saves after its set-up too. That is not `final`, since its teardown is to come.
        """
        if self._settings.mode.accepts and passed and final:
            self._save_accepted()
        if not self._settings.mode.records:
            return
        if not any(self._is_news(call, passed) for call in self._calls.as_begun()):
            return
        used = self._used()
        if not passed:
            own = self._after_a_failure(used)
        elif self._was_shut_out(used, warn=final):
            own = self._old
        else:
            own = [exchange for _, exchange in used]
            if not final:
                own += self._not_yet_reached(used)
        if own != self._old or self._has_written:
            self._write(own, used if passed else None)
            self._has_written = True

    def _save_accepted(self) -> None:
        recordings, owner = self._recordings, self._settings.owner
        if not (recordings.replaced or recordings.unanswered):
            return
        own = [recordings.replaced.get(each, each) for each in self._old]
        # What the test has borrowed is copied, since other tests may need it as it is.
        for each in recordings.exchanges:
            if each.test != owner and each in recordings.played:
                call = recordings.replaced.get(each) or recordings.bindings.filled(each)
                own.append(replace(call, test=owner))
        own += [replace(each, test=owner) for each in recordings.unanswered]
        self._write(own, [])

    def _is_news(self, call: LoggedCall, passed: bool) -> bool:
        recording = call.recording
        if recording is None:
            return call.exchange is not None
        # A format 1 file isn't rewritten merely to copy a call from one test to another.
        borrowed = recording.test not in (None, self._settings.owner) and recording.timing
        return passed and bool(recording.set_aside or borrowed)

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

    def _not_yet_reached(self, used: _Used) -> list[Exchange]:
        """Return the old calls that this run has neither played nor sent again."""
        met = {each for _, new in used for each in self._recordings.equal_to(new.request)}
        rest = [each for each in self._old if each not in met and not each.set_aside]
        return _timed_after([exchange for _, exchange in used], rest)

    def _was_shut_out(self, used: _Used, *, warn: bool) -> bool:
        """Return whether good answers would be lost to a wrong key or a server that is down.

        An app with a fallback passes its test then too.
        """
        live = [exchange.response for call, exchange in used if call.recording is None]
        lost = [each for each in self._old if each not in self._recordings.played]
        if not all(each.problem for each in live) or all(each.response.problem for each in lost):
            return False
        problems = [each.problem for each in live if each.status in (None, 401, 403)]
        if problems and warn:
            self._warn(
                f"{path_to_show(self._path)} was left as it is, since no live call got through "
                f"({problems[0]}). Check the key and the server, or delete it to record the error."
            )
        return bool(problems)

    def _after_a_failure(self, used: _Used) -> list[Exchange]:
        good = [(call, exchange) for call, exchange in used if _is_a_good_answer(exchange)]
        live = [exchange for call, exchange in good if call.recording is None]
        if not live:
            return self._old
        played = self._recordings.played
        resumed = any(each.set_aside for each in played)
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
        kept = [each for each in self._old if not each.set_aside]
        return kept + [replace(exchange, set_aside=True) for _, exchange in good]

    def _write(self, own: list[Exchange], used: _Used | None) -> None:
        scrubber, owner = self._recordings.matcher.scrubber, self._settings.owner
        scrubber.secrets.learn_environment()
        own = self._with_this_runs_values(own)
        scrubbed = scrubber.exchanges(own)
        bound = self._recordings.bindings.stand_ins(owner)
        hidden = with_stand_ins(scrubbed, self._recordings.matcher.variables, bound)
        with locked(self._path) if owner else contextlib.nullcontext():
            # Another worker may have saved its own tests to a shared file in the meantime.
            now = read_for(self._path, self._settings.mode) if owner else self._stored
            exchanges = hidden
            if owner:
                exchanges = self._among_the_others(exchanges, now.exchanges)
            write_file(self._path, replace(now, exchanges=exchanges))
        # These come last, so that a run that turns warnings into errors loses no call.
        for notice in notices(zip(own, scrubbed, strict=True), scrubber.secrets):
            self._warn(f"{path_to_show(self._path)}: {notice}")

    def _with_this_runs_values(self, own: list[Exchange]) -> list[Exchange]:
        """Fill in the old calls that were played and kept, so that they agree with the new ones."""
        played, bindings = self._recordings.played, self._recordings.bindings
        return [bindings.filled(each) if each in played else each for each in own]

    def _among_the_others(
        self, own: list[Exchange], in_the_file: Sequence[Exchange]
    ) -> list[Exchange]:
        """Return a shared file's calls, with this test's in place of those that it had."""
        sections: dict[str | None, list[Exchange]] = {}
        for each in in_the_file:
            sections.setdefault(each.test, []).append(each)
        sections[self._settings.owner] = own
        return [each for section in sections.values() for each in section]

    def _warn(self, message: str) -> None:
        secrets = self._recordings.matcher.scrubber.secrets
        warnings.warn(printable(secrets.text(message)), stacklevel=1)


def _is_a_good_answer(exchange: Exchange) -> bool:
    """Return whether a call is worth keeping from a failed test, whose cause it might else be."""
    # No later run could go on from a conversation that broke off, so it would only be in the way.
    if is_conversation(exchange):
        return False
    response = exchange.response
    if response.problem or (exchange.timing and exchange.timing.gave_up and response.cut):
        return False
    # A 200 can end in an error event. A body that was closed early can't be read, which is none.
    return response.cut or not exchange.reply.error


def _timed_after(earlier: Sequence[Exchange], later: Sequence[Exchange]) -> list[Exchange]:
    """Return `later`, moved in time so that calls of two runs don't seem to have overlapped."""
    ends = [each.timing.sent + each.timing.ended for each in earlier if each.timing]
    shift = max(ends, default=-1) + 1
    return [
        replace(each, timing=each.timing and replace(each.timing, sent=each.timing.sent + shift))
        for each in later
    ]


def afresh_if_stale(settings: Settings, stored: Contents) -> Settings:
    """Return the options in mode `all` if stale calls are to be renewed and the test has one.

    All its calls are made again, since the later ones rest on the answers to the earlier ones.
    """
    if settings.mode is not Mode.STALE:
        return settings
    playable = [each for each in stored.exchanges if not each.set_aside]
    # A test with no section in a shared file plays the calls of the others.
    calls = own_calls(playable, settings.owner) or playable
    if any(why_stale(each, settings.max_age) for each in calls):
        return replace(settings, mode=Mode.ALL)
    return replace(settings, mode=Mode.RECORD)
