"""This module writes the message of a miss: why a request has no recording, and what to do."""

import contextlib
import difflib
import os
import sysconfig
import traceback
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from urllib.parse import urlsplit

from pytest_cassette_llm._errors import CassetteError
from pytest_cassette_llm.cassette.file_names import SUFFIX
from pytest_cassette_llm.cassette.matching.advice import advice_for
from pytest_cassette_llm.cassette.matching.difference import Difference, differences, excerpts, size
from pytest_cassette_llm.cassette.matching.request_headers import header_differences
from pytest_cassette_llm.cassette.model import Exchange, Request
from pytest_cassette_llm.cassette.storage import read_file, shown
from pytest_cassette_llm.recorder.options import Options
from pytest_cassette_llm.recorder.recordings import Recordings
from pytest_cassette_llm.wire.protocols import find_protocol

_DIFFERENCES_SHOWN = 3
_DIFFERENCES_NAMED = 5
_DIFFERENCES_COUNTED = 50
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
        self._here = Path.cwd()
        self._file_exists = bool(recordings.exchanges) or path.exists()

    def brief(self, request: Request) -> str:
        """Return a message that takes no work to write, and so can't fail."""
        lines = self._opening("the request is not recorded", request)
        return "\n".join([*lines, self._how_to_record()])

    def explain(self, request: Request) -> str:
        """Return the message for a request that the cassette can't answer."""
        reason, details = self._reason(request)
        lines = self._opening(reason, request)
        caller = self._caller()
        if caller:
            lines.append(f"  from      {caller}")
        lines += details
        if not find_protocol(request.method, request.url):
            host = urlsplit(request.url).hostname
            lines.append(
                f"If {host} should be reached and not recorded, add it to llm_ignore_hosts."
            )
        return "\n".join([*lines, self._how_to_record()])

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

    def _reason(self, request: Request) -> tuple[str, list[str]]:
        recordings = self._recordings
        equal = recordings.equal_to(request)
        if not all(recordings.bindings.fits(each, request) for each in equal):
            advice = "One value in a recording can't match two different ones, nor two match one."
            return "the values of its variables repeat in another way than was recorded", [advice]
        if equal:
            times = {1: "once", 2: "twice"}.get(len(equal), f"{len(equal)} times")
            advice = "To play its last answer again: @pytest.mark.llm_cassette(allow_repeats=True)"
            return f"this request was recorded {times}, used up", [advice]
        if not recordings.exchanges:
            return "the cassette has no calls" if self._file_exists else "no cassette yet", []
        number, found = _closest(request, recordings)
        if not found:
            whose = "a failed run or another test"
            return f"only call {number} has this request, and that belongs to {whose}", []
        details = [f"Against the closest recording, call {number}:", *_show(found)]
        details += advice_for([(old, new) for _, old, new in found], self._options.presets)
        return f"the request changed at {_name(found[0])}", details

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
            file = frame.f_code.co_filename
            if not file.startswith(_LIBRARIES) and "-packages" not in file:
                return f"{self._shown(Path(file))}:{line}"
        return None

    def _shown(self, path: Path) -> Path:
        return path.relative_to(self._here) if path.is_relative_to(self._here) else path


def _closest(request: Request, recordings: Recordings) -> tuple[int, list[Difference]]:
    """Return the number of the recording that is most like `request`, and how the two differ."""
    view = recordings.matcher.view(request)
    ranked = []
    for number, exchange in enumerate(recordings.exchanges, 1):
        recorded = recordings.matcher.view(exchange.request)
        found = list(islice(differences(recorded, view), _DIFFERENCES_COUNTED))
        found += header_differences(exchange.request, request, recordings.matcher)
        # One to the same URL that is still waiting is the likeliest, however much it differs.
        elsewhere = recorded["url"] != view["url"]
        rank = elsewhere, exchange in recordings.played, len(found), sum(map(size, found))
        ranked.append((rank, number, found))
    _, number, found = min(ranked, key=lambda entry: entry[:2])
    return number, found


def _name(difference: Difference) -> str:
    return difference.path.removeprefix("body.")


def _show(found: list[Difference]) -> Iterator[str]:
    for difference in found[:_DIFFERENCES_SHOWN]:
        old, new = excerpts(difference)
        yield f"  {_name(difference)}"
        yield f"    - recorded  {old}"
        yield f"    + sent      {new}"
    rest = [_name(difference) for difference in found[_DIFFERENCES_SHOWN:]]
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
                yield f"{shown(other)} has this request."
                yield f"If the test was renamed or its ids changed, move that file to {path.name}."
                return
    if not path.exists():
        stems = [name.removesuffix(SUFFIX) for name in names]
        for stem in difflib.get_close_matches(path.name.removesuffix(SUFFIX), stems, 1, 0.8):
            yield f"A cassette with a similar name, {stem}{SUFFIX}, has other requests."
