"""Which recording a changed request came from.

`--llm-accept`, the message of a miss, `explain` and `diff` all use this one rule. It goes by place,
and never looks for a more similar recording elsewhere:

1. The recording is for the same kind of endpoint, and for the same turn: its history holds as many
   answers of the model.
2. It is of the same conversation: what the user said is the same or was edited, and not replaced.
   An input that is no conversation, such as the texts to embed or to rank, must be the same.
3. Of several, those that have the request's question, earlier answers, system prompt, tools and
   settings go first. If all of those are taken the request gets none, so that one new call can't
   push every later call onto its neighbour's answer.
4. Of what is left, the request takes the earliest that its thread or task made.

An imported recording that this leaves over pairs as its own recorder paired it: with the next
request to its URL.
"""

import functools
import re
from collections import Counter
from collections.abc import Callable, Collection, Container, Iterable, Sequence
from itertools import chain
from typing import Any, NamedTuple
from urllib.parse import parse_qs, urlsplit

import msgspec

from pytest_cassette_llm.cassette.matching.difference import distance
from pytest_cassette_llm.cassette.matching.fingerprint import Matcher
from pytest_cassette_llm.cassette.matching.staleness import HISTORY_FIELDS, URL, Essentials
from pytest_cassette_llm.cassette.model import Exchange, Request
from pytest_cassette_llm.wire.json_values import Object, encode_sorted, map_strings
from pytest_cassette_llm.wire.message_reader import read_inputs, read_messages
from pytest_cassette_llm.wire.messages import Document, Media, Message, Text
from pytest_cassette_llm.wire.parts import Body
from pytest_cassette_llm.wire.prompt import Sections
from pytest_cassette_llm.wire.protocols import asks_for_an_answer, find_protocol
from pytest_cassette_llm.wire.protocols.protocol import path_of

# Chinese and Japanese have no spaces, so each of their characters counts as a word.
# The pattern is slow to compile, and only a miss needs it.
_WORD = r"[^\W\u3040-\u9fff]+|[\u3040-\u9fff]"
_SENTENCE_END = re.compile(r"\n|(?<=[.!?:])\s|[\u3002\uff01\uff1a\uff1f]")
# These make one picture or sound from one text, which may be edited like any prompt.
_TEXT_TO_MEDIA = ("openai-images", "openai-audio")
_SETTINGS_OF_INPUTS = ("model", URL, "encoding_format", "response_format", "output_dtype")


class Match(msgspec.Struct, frozen=True):
    """The outcome of looking for the recording that a request came from."""

    recording: Exchange | None = None
    rivals: list[Exchange] = []
    """With a recording, these are for other requests and only their order ruled them out. Without
    one, the request is an edit of these, but they are taken or can't be told apart."""
    replaced: Exchange | None = None
    """The recording in the request's place, if that has another question or other inputs."""


class _Reading(NamedTuple):
    """What pairing looks at in one request."""

    place: tuple[object, ...]
    fields: Object
    questions: tuple[str, ...] = ()
    """What the user said before each answer of the model, and after the last one."""
    inputs: Object = {}  # noqa: RUF012
    """What can be replaced but not edited: media, and the input of what is no conversation."""
    answers: tuple[str, ...] = ()
    """A digest of each earlier answer, which the app sends back as a replay gave it."""
    system: str = ""
    by_position: bool = False
    """The answer has, or may have, an item for each item of the input."""


