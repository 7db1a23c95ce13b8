"""Why a request has no answer, and what to do about it.

A `Miss` is a value, and is worded in one place, its `__str__`. A `Diagnosis` works one out for a
session, and a `MissLog` keeps it, since an app may swallow the exception.

A miss may happen on an event loop, so no file is touched until it is reported. Only then are other
cassettes searched for the request, and the whole request saved for the user to read.

A `Cause` is one edit that many tests may share, such as a word in a system prompt. Its key is the
same in all of them, so a run can tell it once. Causes are plain data, since they cross xdist.
"""

import contextlib
import dataclasses
import hashlib
import json
import os
import re
import traceback
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import NotRequired, TypedDict
from urllib.parse import urlsplit

import msgspec
from msgspec.structs import replace

from pytest_cassette_llm._errors import CassetteError, CassetteMiss, printable
from pytest_cassette_llm._real import real_files
from pytest_cassette_llm._wording import counted
from pytest_cassette_llm.cassette.billing import is_billable
from pytest_cassette_llm.cassette.file_names import SUFFIX
from pytest_cassette_llm.cassette.matching.difference import Difference, edits
from pytest_cassette_llm.cassette.matching.fingerprint import masked, text_keys
from pytest_cassette_llm.cassette.matching.pairing import Match, Pairing, is_edit
from pytest_cassette_llm.cassette.matching.rules import VARIABLE_PRESETS
from pytest_cassette_llm.cassette.matching.staleness import ISSUED, LABELS
from pytest_cassette_llm.cassette.model import MCP_METHOD, BodyKind, Exchange, Request, Response
from pytest_cassette_llm.cassette.redaction.secrets import Secrets
from pytest_cassette_llm.cassette.rewriting import edit_value
from pytest_cassette_llm.cassette.urls import is_loopback
from pytest_cassette_llm.cassette.variables.finder import Finder, mask
from pytest_cassette_llm.cassette.variables.numbering import with_stand_ins
from pytest_cassette_llm.cassette.variables.variable import EMAIL, Variable
from pytest_cassette_llm.recorder.recordings import Moved, Neighbours, Recordings
from pytest_cassette_llm.settings import Mode, Settings
from pytest_cassette_llm.wire.embeddings import Batch
from pytest_cassette_llm.wire.endpoints import is_a_providers
from pytest_cassette_llm.wire.json_values import at, encode
from pytest_cassette_llm.wire.parts import Body
from pytest_cassette_llm.wire.socket_frames import is_socket_url

_AMBIGUOUS = "it is ambiguous which recording a changed request came from"
_PLACES_SHOWN = 6
_EDITS_SHOWN = 50
_CALLS_NAMED = 3
_TEXT_SHOWN = 200
_LIBRARIES = (os.path.dirname(traceback.__file__), str(Path(__file__).parents[1]) + os.sep, "<")

_INDEX = re.compile(r"\[\d+\]")
_PLAIN_PATH = re.compile(r"body(\.[\w-]+)+")
_TRACING = re.compile(r"(?i)(request|trace|session|correlation|idempotency|prompt_cache)_?(id|key)")
_TEMPORARY_NAME = r"tmp[a-z0-9_]{8}"  # As the module `tempfile` makes them.


class Cause(TypedDict):
    """One reason why a request has no recording."""

    key: str
    what: str
    old: NotRequired[str]
    new: NotRequired[str]
    rule: NotRequired[str]
    """A line of pytest.ini that would make the difference count no more."""


def plain_cause(what: str) -> Cause:
    """Return a cause that is no difference between two requests."""
    return {"key": what, "what": what}


