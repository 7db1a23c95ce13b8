"""This module turns the differences between a request and its recording into causes.

A cause is one edit that many tests may share, such as a word in a system prompt. Its key is the
same in all of them, so a run can tell it once. Causes are plain data, since they cross xdist.

This module finds the presets that would have turned a miss into a hit.

This module remembers the requests that were refused, since an app may swallow the error.

This module writes the message of a miss: why a request has no recording, and what to do.

This module words and notes the misses of a replayed WebSocket conversation.

No mode can go on live from the middle of one, since the server has none of its state. So a miss
in one says to record the test afresh.
"""

import contextlib
import difflib
import hashlib
import os
import re
import sysconfig
import traceback
from collections import Counter
from collections.abc import Callable, Container, Iterable, Iterator
from functools import cached_property
from pathlib import Path
from typing import Any, NotRequired, TypedDict
from urllib.parse import urlsplit

import msgspec

from pytest_cassette_llm._errors import CassetteError, CassetteMiss
from pytest_cassette_llm.cassette.billing import is_billable
from pytest_cassette_llm.cassette.file_names import SUFFIX
from pytest_cassette_llm.cassette.matching.difference import (
    ABSENT,
    Difference,
    excerpts,
    first_differences,
    size,
)
from pytest_cassette_llm.cassette.matching.fingerprint import Matcher, header_differences, masked
from pytest_cassette_llm.cassette.matching.pairing import Pairing
from pytest_cassette_llm.cassette.matching.rules import VARIABLE_PRESETS
from pytest_cassette_llm.cassette.matching.staleness import ISSUED, PromptFields
from pytest_cassette_llm.cassette.model import Exchange, Request
from pytest_cassette_llm.cassette.redaction.secrets import Secrets
from pytest_cassette_llm.cassette.rewriting import edit_value
from pytest_cassette_llm.cassette.storage import path_to_show, read_file
from pytest_cassette_llm.cassette.urls import is_loopback
from pytest_cassette_llm.cassette.variables.finder import Finder, mask
from pytest_cassette_llm.cassette.variables.variable import EMAIL, Variable
from pytest_cassette_llm.recorder.recordings import Recordings
from pytest_cassette_llm.settings import Mode, Settings
from pytest_cassette_llm.wire.endpoints import is_a_providers
from pytest_cassette_llm.wire.json_values import encode, string

_INDEX = re.compile(r"\[\d+\]")
_PLAIN_PATH = re.compile(r"body(\.[\w-]+)+")


class Cause(TypedDict):
    """A cause is one reason why a request has no recording."""

    key: str
    what: str
    old: NotRequired[str]
    new: NotRequired[str]
    rule: NotRequired[str]
    """This line of pytest.ini would make the difference count no more."""


def plain_cause(what: str) -> Cause:
    """Return a cause that is no difference between two requests."""
    return {"key": what, "what": what}


class Finding(msgspec.Struct, frozen=True):
    """Why one request missed."""

    reason: str
    """This is the headline of the miss, and `details` are its further lines."""
    details: list[str]
    causes: list[Cause]
    can_accept: bool = False
    """`--llm-accept` would give the request an answer."""

    @classmethod
    def plain(cls, reason: str, *details: str) -> "Finding":
        """Return a finding whose only cause is its reason."""
        return cls(reason, list(details), [plain_cause(reason)])


def request_differences(recorded: Request, sent: Request, matcher: Matcher) -> list[Difference]:
    """Return where two requests differ, with no secret and no value of a variable."""
    found = first_differences(matcher.view(recorded), matcher.view(sent))
    return [*found, *header_differences(recorded, sent, matcher)]


def name_of(difference: Difference) -> str:
    """Return the path of a difference as a user would write it."""
    return difference.path.removeprefix("body.")


