"""A history and its usage records, kept in step."""

import copy
import math
from collections.abc import Iterable, Mapping
from typing import Any, Self

from pytest_cassette_llm.tokens._accounting import Account, SplitPoint, System, Tools
from pytest_cassette_llm.tokens._correction import Correction
from pytest_cassette_llm.tokens._ledger import (
    CarriedRecord,
    TokenEstimate,
    UsageRecord,
    carried,
    checked,
)
from pytest_cassette_llm.tokens._rates import Rates
from pytest_cassette_llm.tokens._turns import Message, apply_prune, prunable_indices, system_length
from pytest_cassette_llm.wire.json_values import Object


class Conversation:
    def __init__(
        self,
        history: Iterable[Message] = (),
        records: Iterable[UsageRecord] = (),
        *,
        model: str | None = None,
        tools: Tools = None,
        system: System = None,
    ) -> None:
        self.history: list[Any] = list(history)
        self.records = list(map(checked, records))
        self.model = model
        self.tools = [dict(tool) for tool in tools or ()]
        self.system = system
        self._rates: Rates | None = None

    def __repr__(self) -> str:
        return f"<Conversation of {len(self.history)} messages, {len(self.records)} records>"

    def append(self, *messages: Message) -> None:
        self.history += messages

    def record_usage(self, input_tokens: int) -> None:
        """The provider counted this for the history as it is: call it before adding the reply."""
        self.records.append(checked((len(self.history), input_tokens)))

    def total_tokens(self) -> TokenEstimate:
        return self._account().total()

    def split_for_retained(self, retained: int) -> SplitPoint:
        return self._account().split(retained)

    def compact(self, retained: int, summary: Message | None = None) -> int:
        """Keep the system prompt and a tail of `retained` tokens, with `summary` between them.

        Gives the tokens saved. If the whole history fits, nothing changes.
        """
        account = self._account()
        start, end = system_length(self.history), account.split(retained).index
        if end <= start:
            return 0
        taught = account.correction
        inserted = [] if summary is None else [summary]
        added = round(sum(map(account.size, inserted)) * taught.factor)
        saved = account.tokens(end) - account.tokens(start) - added
        if account.records:
            shift = end - start - len(inserted)
            kept = {end, len(self.history), *(n for n, _ in account.records if n > end)}
            self.records = [carried(0, account.tokens(0), taught)]
            self.records += [
                carried(n - shift, account.tokens(n) - saved, taught) for n in sorted(kept)
            ]
        else:
            self.records = []
        self.history = [*self.history[:start], *inserted, *self.history[end:]]
        return saved

    def prune(self, protected_turns: int, min_savings: int = 0) -> int:
        """Empty the old tool results, if that saves `min_savings`. Gives the tokens saved."""
        account = self._account()
        each, total = account.prune_savings(prunable_indices(self.history, protected_turns))
        if not each or total.tokens < min_savings:
            return 0
        self.records, saved, start = [], 0.0, 0
        for record in account.records:
            length, tokens = record
            saved += sum(each.get(index, 0) for index in range(start, length))
            lowered = carried(length, tokens - int(saved), account.correction)
            self.records.append(lowered if saved else record)
            start = length
        self.history = apply_prune(self.history, each)
        return total.tokens

    def to_dict(self) -> Object:
        """Plain data for `from_dict`, sharing nothing with this conversation."""
        records = [_stored(checked(record)) for record in self.records]
        settings = {"model": self.model, "tools": self.tools, "system": self.system}
        return copy.deepcopy({"history": self.history, "records": records, **settings})

    @classmethod
    def from_dict(cls, data: Mapping[str, Any]) -> Self:
        data = copy.deepcopy(dict(data))
        try:
            records = list(map(_restored, data["records"]))
            settings = {name: data.get(name) for name in ("model", "tools", "system")}
            return cls(data["history"], records, **settings)
        except (KeyError, TypeError, ValueError) as error:
            raise ValueError(f"This is not what Conversation.to_dict gives: {error!r}") from None

    def _account(self) -> Account:
        return Account(self.history, self.records, self.model, self.tools, self.system, self._rates)


def _stored(record: UsageRecord) -> Object:
    if not isinstance(record, CarriedRecord):
        return record._asdict()
    return record._asdict() | {"carried": [record.correction.counted, record.correction.sized]}


def _restored(data: Mapping[str, Any]) -> UsageRecord:
    length, tokens = data["history_len"], data["input_tokens"]
    if "carried" not in data:
        return UsageRecord(length, tokens)
    counted, sized = data["carried"]
    if not (0 < counted < math.inf and 0 < sized < math.inf):
        raise ValueError(f"carried is {data['carried']}")
    return carried(length, tokens, Correction(counted, sized))