class Miss(msgspec.Struct, frozen=True, kw_only=True):
    """A request that was not answered."""

    reason: str
    subject: dict[str, str]
    """The request, the cassette and the caller, each under its label."""
    details: list[str] = []
    to_record: str
    to_accept: str | None = None
    """The command that would give the request an answer offline, if one would."""
    causes: list[Cause] = []
    request: Request | None = None
    """The request, if it lacks a recording. Otherwise the miss is in the playing of one."""
    recording: Exchange | None = None
    """The recording that the request is shown against."""
    moved_from: str | None = None
    """The cassette that has the request, if the test looks renamed."""
    saved_as: str | None = None
    """The file that holds the whole request."""

    def __str__(self) -> str:
        lines = [f"Cassette miss: {self.reason}"]
        lines += [f"  {label:<10}{text}" for label, text in self.subject.items()]
        lines += self.details
        if self.moved_from:
            lines.append(f"{self.moved_from} has this request.")
        if self.saved_as:
            lines.append(_where_it_is_saved(self.saved_as))
        lines.append(self.to_record)
        if self.to_accept:
            purpose = "move the recording here" if self.moved_from else "keep the recorded answer"
            lines.append(f"To {purpose}, offline: {self.to_accept}")
        return "\n".join(lines)


def _where_it_is_saved(path: str) -> str:
    return f"The whole request, for you or `llm-cassette explain`: {path}"


class MissLog:
    """The misses of one session that have not yet failed a test."""

    def __init__(
        self,
        new_error: Callable[[str], CassetteMiss],
        secrets: Secrets,
        look_further: Callable[[Miss], Miss] = lambda miss: miss,
    ) -> None:
        self._new_error = new_error
        self._secrets = secrets
        self._look_further = look_further
        self._misses: dict[CassetteMiss, Miss | str] = {}
        self._reported: CassetteMiss | None = None
        self.is_expected = False
        """True inside `expect_miss()`, where nothing may be sent in any mode."""
        self.were_never_raised = False
        """The misses were found when the test was over, so no app can have caught them."""

    def __bool__(self) -> bool:
        return bool(self._misses)

    def add(self, miss: Miss | str) -> CassetteMiss:
        """Note a miss, or a refusal in plain words, and return the exception to raise."""
        error = self._new_error(self._secrets.text(str(miss)))
        self._misses[error] = miss
        return error

    def errors(self) -> list[CassetteMiss]:
        """Return the exceptions in the order in which the misses happened. This may use files."""
        self.first()
        return list(self._misses)

    def first(self) -> Miss | str | None:
        """Return the first miss, with all that the files can add to it."""
        error, miss = next(iter(list(self._misses.items())), (None, None))
        if error is not None and error is not self._reported and isinstance(miss, Miss):
            self._reported = error
            with contextlib.suppress(CassetteError, OSError), real_files():
                miss = self._misses[error] = self._look_further(miss)
            if miss.saved_as:
                error.add_note(printable(_where_it_is_saved(miss.saved_as)))
        return miss

    def message(self) -> str:
        """Return the first miss in words, without the secrets that are known by now."""
        return printable(self._secrets.text(str(self.first())))

    def clear(self) -> None:
        """Forget the misses, once they have been reported."""
        self._misses.clear()

    @contextlib.contextmanager
    def expected(self) -> Iterator[None]:
        """Require that the block has a miss, and forget the misses that it has."""
        before = len(self._misses)
        self.is_expected = True
        try:
            yield
        except (CassetteMiss, Exception, BaseExceptionGroup) as error:
            # An app may wrap the miss in an error of its own, but a failed assertion is the test's.
            if len(self._misses) == before or isinstance(error, AssertionError):
                raise
        else:
            if len(self._misses) == before:
                raise AssertionError("expect_miss(): the block made no unrecorded request")
        finally:
            self.is_expected = False
            self._misses = dict(list(self._misses.items())[:before])


