"""Find what differs between two recordings, apart from ids and timestamps, and put it in words."""

import functools
import re
from collections import Counter, deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any, Literal

from pytest_cassette_llm._wording import counted
from pytest_cassette_llm.cassette.bodies import describe
from pytest_cassette_llm.cassette.conversations import calls_in
from pytest_cassette_llm.cassette.matching.difference import differences, excerpts
from pytest_cassette_llm.cassette.matching.fingerprint import Matcher, masked
from pytest_cassette_llm.cassette.matching.pairing import Pairing
from pytest_cassette_llm.cassette.matching.rules import PRESETS
from pytest_cassette_llm.cassette.matching.staleness import ISSUED, OWN_WORDS
from pytest_cassette_llm.cassette.model import Exchange, Request
from pytest_cassette_llm.cassette.variables.numbering import with_stand_ins
from pytest_cassette_llm.report.prompt_edits import merged, prompt_edits
from pytest_cassette_llm.report.schema import AnswerDifference, Change, Comparison, Edit
from pytest_cassette_llm.report.transcript import of_message
from pytest_cassette_llm.wire.frames import parse_frames
from pytest_cassette_llm.wire.json_values import Object, parse, without_fields
from pytest_cassette_llm.wire.parts import Part, PartCache

# These fields of a response differ on every call.
_PASSING = re.compile(
    r"id|\w+(_id|Id|_at|At|Time|_duration)|created|timestamp|timings|usage\w*|system_fingerprint"
)
_IN_TEXT = [
    re.compile(pattern)
    for pattern in (*map(PRESETS.__getitem__, ("uuid", "date", "time")), r"req_\w+")
]
_HISTORY = ("messages", "input", "contents")
_LABEL = 60
_PLACES_SHOWN = 5
_NO_ANSWER: Object = {"text": "", "tool_calls": [], "finish_reason": None}


def compare(
    old: Sequence[Exchange],
    new: Sequence[Exchange],
    matcher: Matcher,
    callers: Sequence[str | None] | None = None,
) -> Comparison:
    """Return the calls that were added, removed, accepted or answered differently, and the edits.

    `callers` names the thread or task of each new call, where its timing doesn't. Nothing in the
    result holds a secret or the value of a variable.
    """
    old, new = calls_in(old), calls_in(new)
    both = matcher.scrubber.exchanges([*old, *new])
    old, new = (
        with_stand_ins(side, matcher.variables, {}) for side in (both[: len(old)], both[len(old) :])
    )
    if callers is None:
        callers = [exchange.caller for exchange in new]
    pairs = _Pairs(old, dict(zip(new, callers, strict=True)), matcher)

    same = 0
    changes: list[Change] = []
    accepted: list[int] = []
    for number, exchange in enumerate(new, 1):
        earlier = pairs.recording_of.get(exchange)
        # An accepted answer is the old one, which says nothing of what the model would answer.
        is_accepted = exchange.accepted and (earlier is None or exchange in pairs.edited)
        if is_accepted:
            accepted.append(number)
        if earlier is None:
            changes.append(_on_one_side("added", number, exchange))
            continue
        change = _changed(number, earlier, exchange)
        if change:
            changes.append(change)
        elif not is_accepted:
            same += 1
    paired = set(pairs.recording_of.values())
    for number, exchange in enumerate(old, 1):
        if exchange not in paired:
            changes.append(_on_one_side("removed", number, exchange))
    comparison: Comparison = {"same": same, "changes": changes}
    if pairs.edited:
        comparison["changed_requests"] = dict(pairs.changed_requests)
        # A file lists concurrent calls by their content.
        paired_calls = [exchange for exchange in new if exchange in pairs.recording_of]
        paired_calls.sort(key=lambda call: call.timing.sent if call.timing else 0)
        recording_of = {call: pairs.recording_of[call] for call in paired_calls}
        comparison["edits"] = prompt_edits(recording_of, pairs.edited, matcher)
    if accepted:
        comparison["accepted"] = accepted
    return comparison


