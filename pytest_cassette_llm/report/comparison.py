"""Find what differs between two recordings, apart from ids and timestamps, and put it in words."""

import re
from collections import Counter, deque
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any

from pytest_cassette_llm.cassette.matching.difference import differences, excerpts
from pytest_cassette_llm.cassette.matching.fingerprint import Matcher
from pytest_cassette_llm.cassette.matching.ignoring import masked
from pytest_cassette_llm.cassette.matching.rules import PRESETS
from pytest_cassette_llm.cassette.media import describe
from pytest_cassette_llm.cassette.model import Exchange
from pytest_cassette_llm.report.blocks import of_message
from pytest_cassette_llm.report.render.words import counted
from pytest_cassette_llm.report.schema import Change, Comparison
from pytest_cassette_llm.wire.frames import parse_frames
from pytest_cassette_llm.wire.json_values import Object, parse, without_fields
from pytest_cassette_llm.wire.parts import Part, PartCache

# A provider makes these fields up in an answer, and the next request sends them back.
_ISSUED = re.compile(r"id|\w*(call|use|approval_request)_?id|\w*signature|encrypted_content", re.I)
# These fields of a response differ on every call.
_PASSING = re.compile(
    r"id|\w+(_id|Id|_at|At|Time|_duration)|created|timestamp|timings|usage\w*|system_fingerprint"
)
_IN_TEXT = [
    re.compile(p) for p in (*map(PRESETS.__getitem__, ("uuid", "date", "time")), r"req_\w+")
]
_HISTORY = ("messages", "input", "contents")
# These hold a tool's arguments or result, in which an `id` is the app's own and counts.
_OWN_WORDS = ("args", "arguments", "input", "response", "json")
_LABEL = 60


def compare(old: Sequence[Exchange], new: Sequence[Exchange], matcher: Matcher) -> Comparison:
    """Return the calls that were added, removed or answered differently.

    Equal requests are paired in their order. Nothing in the result holds a secret.
    """
    both = matcher.scrubber.exchanges([*old, *new])
    old, new = both[: len(old)], both[len(old) :]
    without_ids = PartCache(_without_issued_ids)

    def key(exchange: Exchange) -> str:
        request = exchange.request
        return matcher.key(replace(request, parts=without_ids.rewrite(request.parts)))

    waiting: dict[str, deque[tuple[int, Exchange]]] = {}
    for number, exchange in enumerate(old, 1):
        waiting.setdefault(key(exchange), deque()).append((number, exchange))
    same, changes = 0, list[Change]()
    for number, exchange in enumerate(new, 1):
        equal = waiting.get(key(exchange))
        if not equal:
            changes.append({"change": "added", "call": number, "request": _label(exchange)})
            continue
        _, earlier = equal.popleft()
        found = next(differences(_answer(earlier), _answer(exchange)), None)
        if found:
            change = Change(
                change="changed", call=number, request=_label(exchange), path=found.path
            )
            change["old"], change["new"] = excerpts(found)
            changes.append(change)
        else:
            same += 1
    for number, exchange in sorted(pair for rest in waiting.values() for pair in rest):
        changes.append({"change": "removed", "call": number, "request": _label(exchange)})
    return {"same": same, "changes": changes}


def _without_issued_ids(name: str, part: Part) -> Part:
    """Return a part of a request without the ids that the provider made up in earlier answers."""
    if name == "previous_response_id":
        return Part.of(bool(part.value))
    if name in _HISTORY:
        return Part.adopt(without_fields(part.value, _ISSUED, keep_whole=_OWN_WORDS))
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
        "tool_calls": [{"name": c.name, "arguments": c.arguments} for c in reply.tool_calls],
        "finish_reason": reply.finish_reason,
        # Embeddings, and answers in no protocol that we read.
        "body": None if said else masked(without_fields(_body(exchange), _PASSING), _IN_TEXT),
    }


def _body(exchange: Exchange) -> Any:
    response = exchange.response
    if response.framing:
        return [
            parse(f.data or "") or f.data for f in parse_frames(response.framing, response.chunks)
        ]
    try:
        return parse(response.content) or response.content.decode()
    except UnicodeError:
        return describe(response.content, "")


def _label(exchange: Exchange) -> str:
    """Return the end of the prompt, by which a person knows the call."""
    messages = exchange.prompt.history[-1:] if exchange.prompt else ()
    texts = [said.text for message in messages for said in of_message(message)]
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
        if "path" in change:
            yield f"    - {change['path']}: {change['old']}", "red"
            yield f"    + {change['path']}: {change['new']}", "green"


def total_changes(comparisons: Iterable[Comparison]) -> Counter[str]:
    """Return how many calls were added, removed, changed and the same in all."""
    counts = Counter(dict.fromkeys(("added", "removed", "changed", "same"), 0))
    for comparison in comparisons:
        counts["same"] += comparison["same"]
        counts.update(change["change"] for change in comparison["changes"])
    return counts


def tally(comparisons: Iterable[Comparison]) -> str:
    """Return the totals of `comparisons` as one line."""
    counts = total_changes(comparisons)
    return (
        f"{counted(counts['changed'], 'answer')} changed, {counts['same']:,} the same; "
        f"{counted(counts['added'], 'call')} added, {counts['removed']:,} removed"
    )