class Diagnosis:
    """Works out the misses of one session."""

    def __init__(self, path: Path, settings: Settings, recordings: Recordings) -> None:
        self._path = path
        self._settings = settings
        self._recordings = recordings
        self._here = os.getcwd()
        self._file_exists = bool(recordings.exchanges) or path.exists()

    def unrecorded(self, request: Request, caller: str | None = None) -> Miss:
        """Return why the cassette can't answer a request that this thread or task made."""
        reason = "the request is not recorded"
        miss = Miss(reason=reason, subject={}, to_record="Nothing was sent.")
        # The test must fail for the miss, even if working out its cause goes wrong.
        with contextlib.suppress(Exception):
            miss = replace(self._miss(reason, request), request=request)
            miss = self._explained(miss, request, caller)
            if self._may_be_ignored(request):
                host = urlsplit(request.url).hostname
                advice = (
                    f"If {host} should be reached and not recorded, add it to llm_ignore_hosts."
                )
                miss = replace(miss, details=[*miss.details, advice])
        return miss

    def in_doubt(self, request: Request, recordings: list[Exchange], why: str) -> Miss:
        """Return the miss for a request that was given an answer which may be another's."""
        miss = self._miss(_AMBIGUOUS, request)
        return replace(miss, details=[f"It may be {self._numbers(recordings, 'or')}, and {why}."])

    def past_the_end(self, call: Exchange) -> Miss:
        """Return the miss for an app that reads on where it stopped while it was recorded."""
        frames = counted(len(call.response.chunks), "frame")
        if call.timing and call.timing.gave_up:
            reason = "the app gave this call up while it was recorded, but now it waits on"
            details = [f"That time it gave up after {call.timing.ended / 1000:.1f} s and {frames}."]
        else:
            reason = "the answer was read further than it was recorded"
            details = [f"That time the client stopped after {frames}."]
        if call.timing and call.response.chunks:
            details.append("If it stops by the clock, replay at the recorded speed with pace=1.")
        to_record = f"To record all of it: {self._settings.command(Mode.ALL)}"
        return replace(self._miss(reason, call.request), details=details, to_record=to_record)

    def in_a_conversation(
        self, handshake: Request, reason: str, found: list[Difference] | None = None
    ) -> Miss:
        """Return a miss in the middle of a WebSocket, with how a message differs, if one does."""
        # The server has none of the conversation's state.
        to_record = (
            "Nothing was sent. A conversation can't go on live from the middle of a replay.\n"
            f"To record it afresh: {self._settings.command(Mode.ALL)}"
        )
        details = [*_show(found), *_advice(found, self._settings.presets)] if found else []
        return replace(self._miss(reason, handshake), details=details, to_record=to_record)

    def look_further(self, miss: Miss) -> Miss:
        """Return a miss with what other cassettes say of it, and save its whole request."""
        request, recordings = miss.request, self._recordings
        if request is None:
            return miss
        neighbours = recordings.neighbours
        if neighbours and not self._settings.mode.writes:
            if found := self._left_behind(request, neighbours):
                miss = _because(miss, "the test looks renamed, or its cases have shifted")
                return replace(miss, moved_from=found.file, to_accept=self._settings.accept_command)
            if miss.recording and miss.to_accept:
                match = recordings.pairing_among(neighbours).find(request, None, ())
                is_an_edit = match.recording or match.rivals
                if not is_an_edit or neighbours.belongs_elsewhere(miss.recording):
                    miss = _as_a_new_question(miss)
        return replace(miss, saved_as=str(self._shown(self._save(request))))

    def _left_behind(self, request: Request, neighbours: Neighbours) -> Moved | None:
        """Return a recording in another cassette that answers a request, alone or with others."""
        recordings = self._recordings
        if found := neighbours.find(request, None, recordings):
            return found
        wanted = set(text_keys(recordings.matcher, request))
        while wanted and (found := neighbours.find(request, None, recordings, min(wanted))):
            wanted.difference_update(text_keys(recordings.matcher, found.recording.request))
        return found

    def _miss(self, reason: str, request: Request) -> Miss:
        subject = {
            "request": f"{request.method} {self._recordings.matcher.shown_url(request.url)}",
            "cassette": str(self._shown(self._path)),
        }
        if caller := self._caller():
            subject["from"] = caller
        to_record = f"Nothing was sent. To record it: {self._settings.command(Mode.RECORD)}"
        return Miss(reason=reason, subject=subject, to_record=to_record)

    def _explained(self, miss: Miss, request: Request, caller: str | None) -> Miss:
        recordings = self._recordings
        equal = recordings.equal_to(request)
        if not all(recordings.fits(recording, request) for recording in equal):
            advice = "One value in a recording can't match two different ones, nor two match one."
            reason = "the values of its variables repeat in another way than was recorded"
            return _because(miss, reason, advice)
        if given_away := [recording for recording in equal if recording in recordings.replaced]:
            calls = self._numbers(given_away)
            advice = f"This is {calls}, whose answer an earlier, changed request was given."
            return _because(miss, _AMBIGUOUS, advice)
        if equal:
            times = {1: "once", 2: "twice"}.get(len(equal), f"{len(equal)} times")
            advice = "To play its last answer again: @pytest.mark.llm_cassette(allow_repeats=True)"
            return _because(miss, f"this request was recorded {times}, used up", advice)
        if not recordings.exchanges:
            reason = "the cassette has no calls" if self._file_exists else "no cassette yet"
            return _because(miss, reason)
        if is_socket_url(request.url):
            return _because(miss, "this WebSocket is not recorded", *self._recorded_sockets())
        return self._as_a_change(miss, request, caller, recordings.pairing)

    def _as_a_change(
        self, miss: Miss, request: Request, caller: str | None, pairing: Pairing
    ) -> Miss:
        recordings, settings = self._recordings, self._settings
        match = pairing.find(request, caller, recordings.played)
        recording = match.recording or match.replaced or pairing.closest(request, recordings.played)
        found = recordings.matcher.differences(recording.request, request) if recording else []
        if not (recording and found):
            return _because(miss, "the cassette has no calls of this test")
        which = "the recording of this turn" if match.recording else "the closest recording"
        advice = list(_advice(found, settings.presets))
        miss = replace(
            miss,
            reason=f"the request changed at {found[0].name}",
            details=[f"Against {which}, {self._numbers([recording])}:", *_show(found), *advice],
            causes=causes_of(found, settings.presets),
            recording=recording,
        )
        if not advice and (texts := self._new_texts(request, recording.request, found)):
            count = f"The cassette has no vector for {counted(len(texts), 'text')}:"
            shown = [f"  {text[:_TEXT_SHOWN]}" for text in texts[:_PLACES_SHOWN]]
            return _because(miss, "there are new texts to embed", count, *shown)
        if settings.mode.accepts:
            reason, why = self._why_not_accepted(match)
            return _because(miss, reason, why, *miss.details)
        # What changes with each run would only miss again after it was accepted.
        if match.recording and not advice:
            return replace(miss, to_accept=settings.accept_command)
        if match.replaced and not advice and recording.prompt and not recording.is_embedding:
            return _as_a_new_question(miss)
        return miss

    def _new_texts(self, request: Request, closest: Request, found: list[Difference]) -> list[str]:
        """Return the unrecorded texts of a batch of embeddings as JSON, unless a diff says more."""
        matcher, batch = self._recordings.matcher.exact, request._batch
        if batch is None:
            return []
        known = {key for call in self._recordings.own for key in text_keys(matcher, call.request)}
        keys = text_keys(matcher, request)
        if known.isdisjoint(keys) and not _has_other_texts(closest._batch, batch, found):
            return []
        new = [text for text, key in zip(batch.texts, keys, strict=True) if key not in known]
        view = matcher.view(dataclasses.replace(request, parts=batch.of(new)))
        return [encode(text).decode() for text in at(view, "body", batch.field) or ()]

    def _why_not_accepted(self, match: Match) -> tuple[str, str]:
        new = "the request is new, so there is no answer to accept"
        if match.replaced:
            call = self._numbers([match.replaced])
            return new, f"It has another question or input than {call}, which is in its place."
        if not match.rivals:
            return new, "No recording is left for this turn and this kind of endpoint."
        if self._recordings.played.issuperset(match.rivals):
            calls = self._numbers(match.rivals)
            return new, f"It is an edit of {calls}, which an earlier request has used."
        calls = self._numbers(match.rivals, "or")
        return _AMBIGUOUS, f"It may be {calls}, and no order tells them apart."

    def _recorded_sockets(self) -> Iterator[str]:
        for recording in self._recordings.expected:
            request = recording.request
            if is_socket_url(request.url):
                line = f"  recorded  {self._recordings.matcher.shown_url(request.url)}"
                if request.counted_headers:
                    line += f" with the headers {request.counted_headers}"
                yield line

    def _numbers(self, calls: list[Exchange], conjunction: str = "and") -> str:
        """Return the names of the first few recordings, such as "call 1 and call 3"."""
        exchanges = self._recordings.exchanges
        numbers = sorted(exchanges.index(call) + 1 for call in calls)[:_CALLS_NAMED]
        return f" {conjunction} ".join(f"call {number}" for number in numbers)

    def _may_be_ignored(self, request: Request) -> bool:
        """Return whether no model call would go live if the request's host were ignored."""
        host = "" if request.method == MCP_METHOD else urlsplit(request.url).hostname
        if not host or is_loopback(host):  # Only a model's API is recorded on loopback.
            return False
        recorded = [exchange.request for exchange in self._recordings.exchanges]
        return not any(
            is_a_providers(other.url) or is_billable(other)
            for other in [request, *recorded]
            if urlsplit(other.url).hostname == host
        )

    def _save(self, request: Request) -> Path:
        matcher = self._recordings.matcher
        scrubbed = matcher.scrubber.exchanges([Exchange(request, Response(None))])
        request = with_stand_ins(scrubbed, matcher.variables, {})[0].request
        test = _digest([str(self._path), self._settings.owner])[:8]
        path = self._settings.miss_folder() / f"{self._path.name.removesuffix(SUFFIX)}-{test}.json"
        text = json.dumps(_as_saved(request), indent=2, ensure_ascii=False)
        path.write_text(text + "\n", encoding="utf-8", errors="backslashreplace")
        return path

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


