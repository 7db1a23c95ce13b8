"""A prompt as the engine sees it: a fixed cost, and a chain of sized messages.

Two things that the model reads alike are one object here, however the requests spell them. A moved
`cache_control` or a new call id makes no difference. So "does this prompt continue that one?" is a
test of identity, and each message of an agent's growing history is counted and sized only once.
"""

from collections.abc import Callable, Iterator
from itertools import islice

import msgspec

from pytest_cassette_llm.tokens._messages import tally_message, tally_settings, tally_system
from pytest_cassette_llm.tokens._tally import PLAIN_STYLE, PromptStyle, Tally
from pytest_cassette_llm.tokens._tools import tally_tool
from pytest_cassette_llm.wire.messages import Message, Tool
from pytest_cassette_llm.wire.prompt import Prompt, system_length

# Returns the tokens of a tally, given whether the user has spoken since.
Sizer = Callable[[Tally, bool], float]


def no_size(tally: Tally, is_old: bool) -> float:
    """Return 0, as the sizer for code that only compares prompts."""
    return 0


class SizedTally(msgspec.Struct, frozen=True, eq=False):
    """What a message, a tool, a system prompt or a request's settings hold, and what that costs."""

    tally: Tally
    size: float
    old_size: float
    """The size once the user has spoken again, when the model may drop its thinking."""


class FixedCost:
    """What a request costs before the first message of its conversation."""

    __slots__ = ("items", "parts", "size", "system_messages", "unsized")

    def __init__(
        self,
        system_messages: tuple[SizedTally, ...],
        system_field: tuple[SizedTally, ...],
        tools: tuple[SizedTally, ...],
        settings: SizedTally,
    ) -> None:
        self.system_messages = system_messages
        self.items = (*system_messages, *system_field, *tools, settings)
        self.parts = {
            "system": sum(item.size for item in system_messages + system_field),
            "tools": sum(item.size for item in tools),
            "framing": settings.size,
        }
        self.size = sum(self.parts.values())
        self.unsized = frozenset[str]().union(*(item.tally.unsized for item in self.items))


class Prefix:
    """The first messages of a conversation, with running totals. A new one has no messages."""

    before: "Prefix | None" = None
    """The prefix without its last message."""
    last: SizedTally
    length = 0
    turns = 0
    """The number of messages in which the user speaks."""
    size = 0.0
    old_size = 0.0
    """What `size` becomes once the user speaks again."""
    unsized: frozenset[str] = frozenset()
    """The reasons why more than `size` will be billed."""
    with_unsized = 0
    """The number of messages that have such a reason."""
    with_media: int = 0
    """The number of messages in which some of the size is for media."""
    loaded_tools: frozenset[str] = frozenset()
    summary: "Prefix | None" = None
    """The prefix that ends with a server's latest summary, if there is one."""

    def __init__(self) -> None:
        # A message is a key here as well as its tally, so that one seen before costs one look-up.
        self.longer: dict[Message | SizedTally, Prefix] = {}

    def followed_by(self, message: SizedTally, opens_turn: bool) -> "Prefix":
        """Return a new prefix that has one more message."""
        tally = message.tally
        longer = Prefix()
        if tally.restarts:
            # A server's summary stands for all the messages before it.
            before, longer.summary = Prefix(), longer
        else:
            before, longer.summary = self, self.summary
        longer.before = before
        longer.last = message
        longer.length = before.length + 1
        longer.old_size = before.old_size + message.old_size
        if opens_turn:
            longer.turns = before.turns + 1
            longer.size = before.old_size + message.size
        else:
            longer.turns = before.turns
            longer.size = before.size + message.size
        longer.unsized, longer.with_unsized = before.unsized, before.with_unsized
        if tally.unsized:
            longer.unsized |= tally.unsized
            longer.with_unsized += 1
        longer.with_media = before.with_media + tally.has_media
        longer.loaded_tools = self.loaded_tools
        if tally.loaded_tools:
            longer.loaded_tools |= frozenset(tally.loaded_tools)
        return longer

    def shrinking(self) -> Iterator["Prefix"]:
        """Yield this prefix, then each shorter one down to that of one message."""
        prefix = self
        while prefix.before is not None:
            yield prefix
            prefix = prefix.before

    def with_ages(self) -> list[tuple[SizedTally, bool]]:
        """Return each message in order, and whether it holds thinking from an earlier turn."""
        backwards = [
            (prefix.last, prefix.last.tally.has_thinking and prefix.turns < self.turns)
            for prefix in self.shrinking()
        ]
        return backwards[::-1]

    def added_since(self, earlier: "Prefix") -> Iterator[tuple[Tally, bool]]:
        """Yield each message after `earlier`, newest first, and whether the user spoke after it."""
        for prefix in islice(self.shrinking(), self.length - earlier.length):
            yield prefix.last.tally, prefix.turns < self.turns


