"""`Conversation` edits a history and its usage records together, so that they stay in step."""

import copy
import math
from collections.abc import Iterable, Mapping
from typing import Any, Self

from pytest_cassette_llm.tokens._api.app_input import (
    AppMessage,
    System,
    Tools,
    plain_data,
    plain_tools,
)
from pytest_cassette_llm.tokens._api.pruning import apply_prune, prunable_indices
from pytest_cassette_llm.tokens._api.sized_history import SizedHistory
from pytest_cassette_llm.tokens._api.values import (
    CarriedRecord,
    SplitPoint,
    TokenEstimate,
    UsageRecord,
    carried,
    checked,
)
from pytest_cassette_llm.tokens._history import Correction
from pytest_cassette_llm.tokens._rates import Rates
from pytest_cassette_llm.wire.json_values import Object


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
