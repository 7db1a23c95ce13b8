"""Find what a person edited between two recordings, so that a reviewer sees each edit once.

A request also changes when nobody edited it. A later turn sends the earlier answers back, a tool
answers another call, and a judge's prompt quotes the answer that it rates. Those differences only
echo a changed answer, which is shown already, so they are taken out before the rest is compared.
"""

import difflib
import functools
import re
from collections.abc import Container, Iterable, Iterator, Mapping
from dataclasses import replace
from itertools import islice, zip_longest
from typing import Any

from pytest_cassette_llm.cassette.matching import difference
from pytest_cassette_llm.cassette.matching.difference import ABSENT, Difference, differences
from pytest_cassette_llm.cassette.matching.fingerprint import Matcher
from pytest_cassette_llm.cassette.model import Exchange
from pytest_cassette_llm.report.schema import Edit
from pytest_cassette_llm.report.transcript import (
    Passage,
    of_answer,
    of_prompt,
    settings_of,
    with_results_named,
)
from pytest_cassette_llm.wire.json_values import parse
from pytest_cassette_llm.wire.parts import Body

_LONGEST_KEPT = 200
_QUOTES_TRIED = 20


def prompt_edits(
    recording_of: Mapping[Exchange, Exchange], edited: Container[Exchange], matcher: Matcher
) -> list[Edit]:
    """Return the edits in the `edited` calls. The calls come in the order in which they began."""
    answers = _EarlierAnswers()
    found: list[Edit] = []
    for call, recording in recording_of.items():
        if call in edited:
            old, new = _as_matched(recording, matcher), _as_matched(call, matcher)
            places = [*_in_settings(old, new), *_in_prompts(old, new, answers)]
            edits = [edit for place in places for edit in _edits(place)]
            found += {_identity(edit): edit for edit in edits}.values()
        answers.add(recording, call)
    return merged(found)


def merged(edits: Iterable[Edit]) -> list[Edit]:
    """Return each edit once with the sum of its requests, the commonest first."""
    by_identity: dict[tuple[str, str, str], Edit] = {}
    for edit in edits:
        total = by_identity.setdefault(_identity(edit), {**edit, "requests": 0})
        total["requests"] += edit["requests"]
    return sorted(by_identity.values(), key=lambda edit: -edit["requests"])


def _identity(edit: Edit) -> tuple[str, str, str]:
    return edit["place"], edit["removed"], edit["added"]


def _as_matched(exchange: Exchange, matcher: Matcher) -> Exchange:
    """Return the call without what the ignore rules leave out of its request."""
    view = matcher.exact.view(exchange.request)
    request = replace(exchange.request, url=view["url"], parts=Body.of(view["body"]))
    return replace(exchange, request=request)


def _in_settings(old: Exchange, new: Exchange) -> Iterator[Difference]:
    was, now = (call.prompt.model if call.prompt else None for call in (old, new))
    # A URL that names the model changes with it.
    with_the_new_model = old.request.url.replace(was, now) if was and now else None
    if new.request.url not in (old.request.url, with_the_new_model):
        yield Difference("url", old.request.url, new.request.url)
    yield from differences({"model": was, **settings_of(old)}, {"model": now, **settings_of(new)})


class _EarlierAnswers:
    """The answers so far, as the old and the new recording have them."""

    def __init__(self) -> None:
        self.old: set[Passage] = set()
        self.new: set[Passage] = set()
        self._changed_texts: dict[tuple[str, str], None] = {}

    def add(self, old: Exchange, new: Exchange) -> None:
        self.old.update(map(_plain, of_answer(old)))
        self.new.update(map(_plain, of_answer(new)))
        was, now = old.reply.text.strip(), new.reply.text.strip()
        if was and now and was != now:
            self._changed_texts[was, now] = None

    def quoted_anew(self, old: str, new: str) -> str:
        """Return `old` with the new answers in place of the old ones that it quotes."""

        def distance(text: str) -> int:
            return sum(len(edit.removed) + len(edit.added) for edit in _edits_of_text(text, new))

        for was, now in self._changed_texts:
            if old != new and was in old and now in new:
                # A short answer, such as a digit, may also stand where it is no quote.
                quotes = islice(re.finditer(re.escape(was), old), _QUOTES_TRIED)
                tries = [old[: quote.start()] + now + old[quote.end() :] for quote in quotes]
                old = min(old, *tries, key=distance)
        return old


def _plain(passage: Passage) -> Passage:
    """Return a passage without what may change on its way back to the model."""
    text = passage.text.strip() if passage.role == "assistant" else passage.text
    return passage._replace(text=text, call_id=None)


def _in_prompts(
    before: Exchange, after: Exchange, answers: _EarlierAnswers
) -> Iterator[Difference]:
    """Yield the differences between two prompts that echo no earlier answer."""
    old, new = (
        list(map(_plain, with_results_named(of_prompt(call), {}))) for call in (before, after)
    )
    # A tool that the model called otherwise has another result.
    called_otherwise = any(
        passage.kind == "tool call" and (passage in answers.old or passage in answers.new)
        for passage in set(old) ^ set(new)
    )

    def own(passages: list[Passage], answered: set[Passage]) -> dict[str, list[Any]]:
        if called_otherwise:
            passages = [passage for passage in passages if passage.kind != "tool result"]
        return _by_place([passage for passage in passages if passage not in answered])

    opcodes = difflib.SequenceMatcher(None, old, new, autojunk=False).get_opcodes()
    for kind, old_start, old_end, new_start, new_end in opcodes:
        if kind == "equal":
            continue
        removed = own(old[old_start:old_end], answers.old)
        added = own(new[new_start:new_end], answers.new)
        for place in {**removed, **added}:
            pairs = zip_longest(removed.get(place, ()), added.get(place, ()), fillvalue=ABSENT)
            for was, now in pairs:
                if isinstance(was, str) and isinstance(now, str):
                    was = answers.quoted_anew(was, now)
                yield from differences(was, now, place)


def _by_place(passages: list[Passage]) -> dict[str, list[Any]]:
    """Return the passages' texts, or the data that they spell, by what a person would call them."""
    values: dict[str, list[Any]] = {}
    for role, kind, text, name, _ in passages:
        words = (role, name) if kind in ("text", "data", "definition") else (kind, name)
        data = None if kind in ("text", "thinking") else parse(text.encode(errors="replace"))
        place = " ".join(filter(None, words))
        values.setdefault(place, []).append(data if isinstance(data, dict | list) else text)
    return values


def _edits(place: Difference) -> Iterator[Edit]:
    is_text = isinstance(place.old, str) and isinstance(place.new, str)
    for edit in _edits_of_text(place.old, place.new) if is_text else difference.edits(place):
        yield {
            "place": place.path,
            "old": edit.old,
            "new": edit.new,
            "removed": edit.removed[:_LONGEST_KEPT],
            "added": edit.added[:_LONGEST_KEPT],
            "requests": 1,
        }


@functools.lru_cache(maxsize=32)  # Every request of a suite may have one edited system prompt.
def _edits_of_text(old: str, new: str) -> list[difference.Hunk]:
    return difference.edits(Difference("", old, new))