def _because(miss: Miss, reason: str, *details: str) -> Miss:
    return replace(miss, reason=reason, details=list(details), causes=[plain_cause(reason)])


def _has_other_texts(old: Batch | None, new: Batch, found: list[Difference]) -> bool:
    """Return whether two batches have the same settings, and texts that were not just edited."""
    if old is None or any(place.name.partition("[")[0] != new.field for place in found):
        return False
    was, now = ([encode(text.value).decode() for text in batch.texts] for batch in (old, new))
    return len(was) != len(now) or not all(map(is_edit, was, now))


def _as_a_new_question(miss: Miss) -> Miss:
    details = [*miss.details, "The question was replaced and not edited, so it needs a new answer."]
    causes = [plain_cause("the question is new")]
    return replace(miss, details=details, causes=causes, to_accept=None)


def _as_saved(request: Request) -> dict[str, object]:
    saved = {"method": request.method, "url": request.url, "headers": request.counted_headers}
    return {"missed_request": saved | {"kind": request.kind, "body": request.parts.value}}


def saved_request(document: object) -> Request | None:
    """Return the request that a miss has saved, or `None` if the JSON data is anything else."""
    saved = at(document, "missed_request")
    if saved is None:
        return None
    try:
        fields = msgspec.convert(saved, _SavedRequest)
    except msgspec.ValidationError as error:
        raise CassetteError(
            f"The saved request is damaged ({error}). Run the test again."
        ) from None
    return Request(fields.method, fields.url, fields.kind, Body.of(fields.body), fields.headers)