class Pairing:
    """Pairs changed requests with the recordings of one test, given in the order of their file.

    `neighbours` gives what other tests ask, by which a template is told from the question in it.
    """

    def __init__(
        self,
        recordings: Sequence[Exchange],
        matcher: Matcher,
        neighbours: Callable[[], Iterable[tuple[str, ...]]] = tuple,
        *,
        imported: bool = False,
    ) -> None:
        self.essentials = Essentials(matcher)
        self._neighbours = neighbours
        self._imported = imported
        self._recordings = list(recordings)
        if all(recording.timing for recording in recordings):
            # A file lists concurrent calls by their content.
            self._recordings.sort(key=lambda call: call.timing.sent if call.timing else 0)
        self._read = functools.cache(functools.partial(_read, self.essentials))

    def find(self, request: Request, caller: str | None, taken: Container[Exchange]) -> Match:
        """Return the recording, of those not `taken`, that `caller`'s request came from."""
        sent = self._read(request)
        in_place = [old for old in self._recordings if self._read(old.request).place == sent.place]
        alike = self._with_the_most_in_common(sent, in_place)
        waiting = [recording for recording in alike if recording not in taken]
        if waiting:
            return self._by_order(caller, waiting)
        if self._imported and (recording := self._as_its_recorder_did(request, taken)):
            return Match(recording)
        replaced = next((recording for recording in in_place if recording not in taken), None)
        return Match(None, alike, None if alike else replaced)

    def closest(self, request: Request, taken: Container[Exchange]) -> Exchange | None:
        """Return the recording to show beside a request that pairs with none."""

        def rank(recording: Exchange) -> tuple[object, ...]:
            found = self.essentials.matcher.differences(recording.request, request)
            # One to the same URL that is still waiting is the likeliest, however much it differs.
            elsewhere = any(difference.path == "url" for difference in found)
            return elsewhere, recording in taken, distance(found)

        return min(self._recordings, key=rank, default=None)

    def has_endpoint_of(self, request: Request) -> bool:
        """Return whether any recording is for the same kind of endpoint as `request`."""
        return any(_endpoint(old.request) == _endpoint(request) for old in self._recordings)

    def _with_the_most_in_common(self, sent: _Reading, in_place: list[Exchange]) -> list[Exchange]:
        readings = {recording: self._read(recording.request) for recording in in_place}
        alike = [old for old in in_place if _same_inputs(readings[old], sent)]
        unedited = [old for old in alike if readings[old].questions == sent.questions]
        alike = unedited or [old for old in alike if self._is_edit(readings[old], sent)]
        systems = {readings[recording].system for recording in alike}
        preferences: list[Callable[[_Reading], bool]] = [
            lambda old: old.answers == sent.answers,
            lambda old: old.system == sent.system,
            lambda old: is_edit(old.system, sent.system, systems),
            *(functools.partial(_agrees_at, name, sent) for name in ("tools", "model")),
            *(
                functools.partial(_agrees_at, name, sent)
                for name in sorted({name for old in alike for name in readings[old].fields})
                # A tool's result may be chance, and says less than the order does.
                if name not in HISTORY_FIELDS
            ),
        ]
        for prefers in preferences:
            if len(alike) > 1:
                alike = [old for old in alike if prefers(readings[old])] or alike
        return alike

    def _is_edit(self, old: _Reading, sent: _Reading) -> bool:
        return len(old.questions) == len(sent.questions) and all(
            was == now or is_edit(was, now, self._questions[turn])
            for turn, (was, now) in enumerate(zip(old.questions, sent.questions, strict=True))
        )

    @functools.cached_property
    def _questions(self) -> dict[int, set[str]]:
        """What is asked at each turn, in these recordings and by their neighbours."""
        by_turn: dict[int, set[str]] = {}
        own = [self._read(recording.request).questions for recording in self._recordings]
        for questions in [*own, *self._neighbours()]:
            for turn, question in enumerate(questions):
                by_turn.setdefault(turn, set()).add(question)
        return by_turn

    def _by_order(self, caller: str | None, waiting: list[Exchange]) -> Match:
        own = [recording for recording in waiting if recording.caller in (caller, None)]
        first, *later = own or waiting
        # Equal requests take their answers in turn, as in any replay.
        key = self.essentials.matcher.key
        rivals = [other for other in later if key(other.request) != key(first.request)]
        if rivals and not own:
            return Match(None, [first, *rivals])  # They ran side by side, so they have no order.
        return Match(first, rivals)

    def _as_its_recorder_did(self, request: Request, taken: Container[Exchange]) -> Exchange | None:
        """Return the next imported recording for the same URL, which is vcrpy's default rule."""
        sent, url = self._read(request), self.essentials.matcher.url
        for recording in self._recordings:
            old = recording.request
            is_as_imported = recording.is_untimed and recording.accepted is None
            is_for_it = _endpoint(old) == _endpoint(request) and url(old) == url(request)
            if is_as_imported and is_for_it and recording not in taken:
                is_safe = not sent.by_position or _same_inputs(self._read(old), sent)
                return recording if is_safe else None
        return None


