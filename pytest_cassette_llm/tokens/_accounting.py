"""The questions that an app asks about its history."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from pytest_cassette_llm.tokens._ledger import (
    EstimateSource,
    Ledger,
    Size,
    TokenEstimate,
    UsageRecord,
    worst,
)
from pytest_cassette_llm.tokens._messages import tally_message
from pytest_cassette_llm.tokens._pieces import Outliner
from pytest_cassette_llm.tokens._rates import Rates, shipped
from pytest_cassette_llm.tokens._turns import Message, apply_prune, can_open_tail
from pytest_cassette_llm.wire.json_values import Object
from pytest_cassette_llm.wire.message_reader import read_message
from pytest_cassette_llm.wire.prompt import Prompt, system_text
from pytest_cassette_llm.wire.tool_reader import read_tool

Tools = Iterable[Mapping[str, Any]] | None
System = str | list[dict[str, Any]] | None


class SplitPoint(NamedTuple):
    index: int  # type: ignore[assignment]
    source: EstimateSource


class Account(Ledger):
    """The ledger of a history. Each message is sized once, here."""

    def __init__(
        self,
        history: Sequence[Message],
        records: Iterable[UsageRecord],
        model: str | None,
        tools: Tools,
        system: System,
        rates: Rates | None = None,
    ) -> None:
        self.history = history
        prompt = _as_prompt(history, model, [dict(tool) for tool in tools or ()], system)
        self._rates = (rates or shipped()).of(model, prompt.protocol).per
        outline = Outliner(lambda tally, old: tally.size(self._rates, old))(prompt)
        fixed, messages = outline.fixed, outline.messages
        # The system prompt is in the fixed cost, so its messages weigh nothing here.
        sizes = [Size(0)] * (len(history) - messages.length)
        sizes += [
            Size(piece.old_size if old else piece.size, bool(piece.tally.hidden))
            for piece, old in messages.aged()
        ]
        anything = history or prompt.system or prompt.tools
        super().__init__(Size(fixed.size if anything else 0, bool(fixed.hidden)), sizes, records)

    def size(self, message: Message) -> float:
        return tally_message(message).size(self._rates)

    def total(self) -> TokenEstimate:
        return TokenEstimate(self.tokens(len(self.history)), self.source(len(self.history)))

    def split(self, retained: int) -> SplitPoint:
        if retained < 0:
            raise ValueError(f"retained must be 0 or more, not {retained}")
        total = self.total()
        index = next(
            index
            for index in range(len(self.history) + 1)
            if total.tokens - self.tokens(index) <= retained and can_open_tail(self.history, index)
        )
        return SplitPoint(index, worst(total.source, self.source(index)))

    def drop_savings(self, span: range) -> TokenEstimate:
        if not isinstance(span, range):
            raise TypeError(f"Give the messages to drop as range(start, stop), not {span!r:.80}")
        if not span or not all(0 <= end < len(self.history) for end in (span[0], span[-1])):
            return TokenEstimate(0, EstimateSource.NO_DATA)
        saved = sum(self.tokens(index + 1) - self.tokens(index) for index in span)
        return TokenEstimate(saved, self._source_of(span))

    def prune_savings(self, indices: Iterable[int]) -> tuple[dict[int, float], TokenEstimate]:
        """For each message that changes, and in all."""
        saved = {}
        for index, pruned in enumerate(apply_prune(self.history, indices)):
            if pruned != self.history[index]:
                size, cost = self.sizes[index], self.cost(index)
                rate = cost / size.tokens if size.tokens and not size.hidden else 1
                saved[index] = max(cost - self.size(pruned) * max(rate, 1), 0)
        if not saved:
            return saved, TokenEstimate(0, EstimateSource.NO_DATA)
        # No provider has counted the emptied messages.
        source = worst(EstimateSource.INTERPOLATED, self._source_of(saved))
        return saved, TokenEstimate(int(sum(saved.values())), source)

    def _source_of(self, indices: Iterable[int]) -> EstimateSource:
        starts = set(indices)
        edges = starts ^ {index + 1 for index in starts}
        return worst(*set(map(self.source, edges)))


def _as_prompt(
    history: Sequence[Any], model: str | None, tools: list[Object], system: System
) -> Prompt:
    for index, message in enumerate(history):
        if not isinstance(message, Mapping):
            raise TypeError(
                f"history[{index}] is a {type(message).__name__}, not a dict. "
                "For an SDK's object, pass its model_dump(exclude_none=True)."
            )
    # Only OpenAI's two protocols have different rates for one model.
    flat_tools = any(tool.get("type") == "function" and "name" in tool for tool in tools)
    items = any("type" in message for message in history)
    protocol = "openai-responses" if flat_tools or items else "openai-chat"
    messages, definitions = tuple(map(read_message, history)), tuple(map(read_tool, tools))
    return Prompt(model, protocol, system_text(system), messages, definitions)


def total_tokens(
    history: Sequence[Message],
    records: Iterable[UsageRecord],
    *,
    model: str | None = None,
    tools: Tools = None,
    system: System = None,
) -> TokenEstimate:
    """The input tokens of a request that sends all of `history`."""
    return Account(history, records, model, tools, system).total()


def split_for_retained(
    history: Sequence[Message],
    records: Iterable[UsageRecord],
    retained: int,
    *,
    model: str | None = None,
    tools: Tools = None,
    system: System = None,
) -> SplitPoint:
    """The smallest index whose tail fits in `retained` tokens and orphans no tool result."""
    return Account(history, records, model, tools, system).split(retained)


def savings_for_drop(
    history: Sequence[Message],
    records: Iterable[UsageRecord],
    range: range,
    *,
    model: str | None = None,
    tools: Tools = None,
    system: System = None,
) -> TokenEstimate:
    """What removing those messages saves; 0 for an empty or out-of-bounds range."""
    return Account(history, records, model, tools, system).drop_savings(range)


def savings_for_prune(
    history: Sequence[Message],
    records: Iterable[UsageRecord],
    indices: Iterable[int],
    *,
    model: str | None = None,
    tools: Tools = None,
    system: System = None,
) -> TokenEstimate:
    """What `apply_prune` saves: the emptied messages stay, and still cost."""
    return Account(history, records, model, tools, system).prune_savings(indices)[1]