class _Pairs:
    """The recording of each new call. Equal requests pair first, and then the changed ones."""

    def __init__(
        self, old: Sequence[Exchange], new: dict[Exchange, str | None], matcher: Matcher
    ) -> None:
        """`new` has each new call with its caller."""
        self.recording_of: dict[Exchange, Exchange] = {}
        self.edited: set[Exchange] = set()  # the new calls whose recording has another request
        self.changed_requests = Counter[str]()
        self._matcher = matcher
        self._without_ids = PartCache(_without_issued_ids)
        # Chance decides whether a call had to be retried, so such an error pairs only with another.
        old_errors, old_calls = self._split_off_retried(old)
        new_errors, new_calls = self._split_off_retried(list(new))
        self._pair_equal(old_errors, new_errors)
        self._pair_equal(old_calls, new_calls)
        if any(call not in self.recording_of for call in new_calls):
            self._pair_changed(old_calls, {call: new[call] for call in new_calls})

    def _pair_equal(self, old: list[Exchange], new: list[Exchange]) -> None:
        waiting: dict[str, deque[Exchange]] = {}
        for exchange in old:
            waiting.setdefault(self._key(exchange), deque()).append(exchange)
        for exchange in new:
            equal = waiting.get(self._key(exchange))
            if equal:
                self.recording_of[exchange] = equal.popleft()

    def _pair_changed(self, old: list[Exchange], new: dict[Exchange, str | None]) -> None:
        self._pair_by_place(old, new, may_be_replaced=False)
        # A question that was replaced gets only what no edited one needs. After a changed answer a
        # request may differ in any way, so its likeness to a call that is taken says nothing.
        if any(_answer(was) != _answer(now) for now, was in self.recording_of.items()):
            taken = set(self.recording_of.values())
            old = [recording for recording in old if recording not in taken]
        self._pair_by_place(old, new, may_be_replaced=True)

    def _pair_by_place(
        self, old: list[Exchange], new: dict[Exchange, str | None], *, may_be_replaced: bool
    ) -> None:
        by_test: dict[str | None, list[Exchange]] = {}
        for recording in old:
            by_test.setdefault(recording.test, []).append(recording)
        pairing_of = functools.cache(lambda test: Pairing(by_test.get(test, old), self._matcher))
        taken = set(self.recording_of.values())
        for exchange, caller in new.items():
            if exchange in self.recording_of:
                continue
            match = pairing_of(exchange.test).find(exchange.request, caller, taken)
            earlier = match.recording or (match.replaced if may_be_replaced else None)
            if earlier:
                taken.add(earlier)
                self._note_changed(earlier, exchange)

    def _note_changed(self, recording: Exchange, exchange: Exchange) -> None:
        self.recording_of[exchange] = recording
        self.edited.add(exchange)
        before = self._matcher.view(self._request(recording))
        after = self._matcher.view(self._request(exchange))
        places = [difference.name for difference in differences(before, after)]
        # Another model gives other answers, which every later request then repeats.
        self.changed_requests.update(["model"] if "model" in places else places[:1])

    def _split_off_retried(
        self, calls: Sequence[Exchange]
    ) -> tuple[list[Exchange], list[Exchange]]:
        """Return the errors after which the request came again, and the other calls."""
        last = {self._key(call): call for call in calls}
        errors = [call for call in calls if call.response.problem]
        retried = [error for error in errors if last[self._key(error)] is not error]
        return retried, [call for call in calls if call not in retried]

    def _key(self, exchange: Exchange) -> str:
        return self._matcher.key(self._request(exchange))

    def _request(self, exchange: Exchange) -> Request:
        request = exchange.request
        return replace(request, parts=self._without_ids.rewrite(request.parts))


def _changed(number: int, old: Exchange, new: Exchange) -> Change | None:
    """Return the first difference in each part of two answers, or `None` if they are the same."""
    before, after = _answer(old), _answer(new)
    found: list[AnswerDifference] = []
    for name in before:
        difference = next(differences(before[name], after[name], name), None)
        # A body is compared only for want of an answer that we can read.
        if difference and not (name == "body" and found):
            was, now = excerpts(difference)
            found.append({"path": difference.path, "old": was, "new": now})
    if not found:
        return None
    return {
        "change": "changed",
        "call": number,
        "request": _label(new),
        "path": found[0]["path"],
        "old": found[0]["old"],
        "new": found[0]["new"],
        "differences": found,
        "differs_in": _differs_in(before, after),
    }


def _on_one_side(change: Literal["added", "removed"], number: int, exchange: Exchange) -> Change:
    differs_in = _differs_in(_NO_ANSWER, _answer(exchange))
    return {"change": change, "call": number, "request": _label(exchange), "differs_in": differs_in}


def _differs_in(old: Object, new: Object) -> list[str]:
    """Return the names that `--llm-fail-on-change` has for the parts in which answers differ."""
    names = [name for name in _NO_ANSWER if any(differences(old[name], new[name]))]
    old_tools, new_tools = ([call["name"] for call in side["tool_calls"]] for side in (old, new))
    if old_tools != new_tools:
        names.append("tool_names")
    return names