class _SavedRequest(msgspec.Struct):
    method: str
    url: str
    headers: dict[str, str] | None
    kind: BodyKind | None
    body: object


def _show(found: list[Difference]) -> Iterator[str]:
    for difference in found[:_PLACES_SHOWN]:
        yield f"  {difference.name}"
        if difference.is_reordering:
            yield "    Only the order differs. If that is chance, sort the list in the app."
        changes = _edits(difference)
        for old, new, _ in changes[:_EDITS_SHOWN]:
            yield f"    - recorded  {old}"
            yield f"    + sent      {new}"
        if len(changes) > _EDITS_SHOWN:
            yield f"    and {counted(len(changes) - _EDITS_SHOWN, 'more edit')}"
    if rest := found[_PLACES_SHOWN:]:
        yield f"  also at {', '.join(difference.name for difference in rest)}"


def _edits(difference: Difference) -> list[tuple[str, str, object]]:
    """Return both sides of each edit as text, and what that edit has in common with its like."""
    if difference.is_reordering:
        old, new = (", ".join(map(_label, side)) for side in (difference.old, difference.new))
        return [(old, new, "order")]
    return [(edit.old, edit.new, [edit.removed, edit.added]) for edit in edits(difference)]


def _label(item: object) -> str:
    """Return a tool's name in any provider's shape, or else the start of the item."""
    name = at(item, "name") or at(item, "function", "name") or at(item, "toolSpec", "name")
    return str(name or encode(item).decode()[:40] + "...")


