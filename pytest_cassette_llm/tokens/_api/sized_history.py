"""A `SizedHistory` answers the token API's questions about one history."""

from collections.abc import Iterable, Mapping, Sequence

from pytest_cassette_llm.tokens._api.app_input import (
    AppMessage,
    System,
    Tools,
    read_app_message,
    read_prompt_of_app,
)
from pytest_cassette_llm.tokens._api.ledger import Ledger
from pytest_cassette_llm.tokens._api.pruning import emptied
from pytest_cassette_llm.tokens._api.values import (
    EstimateSource,
    SplitPoint,
    TokenEstimate,
    UsageRecord,
    worst,
)
from pytest_cassette_llm.tokens._features.message_counts import tally_message
from pytest_cassette_llm.tokens._outline import Outliner
from pytest_cassette_llm.tokens._rates import Rates, shipped
from pytest_cassette_llm.wire.prompt import system_length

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