class Outline(msgspec.Struct, frozen=True):
    """One prompt. Outlines from the same `Outliner` are equal if the model reads them alike."""

    fixed: FixedCost
    messages: Prefix
    """The messages after the system prompt, or from a server's latest summary on."""

    @property
    def size(self) -> float:
        """The size of the whole prompt."""
        return self.fixed.size + self.messages.size

    @property
    def unsized(self) -> frozenset[str]:
        """The reasons why more than `size` will be billed."""
        return self.messages.unsized | self.fixed.unsized


class Outliner:
    """Makes the outlines of prompts, and remembers everything that it has sized."""

    def __init__(self, sizer: Sizer, style: PromptStyle = PLAIN_STYLE) -> None:
        self._style = style
        self._sizer = sizer
        self._empty = Prefix()
        self._by_content: dict[tuple[object, ...], SizedTally] = {}
        self._by_source: dict[Message | Tool | str, SizedTally] = {}
        self._fixed_costs: dict[tuple[object, ...], FixedCost] = {}
        self._latest: tuple[Prompt, Outline] | None = None

    def outline(self, prompt: Prompt) -> Outline:
        # An estimator is asked about a prompt and then told its count, so this halves the work.
        if self._latest is not None and self._latest[0] is prompt:
            return self._latest[1]
        prefix = self._empty
        for message in prompt.history[system_length(prompt.history) :]:
            prefix = prefix.longer.get(message) or self._extend(prefix, message)
        outline = Outline(self._fixed_cost(prompt, prefix.loaded_tools), prefix)
        self._latest = (prompt, outline)
        return outline

    def outlines_by_length(self, prompt: Prompt) -> list[Outline]:
        """Return the outline of `prompt` cut to no messages, to one message, and so on to all.

        The system messages are part of the fixed cost, so every outline has all of them. These
        outlines are not remembered, so they can be compared only with each other.
        """
        opening = system_length(prompt.history)
        prefix = self._empty
        fixed = self._fixed_cost(prompt, prefix.loaded_tools)
        outlines = [Outline(fixed, prefix)] * (opening + 1)
        for message in prompt.history[opening:]:
            sized = self._with_sizes(tally_message(message, self._style))
            prefix = prefix.followed_by(sized, message.opens_turn)
            if prefix.last.tally.loaded_tools:
                fixed = self._fixed_cost(prompt, prefix.loaded_tools)
            outlines.append(Outline(fixed, prefix))
        return outlines

    def _extend(self, prefix: Prefix, message: Message) -> Prefix:
        sized = self._sized(message)
        if sized not in prefix.longer:
            prefix.longer[sized] = prefix.followed_by(sized, message.opens_turn)
        prefix.longer[message] = prefix.longer[sized]
        return prefix.longer[sized]

    def _fixed_cost(self, prompt: Prompt, loaded_tools: frozenset[str]) -> FixedCost:
        opening = prompt.history[: system_length(prompt.history)]
        system_messages = tuple(map(self._sized, opening))
        system_field = (self._sized(prompt.system),) if prompt.system else ()
        # A deferred tool costs nothing until a message loads it.
        shown = [
            tool for tool in prompt.definitions if not tool.deferred or tool.name in loaded_tools
        ]
        if self._style.hides_tools_that_are_off and "tools off" in prompt.options.switches:
            shown = []
        tools = tuple(map(self._sized, shown))
        has_system = bool(system_messages or system_field)
        settings = self._by_its_content(
            tally_settings(prompt, bool(tools), has_system, self._style)
        )

        key = (system_messages + system_field, tools, settings)
        if key not in self._fixed_costs:
            self._fixed_costs[key] = FixedCost(system_messages, system_field, tools, settings)
        return self._fixed_costs[key]

    def _sized(self, source: Message | Tool | str) -> SizedTally:
        """Return the sized tally of a message, a tool or the text of a system prompt."""
        sized = self._by_source.get(source)
        if sized is None:
            if isinstance(source, Message):
                tally = tally_message(source, self._style)
            elif isinstance(source, Tool):
                tally = tally_tool(source, self._style)
            else:
                tally = tally_system(source, self._style)
            sized = self._by_source[source] = self._by_its_content(tally)
        return sized

    def _by_its_content(self, tally: Tally) -> SizedTally:
        """Return the one object that stands for every tally with this content."""
        key = tally.key()
        sized = self._by_content.get(key)
        if sized is None:
            sized = self._by_content[key] = self._with_sizes(tally)
        return sized

    def _with_sizes(self, tally: Tally) -> SizedTally:
        size = self._sizer(tally, False)
        old_size = self._sizer(tally, True) if tally.has_thinking else size
        return SizedTally(tally, size, old_size)