def questions_of(request: Request, essentials: Essentials) -> tuple[str, ...]:
    """Return what the user says at each turn of a request, for `Pairing`'s `neighbours`."""
    return _read(essentials, request).questions


def is_edit(old: str, new: str, others: Collection[str] = ()) -> bool:
    """Return whether `new` is `old` after an edit, and not another question in its place.

    `others` are questions that are asked elsewhere. What `old` shares with them is a template,
    which may be rewritten freely. Of the rest, an edit may add text, drop a sentence and change a
    word, but it rewrites at most a third of a sentence, and keeps half of the words that tell `old`
    from the others. A question about another name or number is another question.
    """
    others = [other for other in others if other != old]
    if new in others:
        return False
    old_words, new_words = _words(old), _words(new)
    lost = {word for word, _ in old_words - new_words}
    gained = {word for word, _ in new_words - old_words}
    written = [_distinct(sentence) for sentence in sorted(_sentences(new) - _sentences(old))]
    for sentence in _sentences(old).difference(_sentences(new), *map(_sentences, others)):
        was = _distinct(sentence)
        now = max(written, key=lambda words: len(words & was), default=set())
        dropped, added = was & lost, now & gained
        is_the_question = sentence.endswith("?") or len(_sentences(old)) == 1
        if is_the_question and dropped & _names(sentence) and added & _names(new):
            return False
        is_rewritten = dropped and (added or (now and now <= was))
        is_more_than_a_word = is_rewritten and len(dropped) + len(added) > 2
        if is_more_than_a_word and 3 * _letters(dropped, added) > _letters(was, now):
            return False
    # Some of the others may have the edited template already, so either side may be the witness.
    return _keeps_its_own(old_words, new_words, others) or (
        bool(others) and _keeps_its_own(new_words, old_words, others)
    )


_Words = frozenset[tuple[str, int]]


def _distinct(sentence: str) -> set[str]:
    return {word for word, _ in _words(sentence)}


def _names(text: str) -> set[str]:
    """Return the numbers of a text, and the words with a capital that open no sentence."""
    return {
        word.casefold()
        for sentence in _sentences(text)
        for place, word in enumerate(re.findall(_WORD, sentence))
        if word[0].isdigit() or (place and word[0].isupper())
    }


def _letters(*words: set[str]) -> int:
    return sum(map(len, chain(*words)))


def _keeps_its_own(words: _Words, kept: _Words, others: Iterable[str]) -> bool:
    """Return whether half or more of those `words` are `kept` that the fewest others have.

    A word may be common and still be all that tells two questions apart. So one of the words that
    the nearest other lacks must be kept too.
    """
    shared = [words & _words(other) for other in others]
    most = max(map(len, shared), default=0)
    telling = (words - common for common in shared if len(common) == most < len(words))
    if any(map(kept.isdisjoint, telling)):
        return False
    uses = Counter(chain(words, *shared))
    fewest = min(uses.values(), default=0)
    own = {word for word, count in uses.items() if count == fewest}
    return 2 * len(own & kept) >= len(own) if own else not kept


@functools.lru_cache(maxsize=512)
def _words(text: str) -> _Words:
    """Return a text's words as a set, in which a word's second use is another member."""
    counts = Counter(re.findall(_WORD, text.casefold()) or text.split())
    return frozenset((word, use) for word, count in counts.items() for use in range(count))


