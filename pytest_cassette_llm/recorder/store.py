"""A session's two meetings with the disk."""

import warnings
from dataclasses import replace
from pathlib import Path

from pytest_cassette_llm._errors import CassetteError, printable
from pytest_cassette_llm.cassette.model import Contents, Exchange
from pytest_cassette_llm.cassette.storage import read_file, shown, write_file
from pytest_cassette_llm.recorder.options import Mode, Options
from pytest_cassette_llm.recorder.order import in_file_order
from pytest_cassette_llm.recorder.saving import after_a_failure, after_a_pass, shut_out
from pytest_cassette_llm.recorder.session import Session
from pytest_cassette_llm.tokens._estimators import EDITION


def open_session(path: Path, options: Options) -> Session:
    contents = _read(path, options.mode)
    if contents.foreign and options.mode in ("record", "all"):
        raise CassetteError(
            f"{shown(path)} is another recorder's cassette, which is only ever read. "
            "Convert it with `llm-cassette import`, or record to another path."
        )
    return Session(path, options, contents)


def _read(path: Path, mode: Mode) -> Contents:
    try:
        return read_file(path) if path.exists() else Contents([], EDITION)
    except CassetteError:
        if mode in ("replay", "record"):
            raise
        return Contents([], EDITION)


def save(session: Session, *, passed: bool) -> None:
    options = session.options
    with session.lock:
        if options.mode == "live" or all(t.recording or not t.exchange for t in session.turns):
            return
        old = _as_it_is_now(session)
        turns = in_file_order(session.turns, session.recordings.matcher)
        if passed:
            kept = after_a_pass(old, turns, options.owner)
            if problem := shut_out(old, kept, turns):
                message = (
                    f"{shown(session.path)} was left as it is, since no live call got through "
                    f"({problem}). Check the key and the server, or delete it to record the error."
                )
                return warnings.warn(printable(session.secrets.text(message)), stacklevel=1)
        else:
            kept = after_a_failure(old, turns, options.owner, session.recordings.key_for)
        if kept == old:
            return
        session.secrets.learn_environment()
        contents = replace(session.contents, exchanges=session.scrubber.exchanges(kept))
        if set(old).isdisjoint(kept):
            contents = replace(contents, edition=session.edition)
        write_file(session.path, contents)


def _as_it_is_now(session: Session) -> list[Exchange]:
    """Another worker may have added its tests' calls to a shared file in the meantime."""
    old = session.contents.exchanges
    if session.options.owner is None:
        return old
    known: dict[object, list[Exchange]] = {}
    for each in reversed(old):
        known.setdefault((each.test, each.digest), []).append(each)
    now = _read(session.path, session.options.mode).exchanges
    return [same.pop() if (same := known.get((each.test, each.digest))) else each for each in now]
