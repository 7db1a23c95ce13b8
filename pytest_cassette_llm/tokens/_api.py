"""The public functions that size a history. Each asks one question of a `SizedHistory`.

Find and empty the old tool results of an app's history. Nothing here counts tokens.

A `SizedHistory` answers the token API's questions about one history.

`Conversation` edits a history and its usage records together, so that they stay in step.
"""

import copy
import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Self

from pytest_cassette_llm.tokens._app_input import (
    AppMessage,
    System,
    Tools,
    is_langchain,
    is_model,
    plain_data,
    plain_tools,
    read_app_message,
    read_history,
    read_prompt_of_app,
)
from pytest_cassette_llm.tokens._engine import Correction
from pytest_cassette_llm.tokens._ledger import (
    CarriedRecord,
    EstimateSource,
    Ledger,
    SplitPoint,
    TokenEstimate,
    UsageRecord,
    carried,
    checked,
    worst,
)
from pytest_cassette_llm.tokens._messages import tally_message
from pytest_cassette_llm.tokens._outline import Outliner
from pytest_cassette_llm.tokens._rates import Rates, shipped
from pytest_cassette_llm.wire.json_values import Object
from pytest_cassette_llm.wire.message_reader import without_results
from pytest_cassette_llm.wire.messages import Message
from pytest_cassette_llm.wire.prompt import system_length


def total_tokens(
    history: Sequence[AppMessage],
    records: Iterable[UsageRecord],
    *,
    model: str | None = None,
    tools: Tools = None,
    system: System = None,
) -> TokenEstimate:
    """Return the input tokens of a request that sends all of `history`."""
    return SizedHistory(history, records, model, tools, system).total()


def split_for_retained(
    history: Sequence[AppMessage],
    records: Iterable[UsageRecord],
    retained: int,
    *,
    model: str | None = None,
    tools: Tools = None,
    system: System = None,
) -> SplitPoint:
    """Return the smallest index whose tail fits in `retained` tokens and orphans no tool result."""
    return SizedHistory(history, records, model, tools, system).split(retained)


def savings_for_drop(
    history: Sequence[AppMessage],
    records: Iterable[UsageRecord],
    range: range,
    *,
    model: str | None = None,
    tools: Tools = None,
    system: System = None,
) -> TokenEstimate:
    """Return what removing those messages saves, which is 0 for an empty or out-of-bounds range."""
    return SizedHistory(history, records, model, tools, system).drop_savings(range)


def savings_for_prune(
    history: Sequence[AppMessage],
    records: Iterable[UsageRecord],
    indices: Iterable[int],
    *,
    model: str | None = None,
    tools: Tools = None,
    system: System = None,
) -> TokenEstimate:
    """Return what `apply_prune` saves. The emptied messages stay, and still cost."""
    sized = SizedHistory(history, records, model, tools, system)
    return sized.total_savings(sized.prune_savings(indices))


def prunable_indices(history: Sequence[AppMessage], protected_turns: int) -> list[int]:
    """Return the indices of tool results with content before the last `protected_turns` turns."""
    if protected_turns < 0:
        raise ValueError(f"protected_turns must be 0 or more, not {protected_turns}")
    messages = read_history(history)
    turn_starts = [index for index, message in enumerate(messages) if message.opens_turn]
    if protected_turns > len(turn_starts):
        return []
    end = turn_starts[-protected_turns] if protected_turns else len(messages)
    return [index for index in range(end) if emptied(messages[index]) is not None]


def apply_prune(history: Sequence[AppMessage], indices: Iterable[int]) -> list[Any]:
    """Return a new history in which the tool results at `indices` are empty.

    Other indices do nothing. An object stays an object of its own class.
    """
    chosen = set(indices)
    pruned = []
    for index, (given, message) in enumerate(zip(history, read_history(history), strict=True)):
        after = emptied(message) if index in chosen else None
        if after is None:
            pruned.append(dict(given) if isinstance(given, Mapping) else given)
            continue
        before = plain_data(given)
        if is_langchain(before):
            # It was read in another shape, which has only its content in common with this one.
            after = {**before, "content": after["content"]}
        pruned.append(_with_changes(given, before, after))
    return pruned


def emptied(message: Message) -> Object | None:
    """Return the message's source with its tool results emptied, or `None` if that is no change."""
    if not message.holds_results:
        return None
    after = without_results(message.source)
    return None if after == message.source else after


def _with_changes(given: Any, before: Any, after: Any) -> Any:
    """Return a copy of `given`, whose plain data is `before`, changed so that it is `after`."""
    if before == after:
        return given
    if isinstance(after, list) and len(after) == len(before):
        return [_with_changes(*each) for each in zip(given, before, after, strict=True)]
    if not (isinstance(before, dict) and isinstance(after, dict) and after):
        # This is the content that was emptied.
        return after
    fields = dict(given)
    changes = {
        name: _with_changes(fields[name], before[name], after[name])
        for name in after
        if before[name] != after[name]
    }
    if is_model(given):
        return given.model_copy(update=changes)
    return fields | changes


