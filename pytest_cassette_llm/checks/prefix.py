"""Check that each turn starts with the prompt of the turn before, which the provider has cached.

A cassette may hold several conversations, and no request says which one it belongs to. So each
call is compared with the earlier calls that are most like it, and its prefix has moved only if it
continues none of them.

Messages and tools are compared in the provider's own shape, since a cache compares all of it, also
the fields that the typed model has no name for. Only cache breakpoints are no content.
"""

import functools
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal, NamedTuple

from pytest_cassette_llm.cassette.call import Call
from pytest_cassette_llm.cassette.matching.difference import (
    ABSENT,
    Difference,
    differences,
    excerpts,
)
from pytest_cassette_llm.cassette.redaction.scrubber import Scrubber
from pytest_cassette_llm.tokens._estimators import load_estimator
from pytest_cassette_llm.wire.json_values import Object, at, encode_sorted, whole_numbers
from pytest_cassette_llm.wire.messages import Message, Tool
from pytest_cassette_llm.wire.parts import Body
from pytest_cassette_llm.wire.prompt import Prompt, system_length

# These are ids and numbers, which are most of what changes by accident in a system prompt.
_VOLATILE = re.compile(rb"[0-9a-f-]{32,36}|\d+")

_AsCached = Callable[[Message | Tool], tuple[Any, bytes]]


class Segment(NamedTuple):
    """One tool, system prompt or message, as the provider's cache sees it."""

    section: Literal["tools", "system", "history"]
    position: int
    path: str
    """Where it is in the request, such as `messages[2]`."""
    value: Any
    """Its content, or `None` if only the other of two compared prompts has this segment."""
    key: bytes
    """Two segments are the same to the cache if their keys are equal."""


@dataclass(frozen=True)
class MovedPrefix:
    """A call that does not start with the prompt of an earlier one, and where they first differ."""

    call: Call
    earlier: Call
    old: Segment
    new: Segment
    lost: int
    """About this many of the earlier call's tokens can't come from the cache."""
    of: int
    """The earlier call had this many input tokens."""


class _CachedPrompt:
    """A prompt in the order in which providers cache it: tools, system prompt, messages."""

    def __init__(self, call: Call, prompt: Prompt, as_cached: _AsCached) -> None:
        self.call = call
        self.prompt = prompt

        # A deferred tool is kept out of the prefix, and a bare cache point leaves nothing.
        self.tools: list[Segment] = []
        for index, tool in enumerate(prompt.definitions):
            value, key = as_cached(tool)
            if value and not tool.deferred:
                self.tools.append(Segment("tools", index, f"tools[{index}]", value, key))

        self.system: list[Segment] = []
        if prompt.system:
            key = prompt.system.encode()
            self.system.append(Segment("system", 0, "system", prompt.system, key))

        self.messages: list[Segment] = []
        opening = system_length(prompt.history)
        for index, message in enumerate(prompt.history):
            value, key = as_cached(message)
            if value:
                path = f"{prompt.history_field}[{index}]"
                segments = self.system if index < opening else self.messages
                segments.append(Segment("history", index, path, value, key))

        self.keys = {segment.key for segment in self.messages}
        self.has_answers = any(message.is_answer for message in prompt.history)
        # This is the same for one agent, even if its tools are shuffled or its prompt has the time.
        self.agent = sorted(_VOLATILE.sub(b"", segment.key) for segment in self.tools + self.system)

    def follows(self, earlier: "_CachedPrompt") -> bool:
        """Return whether this is a later turn of that conversation, and not another's start."""
        if self.keys.isdisjoint(earlier.keys):
            # A history that was cut or summarized may share no message with the turn before.
            return self.has_answers and self.agent == earlier.agent
        return self.has_answers or len(self.messages) > len(earlier.messages)

    def first_moved(self, earlier: "_CachedPrompt") -> tuple[Segment, Segment] | None:
        """Return the first segment of `earlier` that has changed, and what is in its place."""
        moved = _first_unequal(earlier.tools, self.tools)
        moved = moved or _first_unequal(earlier.system, self.system)
        if moved:
            return moved
        if self.prompt.options.continues_stored_history or not self.follows(earlier):
            return None
        # Going back to a shorter history moves nothing, so only the common length is compared.
        length = min(len(earlier.messages), len(self.messages))
        if length and length == len(earlier.messages):
            # Another last message is a branch, as in a few-shot prompt. Blocks that are added to
            # the last message come after all that was cached.
            is_branch = length == len(self.messages)
            if is_branch or _only_adds_blocks(
                self.messages[length - 1].value, earlier.messages[-1].value
            ):
                length -= 1
        return _first_unequal(earlier.messages[:length], self.messages[:length])


def moved_prefixes(calls: Sequence[Call]) -> Iterator[MovedPrefix]:
    """Yield each call whose prompt can't be served from what an earlier call left in the cache."""
    as_cached = functools.cache(_as_cached)
    by_model: dict[tuple[str, str | None], list[_CachedPrompt]] = {}
    for call in calls:
        exchange = call._exchange
        prompt = exchange.prompt
        # Providers cache neither the input of an embedding nor the prompt of a failed call.
        if prompt is None or exchange.is_embedding or exchange.response.problem:
            continue
        current = _CachedPrompt(call, prompt, as_cached)
        before = by_model.setdefault((prompt.protocol, prompt.model), [])
        moved = _compare(current, _closest(current, before))
        if moved:
            yield moved
        before.append(current)


