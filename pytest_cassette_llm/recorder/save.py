"""This module reads a session's cassette, and decides what it holds after the run.

- A run that sent nothing new writes nothing.
- A test that passed keeps exactly the calls that it used, with the errors that it handled.
- A test that failed keeps all that was there, and gains the good answers that it paid for.
- In a file that tests share, the other tests' calls are never touched.
"""

import warnings
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from pytest_cassette_llm._errors import CassetteError, printable
from pytest_cassette_llm.cassette.model import Contents, Exchange, Request
from pytest_cassette_llm.cassette.storage import read_file, shown, write_file
from pytest_cassette_llm.recorder.call_log import CallLog, LoggedCall
from pytest_cassette_llm.recorder.options import Mode, Options
from pytest_cassette_llm.recorder.recordings import Recordings
from pytest_cassette_llm.tokens._estimators import EDITION


class Run(NamedTuple):
    """What a session did, as far as saving depends on it."""

    calls: CallLog
    recordings: Recordings
    edition: int
    passed: bool


def read_for(path: Path, mode: Mode) -> Contents:
    """Return what the cassette holds. A mode that replays nothing can do without a damaged file."""
    try:
        contents = read_file(path) if path.exists() else Contents([], EDITION)
    except CassetteError:
        if mode in ("replay", "record"):
            raise
        return Contents([], EDITION)
    if contents.foreign and mode in ("record", "all"):
        raise CassetteError(
            f"{shown(path)} is another recorder's cassette, which is only ever read. "
            "Convert it with `llm-cassette import`, or record to another path."
        )
    return contents


def save(path: Path, options: Options, stored: Contents, run: Run) -> None:
    """Write the cassette, if the run changes it. `stored` is what it held when the run began."""
    has_news = any(call.exchange and not call.recording for call in run.calls.as_begun())
    if options.mode == "live" or not has_news:
        return
    scrubber = run.recordings.matcher.scrubber
    old = stored.exchanges if options.owner is None else _read_again(path, options.mode, stored)
    calls = run.calls.in_file_order()
    if run.passed:
        kept = _after_a_pass(old, calls, options.owner)
        problem = _why_shut_out(old, kept, calls)
        if problem:
            message = (
                f"{shown(path)} was left as it is, since no live call got through "
                f"({problem}). Check the key and the server, or delete it to record the error."
            )
            warnings.warn(printable(scrubber.secrets.text(message)), stacklevel=1)
            return
    else:
        kept = _after_a_failure(old, calls, options.owner, run.recordings.key_for)
    if kept == old:
        return
    scrubber.secrets.learn_environment()
    # One old call is enough to keep the old edition, since its estimate must not move.
    edition = run.edition if set(old).isdisjoint(kept) else stored.edition
    write_file(path, replace(stored, exchanges=scrubber.exchanges(kept), edition=edition))


def _read_again(path: Path, mode: Mode, stored: Contents) -> list[Exchange]:
    """Return the calls of a shared file, to which another worker may have added its own."""
    known: dict[object, list[Exchange]] = {}
    for each in reversed(stored.exchanges):
        known.setdefault((each.test, each.digest), []).append(each)
    calls = []
    for each in read_for(path, mode).exchanges:
        same = known.get((each.test, each.digest))
        calls.append(same.pop() if same else each)
    return calls


def _after_a_pass(
    old: Sequence[Exchange], calls: Sequence[LoggedCall], owner: str | None
) -> list[Exchange]:
    used = dict.fromkeys(call.recording or _owned(call, owner) for call in calls)
    others = [each for each in old if owner is not None and each.test != owner]
    taken = set(others)
    own = [each for each in used if each and each not in taken]
    place = next((index for index, each in enumerate(old) if each not in taken), len(old))
    return others[:place] + own + others[place:]


def _why_shut_out(
    old: Sequence[Exchange], kept: Sequence[Exchange], calls: Sequence[LoggedCall]
) -> str | None:
    """Return what went wrong, if good answers would be lost to a wrong key or a dead server.

    An app with a fallback passes its test then too.
    """
    live = [call.exchange.response for call in calls if call.exchange and not call.recording]
    loses_an_answer = any(not each.response.problem for each in set(old) - set(kept))
    if loses_an_answer and all(response.problem for response in live):
        return next((each.problem for each in live if each.status in (None, 401, 403)), None)
    return None


def _after_a_failure(
    old: Sequence[Exchange],
    calls: Sequence[LoggedCall],
    owner: str | None,
    key: Callable[[Request], str],
) -> list[Exchange]:
    """A good answer to a request whose old answers went unplayed takes the place of one of them."""
    kept = list(old)
    played = {call.recording for call in calls}
    replaceable: dict[str, list[int]] = {}
    for index, each in enumerate(old):
        if each not in played and not each.response.problem and each.test == owner:
            replaceable.setdefault(key(each.request), []).append(index)
    for call in calls:
        new = None if call.recording else _owned(call, owner)
        if new is None or new.response.problem or _reports_an_error(new):
            continue
        places = replaceable.get(key(new.request))
        if not places:
            kept.append(new)
        elif not new.response.cut:
            kept[places.pop(0)] = new
    return kept


def _reports_an_error(exchange: Exchange) -> bool:
    """Return whether a 200 ended in an error event. A cut body can't be read, which is no error."""
    return bool(exchange.reply.error) and not exchange.response.cut


def _owned(call: LoggedCall, owner: str | None) -> Exchange | None:
    return call.exchange and replace(call.exchange, test=owner)
