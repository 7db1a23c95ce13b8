"""This module finds the recording that a changed request came from.

`--llm-accept`, the message of a miss and the comparing of answers all use this one rule:

1. Only a recording for the same kind of endpoint can pair, on whatever host.
2. Recordings with the very same prompt go first. Otherwise the words decide: of two recordings, a
   request belongs to the one whose own words it has clearly more of.
3. Among those that are left, the settings, ids and URL decide in the same way.
4. Then the place decides: the request takes the earliest one that its thread or task made.

Steps 2 and 3 look at the recordings that are taken too. If they point to one of those, the request
gets none, so one wrong pair can't push every later call onto its neighbour's answer.
"""

import re
from collections import Counter
from collections.abc import Container, Iterable, Iterator, Sequence
from typing import Any, NamedTuple
from urllib.parse import parse_qs, urlsplit

import msgspec

from pytest_cassette_llm.cassette.matching.fingerprint import Matcher
from pytest_cassette_llm.cassette.matching.staleness import PromptFields
from pytest_cassette_llm.cassette.model import Exchange, Request
from pytest_cassette_llm.wire.json_values import Object, at
from pytest_cassette_llm.wire.protocols import find_protocol
from pytest_cassette_llm.wire.protocols.protocol import path_of

_CLEAR_LEAD = 0.3
"""One recording beats another if the request has this much larger a share of its own words."""
_JUDGES = 8
"""Each recording is held against this many of the nearest, so that the work is linear."""
# Chinese and Japanese have no spaces, so each of their characters counts as a word.
_WORD = re.compile(r"[^\W\u3040-\u9fff]+|\S")


class Match(msgspec.Struct, frozen=True):
    """The outcome of looking for the recording that a request came from."""

    recording: Exchange | None = None
    rivals: list[Exchange] = msgspec.field(default_factory=list)
    """With a recording, these have other requests and only their order ruled them out. Without
    one, these are the recordings that the request is like: they are taken, or can't be told apart.
    """


class _Reading(NamedTuple):
    """What is compared of one request. A set of words is an integer with a bit for each word."""

    prompt: Object
    prompt_words: int
    other_words: int


class Pairing:
    """Pairs changed requests with some recordings, which are given in the order of their file."""

    def __init__(self, recordings: Sequence[Exchange], matcher: Matcher) -> None:
        self.prompts = PromptFields(matcher)
        self._recordings = list(recordings)
        if all(each.timing for each in recordings):
            # A file lists concurrent calls by their content.
            self._recordings.sort(key=lambda each: each.timing.sent if each.timing else 0)
        self._readings: dict[Exchange, _Reading] = {}
        self._bits: dict[tuple[str, str, int], int] = {}

    def find(self, request: Request, caller: str | None, taken: Container[Exchange]) -> Match:
        """Return the recording, of those not `taken`, that `caller`'s request came from."""
        endpoint = endpoint_of(request)
        alike = [each for each in self._recordings if endpoint_of(each.request) == endpoint]
        if not alike:
            return Match()
        sent = self._read(request)
        for each in alike:
            if each not in self._readings:
                self._readings[each] = self._read(each.request)
        readings = self._readings

        same_prompt = [each for each in alike if readings[each].prompt == sent.prompt]
        alike = same_prompt or _unbeaten(
            sent.prompt_words, {each: readings[each].prompt_words for each in alike}
        )
        # A setting must not choose between prompts, since it says less than their place does.
        if all(readings[each].prompt == readings[alike[0]].prompt for each in alike):
            alike = _unbeaten(
                sent.other_words, {each: readings[each].other_words for each in alike}
            )
        waiting = [each for each in alike if each not in taken]
        if not waiting:
            return Match(None, alike)
        return self._by_place(sent, caller, waiting)

    def _by_place(self, sent: _Reading, caller: str | None, waiting: list[Exchange]) -> Match:
        """Return the earliest of the recordings that the request's content can't tell apart."""
        own = [each for each in waiting if each.caller in (caller, None)]
        first, *later = own or waiting
        chosen = self._readings[first]
        rivals = []
        for each in later:
            other = self._readings[each]
            if other == chosen:
                continue  # Equal requests take their answers in turn, as in any replay.
            if _lacks_the_rest(sent.prompt_words, other.prompt_words, chosen.prompt_words):
                return Match(None, [first, each])  # The words and the order disagree.
            if not _lacks_the_rest(sent.prompt_words, chosen.prompt_words, other.prompt_words):
                rivals.append(each)
        if rivals and not own:
            return Match(None, [first, *rivals])  # They ran side by side, so they have no order.
        return Match(first, rivals)

    def _read(self, request: Request) -> _Reading:
        prompt = self.prompts.of(request)
        prompt.pop("model", None)  # It counts as a setting here, since trying another is common.
        view = self.prompts.matcher.view(request)
        everything = {**view, "headers": request.counted_headers}
        words = self._as_bits(_words(prompt, ""))
        return _Reading(prompt, words, self._as_bits(_words(everything, "")))

    def _as_bits(self, words: Iterable[tuple[str, str]]) -> int:
        """Return a set of words, in which a word's second use is another member than its first."""
        places = []
        for (owner, word), count in Counter(words).items():
            for use in range(count):
                places.append(self._bits.setdefault((owner, word, use), len(self._bits)))
        bits = bytearray(len(self._bits) // 8 + 1)
        for place in places:
            bits[place // 8] |= 1 << place % 8
        return int.from_bytes(bits, "little")


def endpoint_of(request: Request) -> tuple[object, ...]:
    """Return what two requests must share for the answer to one to have the other's form."""
    protocol = find_protocol(request.method, request.url, request.parts.fields)
    url = urlsplit(request.url)
    # The earlier steps of a path may name a project, a region, a deployment or a model.
    action = re.split("[/:]", path_of(request.url).rstrip("/"))[-1] or url.hostname
    streams = bool(request.parts.get("stream")), parse_qs(url.query).get("alt")
    return request.method, protocol and protocol.name, action, streams


def _words(value: Any, owner: str) -> Iterator[tuple[str, str]]:
    """Yield each word of a JSON value, with the role or else the field that it stands under."""
    if isinstance(value, dict):
        role = at(value, "role")
        for name, item in value.items():
            if name != "role":
                yield from _words(item, f"{role or owner}.{name}")
    elif isinstance(value, list):
        for item in value:
            yield from _words(item, owner)
    elif isinstance(value, str):
        for word in _WORD.findall(value):
            yield owner, word
    elif value is not None:
        yield owner, str(value)


def _unbeaten(sent: int, words_of: dict[Exchange, int]) -> list[Exchange]:
    """Return the recordings that no other one clearly beats, in their order."""
    judges = sorted(set(words_of.values()), key=lambda words: (words ^ sent).bit_count())[:_JUDGES]
    unbeaten = []
    for recording, words in words_of.items():
        leads = (_share(sent, judge & ~words) - _share(sent, words & ~judge) for judge in judges)
        if all(lead < _CLEAR_LEAD for lead in leads):
            unbeaten.append(recording)
    # Three recordings may beat each other in a ring, which says nothing for any of them.
    return unbeaten or list(words_of)


def _share(sent: int, words: int) -> float:
    """Return the share of `words` that the request has."""
    if not words:
        return 0
    return (sent & words).bit_count() / words.bit_count()


def _lacks_the_rest(sent: int, shorter: int, longer: int) -> bool:
    """Return whether `longer` only adds words to `shorter`, and the request lacks those."""
    if shorter == longer or shorter & ~longer:
        return False
    return _share(sent, longer & ~shorter) < _CLEAR_LEAD