def _as_cached(item: Message | Tool) -> tuple[Any, bytes]:
    value = _without_cache_marks(item.source)
    return value, encode_sorted(whole_numbers(value))


def _closest(current: _CachedPrompt, before: list[_CachedPrompt]) -> list[_CachedPrompt]:
    """Return the related earlier calls that have the most messages in common with `current`."""
    if current.prompt.options.continues_stored_history:
        # The request repeats no message, so only its tools and system prompt can relate it.
        return [old for old in before if old.agent == current.agent] or before[-1:]
    related = [old for old in before if current.agent == old.agent or current.follows(old)]
    shared = [len(current.keys & old.keys) for old in related]
    most = max(shared, default=0)
    return [old for old, count in zip(related, shared, strict=True) if count == most]


def _compare(current: _CachedPrompt, candidates: list[_CachedPrompt]) -> MovedPrefix | None:
    """Return how `current` differs from the latest candidate, unless it continues any of them."""
    changed = None
    for earlier in candidates:
        changed = current.first_moved(earlier)
        if changed is None:
            break
    if changed is None:
        return None
    latest = candidates[-1]
    old, new = changed
    lost, counted = _lost(latest, old)
    return MovedPrefix(current.call, latest.call, old, new, lost, counted)


def _first_unequal(old: list[Segment], new: list[Segment]) -> tuple[Segment, Segment] | None:
    for before, now in zip(old, new, strict=False):
        if before.key != now.key:
            return before, now
    if len(old) > len(new):
        removed = old[len(new)]
        return removed, removed._replace(value=None, key=b"")
    if len(new) > len(old):
        added = new[len(old)]
        return added._replace(value=None, key=b""), added
    return None


def _lost(earlier: _CachedPrompt, first: Segment) -> tuple[int, int]:
    """Return how many of the earlier call's tokens lie at or after `first`, and how many it had.

    The provider's count is shared out by estimated size.
    """
    prompt = earlier.prompt
    if first.section == "tools":
        tools = prompt.definitions[: first.position]
        kept = replace(prompt, definitions=tools, system=None, history=())
    elif first.section == "system":
        kept = replace(prompt, system=None, history=())
    else:
        kept = replace(prompt, history=prompt.history[: first.position])

    estimator = load_estimator("usage-history")()
    whole = max(estimator.estimate(prompt).tokens, 1)
    stays = 0
    if kept.definitions or kept.system or kept.history:
        stays = estimator.estimate(kept).tokens
    counted = earlier.call._exchange.prompt_tokens or whole
    return round(counted * max(1 - stays / whole, 0)), counted


_CALLS_SHOWN = 3


def describe_moved(found: Sequence[MovedPrefix], scrubber: Scrubber) -> str:
    """Return the message for the calls in `found`, with every secret removed."""
    first, lost = found[0], sum(moved.lost for moved in found)
    lines = [
        f"The prompt prefix moved at {first.old.path} in call {first.call._number}: "
        f"about {lost:,} tokens would no longer be cached"
    ]
    for moved in found[:_CALLS_SHOWN]:
        sides = _shown(moved.old, scrubber), _shown(moved.new, scrubber)
        # If only a secret changed, the scrubbed sides are equal, and are shown whole.
        in_a_secret = Difference(moved.old.path, *sides)
        difference = next(differences(*sides, moved.old.path), in_a_secret)
        old, new = excerpts(difference)
        lines += [
            f"  call {moved.call._number} against call {moved.earlier._number}, {difference.path}",
            f"    - before  {old}",
            f"    + now     {new}",
            f"    about {moved.lost:,} of that call's {moved.of:,} input tokens lie at or after it",
        ]
    rest = found[_CALLS_SHOWN:]
    if rest:
        lines.append(f"  and {len(rest)} more")
    lines.append("Only add to the end of a prompt, and put what changes in the newest message.")
    return "\n".join(lines)


def _shown(segment: Segment, scrubber: Scrubber) -> object:
    if segment.value is None:
        return ABSENT
    # In a list it is scrubbed as one value, as it is inside a request.
    return scrubber.body(Body.of([segment.value])).value[0]


_MARKS = ("cache_control", "cachePoint", "prompt_cache_breakpoint")


def _without_cache_marks(value: Any) -> Any:
    """Return a copy of `value` without the breakpoints, which apps move forward on each turn."""
    if isinstance(value, list):
        return [_without_cache_marks(item) for item in value if at(item, "cachePoint") is None]
    if not isinstance(value, dict):
        return value
    plain = {name: _without_cache_marks(item) for name, item in value.items() if name not in _MARKS}
    # A bare string can't carry a breakpoint, so apps wrap it in a text block while it has one.
    match plain.get("content"):
        case [{"type": "text" | "input_text", "text": str(text), **rest}] if not rest:
            plain["content"] = text
    return plain


def _only_adds_blocks(new: Object, old: Object) -> bool:
    """Return whether the message `new` is the message `old`, with or without further blocks."""
    for field in "content", "parts":
        old_blocks = _as_blocks(old.get(field))
        start = _as_blocks(new.get(field))[: len(old_blocks)]
        if old_blocks and {**new, field: start} == {**old, field: old_blocks}:
            return True
    return False


def _as_blocks(content: Any) -> list[Any]:
    if isinstance(content, str):
        return [{"type": "text", "text": content}]
    return content if isinstance(content, list) else []
