"""This module writes the message of a miss: why a request has no recording, and what to do."""

import contextlib
import difflib
import os
import sysconfig
import traceback
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path
from urllib.parse import urlsplit

from pytest_cassette_llm._errors import CassetteError
from pytest_cassette_llm.cassette.billing import is_billable
from pytest_cassette_llm.cassette.file_names import SUFFIX
from pytest_cassette_llm.cassette.matching.advice import advice_for
from pytest_cassette_llm.cassette.matching.difference import Difference, excerpts, size
from pytest_cassette_llm.cassette.matching.pairing import Pairing
from pytest_cassette_llm.cassette.model import Exchange, Request
from pytest_cassette_llm.cassette.storage import path_to_show, read_file
from pytest_cassette_llm.cassette.urls import is_loopback
from pytest_cassette_llm.recorder.causes import Finding, causes_of, name_of, request_differences
from pytest_cassette_llm.recorder.options import Options
from pytest_cassette_llm.recorder.recordings import Recordings
from pytest_cassette_llm.wire.endpoints import is_a_providers

_AMBIGUOUS = "it is ambiguous which recording a changed request came from"
_DIFFERENCES_SHOWN = 3
_DIFFERENCES_NAMED = 5
_NEIGHBOURS_READ = 50
_NEIGHBOUR_BYTES = 1_000_000
_LIBRARIES = (sysconfig.get_path("stdlib"), str(Path(__file__).parents[1]) + os.sep, "<")


class Diagnosis:
    """This words the misses of one session.

    A miss may happen on an event loop, so only `look_nearby` touches the disk.
    """

    def __init__(self, path: Path, options: Options, recordings: Recordings) -> None:
        self._path = path
        self._options = options
        self._recordings = recordings
        self._here = os.getcwd()
        self._file_exists = bool(recordings.exchanges) or path.exists()

    def brief(self, request: Request) -> str:
        """Return a message that takes no work to write, and so can't fail."""
        lines = self._opening("the request is not recorded", request)
        return "\n".join([*lines, self._how_to_record()])

    def explain(self, request: Request, finding: Finding | None = None) -> str:
        """Return the message for a request that the cassette can't answer."""
        finding = finding or self.examine(request)
        lines = [*self.heading(finding.reason, request), *finding.details]
        if self._may_be_ignored(request):
            host = urlsplit(request.url).hostname
            lines.append(
                f"If {host} should be reached and not recorded, add it to llm_ignore_hosts."
            )
        if finding.can_accept:
            lines.append(f"To keep the recorded answer: {self._options.accept_command}")
        return "\n".join([*lines, self._how_to_record()])

    def in_doubt(self, request: Request, recordings: list[Exchange], why: str) -> str:
        """Return the message for a request that was given an answer which may be another's."""
        lines = self._opening(_AMBIGUOUS, request)
        lines.append(f"It is equally like {self._numbers(recordings)}, and {why}.")
        return "\n".join([*lines, self._how_to_record()])

    def heading(self, reason: str, request: Request) -> list[str]:
        """Return the first lines of a miss: its reason, the request, and who made that."""
        lines = self._opening(reason, request)
        caller = self._caller()
        if caller:
            lines.append(f"  from      {caller}")
        return lines

    def describe(self, found: list[Difference]) -> tuple[str, list[str]]:
        """Return the name of the first of some differences, and the lines that show them all."""
        advice = advice_for([(old, new) for _, old, new in found], self._options.presets)
        return name_of(found[0]), [*_show(found), *advice]

    def look_nearby(self, request: Request, message: str) -> str:
        """Return the message from `explain`, with a word on any other file that has the request."""
        if self._recordings.equal_to(request):
            return message
        *lines, last = message.split("\n")
        key = self._recordings.key_for(request)
        return "\n".join([*lines, *_near_match(key, self._recordings, self._path), last])

    def past_the_end(self, call: Exchange) -> str:
        """Return the message for an app that reads on where it stopped while it was recorded."""
        frames = len(call.response.chunks)
        if call.timing and call.timing.gave_up:
            reason = "the app gave this call up while it was recorded, but now it waits on"
            seconds = call.timing.ended / 1000
            cause = f"That time it gave up after {seconds:.1f} s and {frames} frame(s)."
        else:
            reason = "the answer was read further than it was recorded"
            cause = f"That time the client stopped after {frames} frame(s)."
        lines = [*self._opening(reason, call.request), cause]
        if call.timing and frames:
            lines.append("If it stops by the clock, replay at the recorded speed with pace=1.")
        lines.append(f"To record all of it: {self._options.command('all')}")
        return "\n".join(lines)

    def examine(self, request: Request, caller: str | None = None) -> Finding:
        """Return why the cassette can't answer a request that this thread or task made."""
        recordings = self._recordings
        equal = recordings.equal_to(request)
        if not all(recordings.bindings.fits(each, request) for each in equal):
            advice = "One value in a recording can't match two different ones, nor two match one."
            reason = "the values of its variables repeat in another way than was recorded"
            return Finding.plain(reason, advice)
        given_away = [each for each in equal if each in recordings.replaced]
        if given_away:
            calls = self._numbers(given_away)
            advice = f"This is {calls}, whose answer an earlier, changed request was given."
            return Finding.plain(_AMBIGUOUS, advice)
        if equal:
            times = {1: "once", 2: "twice"}.get(len(equal), f"{len(equal)} times")
            advice = "To play its last answer again: @pytest.mark.llm_cassette(allow_repeats=True)"
            return Finding.plain(f"this request was recorded {times}, used up", advice)
        if not recordings.exchanges:
            reason = "the cassette has no calls" if self._file_exists else "no cassette yet"
            return Finding.plain(reason)
        return self._as_a_change(request, caller)

    def _as_a_change(self, request: Request, caller: str | None) -> Finding:
        """Return how a request differs from the recording that it came from, or the closest."""
        recordings, options = self._recordings, self._options
        match = self._pairing.find(request, caller, recordings.played)
        closest = match.recording or _closest(request, recordings)
        call = self._numbers([closest])
        requests = closest.request, request
        found = request_differences(*requests, recordings.matcher)
        if not found:
            whose = "a failed run or another test"
            return Finding.plain(f"only {call} has this request, and that belongs to {whose}")
        where, lines = self.describe(found)
        details = [f"Against the closest recording, {call}:", *lines]
        reason = f"the request changed at {where}"
        if options.accepts:
            reason, why = self._why_not_accepted(match.rivals)
            return Finding.plain(reason, why, *details)
        causes = causes_of(found, requests, self._pairing.prompts, options.presets)
        can_accept = bool(match.recording and options.accept_command)
        return Finding(reason, details, causes, can_accept)

    def _why_not_accepted(self, alike: list[Exchange]) -> tuple[str, str]:
        """Return the reason and a sentence for a request that is like these recordings, if any."""
        new = "the request is new, so there is no answer to accept"
        if not alike:
            return new, "No recording is for this kind of endpoint, streamed or not as this one is."
        if self._recordings.played.issuperset(alike):
            return (
                new,
                f"It is most like {self._numbers(alike)}, which an earlier request has used.",
            )
        return (
            _AMBIGUOUS,
            f"It is equally like {self._numbers(alike)}, and no order tells them apart.",
        )

    @cached_property
    def _pairing(self) -> Pairing:
        return Pairing(self._recordings.candidates, self._recordings.matcher)

    def _numbers(self, calls: list[Exchange]) -> str:
        """Return the names of the first few recordings, such as "call 1 and call 3"."""
        numbers = sorted(self._recordings.exchanges.index(each) + 1 for each in calls)
        return " and ".join(f"call {number}" for number in numbers[:_DIFFERENCES_SHOWN])

    def _may_be_ignored(self, request: Request) -> bool:
        """Return whether no model call would go live if the request's host were ignored."""
        host = urlsplit(request.url).hostname or ""
        if not host or is_loopback(host):  # Only a model's API is recorded on loopback.
            return False
        recorded = [each.request for each in self._recordings.exchanges]
        return not any(
            is_a_providers(each.url) or is_billable(each)
            for each in [request, *recorded]
            if urlsplit(each.url).hostname == host
        )

    def _opening(self, reason: str, request: Request) -> list[str]:
        return [
            f"Cassette miss: {reason}",
            f"  request   {request.method} {self._recordings.matcher.shown_url(request.url)}",
            f"  cassette  {self._shown(self._path)}",
        ]

    def _how_to_record(self) -> str:
        return f"Nothing was sent. To record it: {self._options.command('record')}"

    def _caller(self) -> str | None:
        """Return the innermost line of the user's own code that is running."""
        for frame, line in traceback.walk_stack(None):
            if frame.f_globals.get("__package__") == "_pytest":
                return None  # Whatever is further out only started pytest.
            file = frame.f_code.co_filename
            if not file.startswith(_LIBRARIES) and "-packages" not in file:
                return f"{self._shown(Path(file))}:{line}"
        return None

    def _shown(self, path: Path) -> Path:
        return path.relative_to(self._here) if path.is_relative_to(self._here) else path