_NOTHING = TokenEstimate(0, EstimateSource.NO_DATA)


class SizedHistory:
    """A history and its ledger. Each message is read and sized once, when this is made."""

    def __init__(
        self,
        history: Sequence[AppMessage],
        records: Iterable[UsageRecord],
        model: str | None,
        tools: Tools,
        system: System,
        rates: Rates | None = None,
    ) -> None:
        prompt = read_prompt_of_app(history, model, tools, system)
        self._messages = prompt.history
        self._is_empty = not (prompt.history or prompt.system or prompt.definitions)
        self._rates = (rates or shipped()).of(model, prompt.protocol)
        outlines = Outliner(self._rates.size, self._rates.style).outlines_by_length(prompt)
        self.ledger = Ledger(outlines, records, self._rates)
        self.system_length = system_length(prompt.history)

    def size(self, message: AppMessage, where: str) -> float:
        """Return the size of a message that is not in the history. An error calls it `where`."""
        tally = tally_message(read_app_message(message, where), self._rates.style)
        return self._rates.size(tally, False)

    def total(self) -> TokenEstimate:
        """Return the input tokens of a request that sends the whole history."""
        if self._is_empty and not self.ledger.records:
            # There is no request, so there is no framing either.
            return _NOTHING
        length = len(self._messages)
        return TokenEstimate(self.ledger.tokens(length), self.ledger.source(length))

    def split(self, retained: int) -> SplitPoint:
        """Return the smallest index whose tail fits in `retained` tokens and can stand alone."""
        if retained < 0:
            raise ValueError(f"retained must be 0 or more, not {retained}")
        length = len(self._messages)
        total = self.ledger.tokens(length)
        index = 0
        while index < length:
            if total - self.ledger.tokens(index) <= retained and self._can_open_tail(index):
                break
            index += 1
        return SplitPoint(index, worst(self.ledger.source(length), self.ledger.source(index)))

    def drop_savings(self, span: range) -> TokenEstimate:
        """Return what removing the messages in `span` saves."""
        if not isinstance(span, range):
            raise TypeError(f"Give the messages to drop as range(start, stop), not {span!r:.80}")
        indices = range(len(self._messages))
        if not span or span[0] not in indices or span[-1] not in indices:
            return _NOTHING
        saved = sum(self.ledger.tokens(index + 1) - self.ledger.tokens(index) for index in span)
        return TokenEstimate(saved, self._source_of(span))

    def prune_savings(self, indices: Iterable[int]) -> dict[int, float]:
        """Return what emptying its tool results saves, for each message that it would change."""
        chosen = set(indices)
        savings = {}
        for index, message in enumerate(self._messages):
            pruned = emptied(message) if index in chosen else None
            if pruned is None:
                continue
            size, cost = self.ledger.sizes[index], self.ledger.cost(index)
            # What stays is priced at the message's own rate, but never below its size, so that
            # savings are not overstated. With media in it, its cost shows no rate.
            rate = 1.0
            if size.tokens and not size.hidden:
                rate = max(cost / size.tokens, 1)
            savings[index] = max(cost - self.size(pruned, f"history[{index}]") * rate, 0)
        return savings

    def total_savings(self, savings: Mapping[int, float]) -> TokenEstimate:
        """Return the sum of what `prune_savings` gave."""
        if not savings:
            return _NOTHING
        # No provider has counted the emptied messages, so this is never measured.
        source = worst(EstimateSource.INTERPOLATED, self._source_of(savings))
        return TokenEstimate(int(sum(savings.values())), source)

    def _can_open_tail(self, index: int) -> bool:
        """Return whether a cut before `index` leaves every tool result with its call."""
        message = self._messages[index]
        if index > 0 and self._messages[index - 1].reply_may_go_on and not message.opens_turn:
            return False
        return not message.holds_results

    def _source_of(self, indices: Iterable[int]) -> EstimateSource:
        """Return what the cost of these messages rests on."""
        # The cost of a run of messages is the difference of the totals at its two ends.
        starts = set(indices)
        ends_of_runs = starts.symmetric_difference({index + 1 for index in starts})
        return worst(*{self.ledger.source(length) for length in ends_of_runs})