def causes_of(found: list[Difference], presets: dict[str, str]) -> list[Cause]:
    """Return a cause for each distinct edit among the differences between two requests."""
    causes: dict[str, Cause] = {}
    for difference in found:
        name = difference.name
        rule = next(iter(_ignore_rules([difference], presets)), None)
        # Where a value varies from test to test, the place alone is the cause.
        varies = rule or ISSUED.fullmatch(name.rpartition(".")[2])
        what = f"{name} changed" + " in order only" * difference.is_reordering
        for old, new, edit in _edits(difference)[:_EDITS_SHOWN]:
            key = _digest([_INDEX.sub("[]", name), rule, None if varies else edit])
            cause: Cause = {"key": key, "what": what, "old": old, "new": new}
            if rule:
                cause["rule"] = rule
            causes.setdefault(key, cause)
    return list(causes.values())


def _advice(found: list[Difference], presets: dict[str, str]) -> Iterator[str]:
    """Yield how to replay a request in which nothing differs but what changes with each run."""
    rules = _ignore_rules(found, presets)
    if rules:
        yield "Only text that changes with each run differs. To replay as it is, set in pytest.ini:"
        yield f"  {rules[0]}"
    for rule in rules[1:]:
        is_another_way = rule.startswith("llm_variables")
        if is_another_way:
            yield "or, to have the answers carry this run's values too:"
        yield f"  {rule}"


def _ignore_rules(found: list[Difference], presets: dict[str, str]) -> list[str]:
    """Return lines of pytest.ini that hide all these differences and no more, if there are any."""
    sources = {**presets, "email": EMAIL, _TEMPORARY_NAME: _TEMPORARY_NAME}

    def hidden_if_ignored(names: list[str], differences: list[Difference]) -> bool:
        patterns = [re.compile(sources[name]) for name in names]
        return all(masked(old, patterns) == masked(new, patterns) for _, old, new in differences)

    def hidden_as_variables(names: list[str]) -> bool:
        find = Finder([Variable(name, re.compile(sources[name])) for name in names]).replacing(mask)
        return all(edit_value(old, find) == edit_value(new, find) for _, old, new in found)

    if any(difference.name.rpartition(".")[2] == "model" for difference in found):
        return []
    by_preset = [difference for difference in found if hidden_if_ignored([*presets], [difference])]
    rest = [difference for difference in found if difference not in by_preset]
    fields = [difference.name for difference in rest if _is_a_label(difference)]
    by_pattern = [difference for difference in found if difference.name not in fields]
    # Presets share a line, and a regular expression needs one of its own.
    patterns = _fewest(presets, lambda names: hidden_if_ignored(names, by_pattern)) or _fewest(
        [_TEMPORARY_NAME], lambda names: hidden_if_ignored(names, by_pattern)
    )
    rules = []
    if patterns or not by_pattern:
        rules += [f"llm_ignore_patterns = {' '.join(patterns)}"] * bool(patterns)
        rules += [f"llm_ignore_fields = {' '.join(fields)}"] * bool(fields)
    if variables := _fewest(VARIABLE_PRESETS, hidden_as_variables):
        rules.append(f"llm_variables = {' '.join(variables)}")
    return rules


def _is_a_label(difference: Difference) -> bool:
    """Return whether a difference is in an id or a name that says nothing to a model."""
    path, old, new = difference
    if not (_PLAIN_PATH.fullmatch(path) and isinstance(old, str) and isinstance(new, str)):
        return False
    _, *fields = path.split(".")
    return fields[0] in LABELS or fields[-1] == "filename" or bool(_TRACING.fullmatch(fields[-1]))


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


def _digest(value: object) -> str:
    return hashlib.sha256(ascii(value).encode()).hexdigest()[:16]