def _closest(request: Request, recordings: Recordings) -> Exchange:
    """Return the recording that is most like a request which pairs with none."""

    def rank(recording: Exchange) -> tuple[bool, bool, int, int]:
        found = request_differences(recording.request, request, recordings.matcher)
        # One to the same URL that is still waiting is the likeliest, however much it differs.
        elsewhere = any(difference.path == "url" for difference in found)
        return elsewhere, recording in recordings.played, len(found), sum(map(size, found))

    return min(recordings.exchanges, key=rank)


def _show(found: list[Difference]) -> Iterator[str]:
    for difference in found[:_DIFFERENCES_SHOWN]:
        old, new = excerpts(difference)
        yield f"  {name_of(difference)}"
        yield f"    - recorded  {old}"
        yield f"    + sent      {new}"
    rest = [name_of(difference) for difference in found[_DIFFERENCES_SHOWN:]]
    if len(rest) > _DIFFERENCES_NAMED:
        rest[_DIFFERENCES_NAMED:] = ["..."]
    if rest:
        yield f"  also at {', '.join(rest)}"


def _near_match(key: str, recordings: Recordings, path: Path) -> Iterator[str]:
    """Look for the request nearby, where it lies after a test or its module was renamed."""
    beside = {each.name: each for each in path.parent.glob(f"*{SUFFIX}") if each != path}
    names = difflib.get_close_matches(path.name, beside, _NEIGHBOURS_READ, cutoff=0)
    moved = [folder / path.name for folder in path.parent.parent.glob("*") if folder != path.parent]
    for other in [beside[name] for name in names] + moved:
        with contextlib.suppress(CassetteError, OSError):
            if other.stat().st_size >= _NEIGHBOUR_BYTES:
                continue
            calls = read_file(other).exchanges
            if any(recordings.matcher.key(call.request) == key for call in calls):
                yield f"{path_to_show(other)} has this request."
                if not path.exists():
                    # Moving it would break its test, if that is still there.
                    target = path_to_show(path)
                    yield f"If the test was renamed or its ids changed, copy it to {target}."
                return
    if not path.exists():
        stems = [name.removesuffix(SUFFIX) for name in names]
        for stem in difflib.get_close_matches(path.name.removesuffix(SUFFIX), stems, 1, 0.8):
            yield f"A cassette with a similar name, {stem}{SUFFIX}, has other requests."