def causes_of(
    found: list[Difference],
    requests: tuple[Request, Request],
    prompts: PromptFields,
    presets: dict[str, str],
) -> list[Cause]:
    """Return a cause for each distinct edit among the differences between two requests."""
    in_the_prompt = {name for request in requests for name in prompts.of(request)}
    causes: dict[str, Cause] = {}
    for difference in found:
        name = name_of(difference)
        rule = _rule_for(difference, in_the_prompt, presets)
        identity: list[Any] = [_INDEX.sub("[]", name), rule]
        # Where a value varies from test to test, the place alone is the cause.
        if not rule and not ISSUED.fullmatch(name.rpartition(".")[2]):
            old_words, new_words = _words(difference.old), _words(difference.new)
            identity += [sorted(old_words - new_words), sorted(new_words - old_words)]
        old, new = excerpts(difference)
        key = hashlib.sha256(encode(identity)).hexdigest()[:16]
        cause: Cause = {"key": key, "what": f"{name} changed", "old": old, "new": new}
        if rule:
            cause["rule"] = rule
        causes.setdefault(key, cause)
    return list(causes.values())


def _rule_for(
    difference: Difference, in_the_prompt: Container[str], presets: dict[str, str]
) -> str | None:
    """Return the ini line that hides a difference. None is given that would hide a prompt."""
    advice = list(advice_for([(difference.old, difference.new)], presets))
    settings = [line.strip() for line in advice if line.strip().startswith("llm_")]
    if settings:
        return settings[0]
    if not _PLAIN_PATH.fullmatch(difference.path):
        return None
    field = difference.path.split(".")[1]
    # An answer that streams has another form than one that doesn't.
    if field in in_the_prompt or field == "stream":
        return None
    return f"llm_ignore_fields = {name_of(difference)}"


def _words(value: Any) -> Counter[str]:
    if value is ABSENT:
        return Counter()
    return Counter(re.findall(r"\w+|\S", encode(value).decode()))


def advice_for(changes: list[tuple[Any, Any]], presets: dict[str, str]) -> Iterator[str]:
    """Yield advice that names the fewest presets that hide every change, if any set of them does.

    Each change is a recorded value and the value that was sent in its place.
    """
    sources = {**presets, "email": EMAIL}

    def hidden_if_ignored(names: list[str]) -> bool:
        patterns = [re.compile(sources[name]) for name in names]
        return all(masked(old, patterns) == masked(new, patterns) for old, new in changes)

    def hidden_as_variables(names: list[str]) -> bool:
        find = Finder([Variable(name, re.compile(sources[name])) for name in names]).replacing(mask)
        return all(edit_value(old, find) == edit_value(new, find) for old, new in changes)

    to_ignore = _fewest(presets, hidden_if_ignored)
    variables = _fewest(VARIABLE_PRESETS, hidden_as_variables)
    if to_ignore or variables:
        yield "Only text that changes with each run differs. To replay as it is, set in pytest.ini:"
    if to_ignore:
        yield f"  llm_ignore_patterns = {' '.join(to_ignore)}"
    if to_ignore and variables:
        yield "or, to have the answers carry this run's values too:"
    if variables:
        yield f"  llm_variables = {' '.join(variables)}"


def _fewest(names: Iterable[str], is_enough: Callable[[list[str]], bool]) -> list[str]:
    """Return those of `names` that can't be done without, or none if not even all are enough."""
    needed = list(names)
    if not is_enough(needed):
        return []
    for name in needed[:]:
        fewer = [other for other in needed if other != name]
        if is_enough(fewer):
            needed = fewer
    return needed


_FINISHED = 1
"""Only the first miss of a test is shown, so only that one is worth the reading of files."""