def _without_issued_ids(name: str, part: Part) -> Part:
    """Return a part of a request without the ids that the provider made up in earlier answers."""
    if name == "previous_response_id":
        return Part.of(bool(part.value))
    if name in _HISTORY:
        return Part.adopt(without_fields(part.value, ISSUED, keep_whole=OWN_WORDS))
    return part


def _answer(exchange: Exchange) -> Object:
    """Return what counts of a response when two are compared."""
    reply, response = exchange.reply, exchange.response
    error = None if response.cut else reply.error or response.problem
    said = reply.text or reply.tool_calls or reply.reasoning or reply.error
    return {
        "status": response.status,
        "error": masked(error, _IN_TEXT),
        "text": reply.text,
        "tool_calls": [
            {"name": call.name, "arguments": call.arguments} for call in reply.tool_calls
        ],
        "finish_reason": reply.finish_reason,
        # Embeddings, and answers in no protocol that we read.
        "body": None if said else masked(without_fields(_body(exchange), _PASSING), _IN_TEXT),
    }


def _body(exchange: Exchange) -> Any:
    response = exchange.response
    if response.framing:
        frames = parse_frames(response.framing, response.chunks)
        return [parse(frame.data or "") or frame.data for frame in frames]
    try:
        return parse(response.content) or response.content.decode()
    except UnicodeError:
        return describe(response.content, "")


def _label(exchange: Exchange) -> str:
    """Return the end of the prompt, by which a person knows the call."""
    messages = exchange.prompt.history[-1:] if exchange.prompt else ()
    texts = [passage.text for message in messages for passage in of_message(message)]
    if not texts:
        return f"{exchange.request.method} {exchange.request.url}"
    text = " ".join(texts[-1].split())
    if len(text) > _LABEL:
        text = text[: _LABEL - 3] + "..."
    return f'"{text}"'


def describe_changes(changes: Sequence[Change]) -> Iterator[tuple[str, str]]:
    """Yield the lines that show `changes`, each with the name of its colour."""
    for change in changes:
        yield f"  {change['change']} call {change['call']}: {change['request']}", ""
        for found in change.get("differences", ()):
            yield f"    - {found['path']}: {found['old']}", "red"
            yield f"    + {found['path']}: {found['new']}", "green"


def all_edits(comparisons: Iterable[Comparison]) -> list[Edit]:
    """Return each edit of these comparisons once, the commonest first."""
    return merged(edit for comparison in comparisons for edit in comparison.get("edits", ()))


def unexplained(comparisons: Iterable[Comparison]) -> list[Comparison]:
    """Return those whose requests differ in no edit that a person can read, and in no echo."""
    return [found for found in comparisons if not (found.get("edits") or found["changes"])]


def describe_requests(
    comparisons: Iterable[Comparison], quoted: Callable[[str], str] = str
) -> Iterator[str]:
    """Yield a line for each place at which paired requests differ, with the commonest first."""
    counts = Counter[str]()
    for comparison in comparisons:
        counts.update(comparison.get("changed_requests", {}))
    places = sorted(counts, key=lambda place: (-counts[place], place))
    for place in places[:_PLACES_SHOWN]:
        yield f"{counted(counts[place], 'request')} changed at {quoted(place)}"
    rest = sum(counts[place] for place in places[_PLACES_SHOWN:])
    if rest:
        yield f"{counted(rest, 'request')} changed elsewhere"


def total_changes(comparisons: Iterable[Comparison]) -> Counter[str]:
    """Return how many calls were added, removed, changed, the same and accepted in all."""
    counts = Counter(dict.fromkeys(("added", "removed", "changed", "same", "accepted"), 0))
    for comparison in comparisons:
        counts["same"] += comparison["same"]
        counts["accepted"] += len(comparison.get("accepted", ()))
        counts.update(change["change"] for change in comparison["changes"])
    return counts


def tally(comparisons: Iterable[Comparison]) -> str:
    """Return the totals of `comparisons` as one line."""
    counts = total_changes(comparisons)
    accepted = f", {counts['accepted']:,} accepted and stale" if counts["accepted"] else ""
    return (
        f"{counted(counts['changed'], 'answer')} changed, {counts['same']:,} the same{accepted}; "
        f"{counted(counts['added'], 'call')} added, {counts['removed']:,} removed"
    )