class Conversation:
    """An app's messages, with the counts that the provider has reported for them."""

    def __init__(
        self,
        history: Iterable[AppMessage] = (),
        records: Iterable[UsageRecord] = (),
        *,
        model: str | None = None,
        tools: Tools = None,
        system: System = None,
    ) -> None:
        self.history: list[Any] = list(history)
        self.records = [checked(record) for record in records]
        self.model = model
        self.tools = plain_tools(tools)
        self.system = system
        # A test's conversation is given its cassette's rates. `None` means the newest shipped.
        self._rates: Rates | None = None

    def __repr__(self) -> str:
        return f"<Conversation of {len(self.history)} messages, {len(self.records)} records>"

    def append(self, *messages: AppMessage) -> None:
        """Add messages to the end of the history."""
        self.history += messages

    def record_usage(self, input_tokens: int) -> None:
        """Record the provider's count for the history as it is. Call it before adding the reply."""
        self.records.append(checked((len(self.history), input_tokens)))

    def total_tokens(self) -> TokenEstimate:
        """Return the input tokens of a request that sends the whole history."""
        return self._sized().total()

    def split_for_retained(self, retained: int) -> SplitPoint:
        """Return the smallest index whose tail fits in `retained` tokens and orphans no result."""
        return self._sized().split(retained)

    def compact(self, retained: int, summary: AppMessage | None = None) -> int:
        """Keep the system prompt and a tail of `retained` tokens, with `summary` between them.

        Return the tokens saved. If the whole history fits, nothing changes.
        """
        sized = self._sized()
        ledger = sized.ledger
        start = sized.system_length
        end = sized.split(retained).index
        if end <= start:
            return 0
        inserted = []
        added = 0
        if summary is not None:
            inserted = [summary]
            added = round(sized.size(summary, "summary") * ledger.correction.factor)
        saved = ledger.tokens(end) - ledger.tokens(start) - added

        records: list[UsageRecord] = []
        if ledger.records:
            # The record for no messages keeps the fixed cost, even if every message is dropped.
            records.append(carried(0, ledger.tokens(0), ledger.correction))
            removed = end - start - len(inserted)
            later = [length for length, _ in ledger.records if length > end]
            for length in sorted({end, *later, len(self.history)}):
                # A record counts its messages as they were sent. The ledger's figure for these
                # is already without their thinking, which would then be taken off twice.
                if not ledger.has_dropped_thinking(length):
                    tokens = ledger.tokens(length) - saved
                    records.append(carried(length - removed, tokens, ledger.correction))
        self.records = records
        self.history = [*self.history[:start], *inserted, *self.history[end:]]
        return saved

    def prune(self, protected_turns: int, min_savings: int = 0) -> int:
        """Empty the old tool results if that saves `min_savings`, and return the tokens saved."""
        sized = self._sized()
        savings = sized.prune_savings(prunable_indices(self.history, protected_turns))
        total = sized.total_savings(savings).tokens
        if not savings or total < min_savings:
            return 0

        records: list[UsageRecord] = []
        saved = 0.0
        start = 0
        for record in sized.ledger.records:
            length, tokens = record
            saved += sum(savings.get(index, 0) for index in range(start, length))
            if saved:
                records.append(carried(length, tokens - int(saved), sized.ledger.correction))
            else:
                records.append(record)
            start = length
        self.records = records
        self.history = apply_prune(self.history, savings)
        return total

    def to_dict(self) -> Object:
        """Return plain data for `from_dict`, which shares nothing with this conversation."""
        data = {
            "history": plain_data(self.history),
            "records": [_stored(checked(record)) for record in self.records],
            "model": self.model,
            "tools": plain_data(self.tools),
            "system": plain_data(self.system),
        }
        return copy.deepcopy(data)

    @classmethod
    def from_dict(cls, data: Mapping[str, Any]) -> Self:
        """Return the conversation that `to_dict` saved as `data`."""
        data = copy.deepcopy(dict(data))
        try:
            records = [_restored(record) for record in data["records"]]
            settings = {name: data.get(name) for name in ("model", "tools", "system")}
            return cls(data["history"], records, **settings)
        except (KeyError, TypeError, ValueError) as error:
            raise ValueError(f"This is not what Conversation.to_dict gives: {error!r}") from None

    def _sized(self) -> SizedHistory:
        # The attributes are public and may have been edited, so nothing is kept between calls.
        return SizedHistory(
            self.history, self.records, self.model, self.tools, self.system, self._rates
        )


def _stored(record: UsageRecord) -> Object:
    data = record._asdict()
    if isinstance(record, CarriedRecord):
        data["carried"] = [record.correction.counted, record.correction.sized]
    return data


def _restored(data: Mapping[str, Any]) -> UsageRecord:
    length, tokens = data["history_len"], data["input_tokens"]
    if "carried" not in data:
        return UsageRecord(length, tokens)
    counted, sized = data["carried"]
    if not (0 < counted < math.inf and 0 < sized < math.inf):
        raise ValueError(f"carried is {data['carried']}")
    return carried(length, tokens, Correction(counted, sized))