@functools.lru_cache(maxsize=512)
def _sentences(text: str) -> frozenset[str]:
    return frozenset(filter(None, map(str.strip, _SENTENCE_END.split(text))))


def _agrees_at(name: str, sent: _Reading, old: _Reading) -> bool:
    return old.fields.get(name) == sent.fields.get(name)


def _same_inputs(old: _Reading, sent: _Reading) -> bool:
    """A field that only one side has is a setting that was added or dropped, and no input."""
    return all(old.inputs[name] == sent.inputs[name] for name in old.inputs.keys() & sent.inputs)


def _endpoint(request: Request) -> tuple[object, ...]:
    """Return what two requests must share for the answer to one to have the other's form."""
    protocol = find_protocol(request.method, request.url, request.parts.fields)
    url = urlsplit(request.url)
    # The earlier steps of a path may name a project, a region, a deployment or a model.
    action = re.split("[/:]", path_of(request.url).rstrip("/"))[-1] or url.hostname
    streams = bool(request.parts.get("stream")), parse_qs(url.query).get("alt")
    return request.method, protocol and protocol.name, action, streams


def _read(essentials: Essentials, request: Request) -> _Reading:
    fields, endpoint = essentials.of(request), _endpoint(request)
    protocol = find_protocol(request.method, request.url, request.parts.fields)
    body = Body.of(essentials.matcher.view(request)["body"])
    if protocol and asks_for_an_answer(protocol, request.url) and protocol.sections:
        sections = protocol.sections(body)
    elif protocol and protocol.name in _TEXT_TO_MEDIA:
        sections = Sections("", read_inputs(body.one_or_many("prompt") + body.one_or_many("input")))
    else:
        # A token counter, or a chat API under a path of its own.
        sections = Sections("", read_messages(body.items("messages") + body.items("contents")))
    is_a_batch = sum(isinstance(part.value, str) for part in body.items(sections.history_field)) > 1
    is_for_texts = protocol is not None and protocol.is_embedding(request.url)
    if sections.history and not (is_a_batch or is_for_texts):
        return _read_conversation(endpoint, fields, sections)
    if protocol is None:
        has_a_list = any(isinstance(value, list) for value in fields.values())
        # Another host may serve the same API, but another path or query asks for something else.
        inputs = {**fields, URL: urlsplit(fields[URL])[2:4]}
        return _Reading(endpoint, fields, inputs=inputs, by_position=has_a_list)
    inputs = {
        name: value
        for name, value in fields.items()
        if name not in _SETTINGS_OF_INPUTS and not isinstance(value, int | float)
    }
    return _Reading(endpoint, fields, inputs=inputs, by_position=True)


def _read_conversation(endpoint: tuple[object, ...], fields: Object, given: Sections) -> _Reading:
    said: list[list[str]] = [[]]
    answers: list[str] = []
    system, media = [given.system or ""], []
    was_answering = False
    for message in given.history:
        is_answering = message.is_answer or message.reply_may_go_on
        if is_answering:
            if not was_answering:
                said.append([])
            answers.append(message.digest)
        elif message.is_system:
            system += _texts(message)
        else:
            said[-1] += _texts(message)
            media += [_content(block) for block in message.content if isinstance(block, Media)]
        was_answering = is_answering
    questions = tuple("\n".join(texts) for texts in said)
    instructions = "\n".join(filter(None, system))
    if not any(questions):
        questions = (instructions, *questions[1:])  # The system prompt is all that is asked.
    place = (*endpoint, len(said))
    return _Reading(place, fields, questions, {"media": media}, tuple(answers), instructions)


def _texts(message: Message) -> list[str]:
    texts: list[Any] = [
        block.text for block in message.content if isinstance(block, Text | Document)
    ]
    return [text if isinstance(text, str) else encode_sorted(text).decode() for text in texts]


def _content(media: Media) -> str:
    """Return a medium's data, address or id, which is the longest text in its block."""
    texts = [""]

    def note(text: str) -> str:
        texts.append(text)
        return text

    map_strings(media.source, note)
    return max(texts, key=len)