class MissLog:
    """The misses of one session that have not yet failed a test."""

    def __init__(self, new_error: Callable[[str], CassetteMiss], secrets: Secrets) -> None:
        self._new_error = new_error
        self._secrets = secrets
        self._errors: list[CassetteMiss] = []
        self._unfinished: dict[CassetteMiss, Callable[[], str]] = {}
        self._findings: dict[CassetteMiss, Finding] = {}
        self._expecting = False
        self.were_never_raised = False
        """The misses were found when the test was over, so no app can have caught them."""

    def __bool__(self) -> bool:
        return bool(self._errors)

    @property
    def is_expected(self) -> bool:
        """This is true inside `expect_miss()`, where nothing may be sent in any mode."""
        return self._expecting

    def add(self, message: str) -> CassetteMiss:
        """Note a miss, and return the exception that the caller must raise."""
        error = self._new_error(self._secrets.text(message))
        self._errors.append(error)
        return error

    def reword(self, error: CassetteMiss, message: str, later: Callable[[], str]) -> None:
        """Give a miss a fuller message now, and the one from `later` when it is reported."""
        self._set_message(error, message)
        self._unfinished[error] = later

    def set_finding(self, error: CassetteMiss, finding: Finding) -> None:
        """Note why a miss happened, for the summary of the run."""
        self._findings[error] = finding

    def first_finding(self) -> Finding | None:
        """Return why the first miss happened, if that is known."""
        return self._findings.get(self._errors[0]) if self._errors else None

    def errors(self) -> list[CassetteMiss]:
        """Return the misses in the order in which they happened. This may read files."""
        for error in self._errors[:_FINISHED]:
            later = self._unfinished.pop(error, None)
            if later:
                with contextlib.suppress(Exception):  # The message that it has will do.
                    self._set_message(error, later())
        return list(self._errors)

    def clear(self) -> None:
        """Forget the misses, once they have been reported."""
        self._errors.clear()

    @contextlib.contextmanager
    def expected(self) -> Iterator[None]:
        """Require that the block has a miss, and forget the misses that it has."""
        before = len(self._errors)
        self._expecting = True
        try:
            yield
        except (CassetteMiss, Exception, BaseExceptionGroup) as error:
            # An app may wrap the miss in an error of its own, but a failed assertion is the test's.
            if len(self._errors) == before or isinstance(error, AssertionError):
                raise
        else:
            if len(self._errors) == before:
                raise AssertionError("expect_miss(): the block made no unrecorded request")
        finally:
            self._expecting = False
            del self._errors[before:]

    def _set_message(self, error: CassetteMiss, message: str) -> None:
        # pytest's outcomes keep their text in a place of their own, which this fills too.
        type(error).__init__(error, self._secrets.text(message))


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

    def __init__(self, path: Path, settings: Settings, recordings: Recordings) -> None:
        self._path = path
        self._settings = settings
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
            lines.append(f"To keep the recorded answer: {self._settings.accept_command}")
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
        advice = advice_for([(old, new) for _, old, new in found], self._settings.presets)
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
        lines.append(f"To record all of it: {self._settings.command(Mode.ALL)}")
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
        recordings, settings = self._recordings, self._settings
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
        if settings.mode.accepts:
            reason, why = self._why_not_accepted(match.rivals)
            return Finding.plain(reason, why, *details)
        causes = causes_of(found, requests, self._pairing.prompts, settings.presets)
        can_accept = bool(match.recording and settings.accept_command)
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
        return f"Nothing was sent. To record it: {self._settings.command(Mode.RECORD)}"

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


_LONGEST_NAME = 60


class SocketMisses:
    """The misses of one connection. Each method returns the exception to raise."""

    def __init__(self, context: Any, handshake: Request) -> None:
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
        lines.append(f"Nothing was sent. To record it: {context.settings.command(Mode.RECORD)}")
        return context.misses.add("\n".join(lines))

    def unexpected(self, conversation: Any, message: Any) -> CassetteMiss:
        """Note a message that the recording doesn't have at this point."""
        which = f"WebSocket message {conversation.sent_count + 1} ({_name(message)})"
        found = conversation.closest(message)
        if found is None:
            return self._add(f"{which} comes after the last one that was recorded")
        if not found:
            return self._add(f"the values of variables in {which} repeat in another way")
        where, details = self._context.diagnosis.describe(found)
        return self._add(f"{which} changed at {where}", *details)

    def stalled(self, conversation: Any) -> CassetteMiss:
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
            f"To record it afresh: {context.settings.command(Mode.ALL)}",
        ]
        return context.misses.add("\n".join(lines))


def _name(message: Any) -> str:
    """Return what kind of message this is: OpenAI's have a type, and Gemini's a single field."""
    if not isinstance(message, dict):
        return "not a JSON object"
    name = string(message.get("type")) or ", ".join(message)
    return name[:_LONGEST_NAME]
