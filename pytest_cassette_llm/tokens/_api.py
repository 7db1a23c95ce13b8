"""The public functions and `Conversation`. None of them changes its arguments."""

import copy
import math
import os
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, Self

from pytest_cassette_llm.tokens._app_input import (
    AppMessage,
    System,
    Tools,
    emptied,
    in_form_of,
    is_bedrock_message,
    plain_data,
    plain_tools,
    read_app_message,
    read_history,
    read_prompt_of_app,
    split_off_system_prompt,
    with_results_emptied,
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
from pytest_cassette_llm.tokens._rates import shipped
from pytest_cassette_llm.tokens._rates_file import read_rates
from pytest_cassette_llm.wire.json_values import Object, at, string
from pytest_cassette_llm.wire.messages import (
    Block,
    Message,
    ServerTool,
    Text,
    Thinking,
    ToolResult,
    ToolUse,
)
from pytest_cassette_llm.wire.prompt import system_length

RatesPath = str | os.PathLike[str] | None


def total_tokens(
    history: Sequence[AppMessage],
    records: Iterable[UsageRecord],
    *,
    model: str | None = None,
    tools: Tools = None,
    system: System = None,
    rates: RatesPath = None,
) -> TokenEstimate:
    """Estimate the input tokens of a request that sends all of `history`.

        >>> history = [{"role": "user", "content": "What is the capital of France?"}]
        >>> records = [UsageRecord(history_len=1, input_tokens=14)]
        >>> history += [{"role": "assistant", "content": "Paris."}]
        >>> total_tokens(history, records, model="gpt-4o")
        TokenEstimate(tokens=20, source=<EstimateSource.EXTRAPOLATED: 'extrapolated'>)

    Args:
        history: The messages, as they are sent to OpenAI, Anthropic, Gemini or Bedrock, or as the
            objects of those SDKs, of LangChain or of pydantic-ai.
        records: What the provider has counted for the first messages of this history.
        model: The name that picks the rates. Without it they are generic.
        tools: The tool definitions. Pass them if there are any, or their cost is charged to the
            messages.
        system: A system prompt that is kept outside `history`.
        rates: A file from `llm-cassette calibrate`, for the models that it names.

    Raises:
        TypeError: A message or a tool can't be read.
        ValueError: A record does not hold two whole numbers.
        CassetteError: The rates file can't be read.
    """
    return _SizedHistory(history, records, model, tools, system, rates).total()


def split_for_retained(
    history: Sequence[AppMessage],
    records: Iterable[UsageRecord],
    retained: int,
    *,
    model: str | None = None,
    tools: Tools = None,
    system: System = None,
    rates: RatesPath = None,
) -> SplitPoint:
    """Find the smallest index whose tail fits in `retained` tokens.

    The cut never parts a tool result from its call, and is `len(history)` if nothing fits. The tail
    may open with an answer, so it is not always a history that a provider takes:
    `Conversation.compact` makes one. The other arguments are those of `total_tokens`.

        >>> history = [{"role": "user", "content": "Hello " * n} for n in (500, 5)]
        >>> split_for_retained(history, [], retained=100).index
        1
    """
    return _SizedHistory(history, records, model, tools, system, rates).split(retained)


def savings_for_drop(
    history: Sequence[AppMessage],
    records: Iterable[UsageRecord],
    range: range,
    *,
    model: str | None = None,
    tools: Tools = None,
    system: System = None,
    rates: RatesPath = None,
) -> TokenEstimate:
    """Estimate what removing the messages in `range` saves.

    That is 0 for an empty or out-of-bounds range. The tools and the system prompt never count as
    savings. The other arguments are those of `total_tokens`.

        >>> history = [{"role": "user", "content": "Hello"}] * 3
        >>> savings_for_drop(history, [UsageRecord(1, 8), UsageRecord(3, 18)], range(1, 3)).tokens
        10
    """
    return _SizedHistory(history, records, model, tools, system, rates).drop_savings(range)


def prunable_indices(history: Sequence[AppMessage], protected_turns: int) -> list[int]:
    """Find the messages whose tool results can be emptied, before the last `protected_turns` turns.

    A turn begins where the user speaks. A result that reports an error or loads tools is left out,
    since a provider would refuse the history without it.

        >>> history = [
        ...     {"role": "user", "content": "How is it in Paris?"},
        ...     {"role": "assistant", "tool_calls": [{"id": "1", "function": {"name": "sky"}}]},
        ...     {"role": "tool", "tool_call_id": "1", "content": "Sunny."},
        ...     {"role": "user", "content": "And in Rome?"},
        ... ]
        >>> prunable_indices(history, protected_turns=1)
        [2]
    """
    if protected_turns < 0:
        raise ValueError(f"protected_turns must be 0 or more, not {protected_turns}")
    messages = read_history(history)
    turn_starts = [index for index in range(len(messages)) if _opens_turn(messages, index)]
    if protected_turns > len(turn_starts):
        return []
    end = turn_starts[-protected_turns] if protected_turns else len(messages)
    return [index for index in range(end) if emptied(messages[index]) is not None]


def apply_prune(history: Sequence[AppMessage], indices: Iterable[int]) -> list[Any]:
    """Return a new history in which the tool results at `indices` are empty.

    The results keep their ids, since a provider refuses a call that has none. Other indices do
    nothing, and an object stays an object of its own class.

        >>> apply_prune([{"role": "tool", "tool_call_id": "1", "content": "Sunny."}], [0])
        [{'role': 'tool', 'tool_call_id': '1', 'content': ''}]
    """
    chosen = set(indices)
    pruned: list[Any] = [dict(given) if isinstance(given, Mapping) else given for given in history]
    for index, message in enumerate(read_history(history)):
        if index in chosen:
            pruned[index] = with_results_emptied(pruned[index], message)
    return pruned


def savings_for_prune(
    history: Sequence[AppMessage],
    records: Iterable[UsageRecord],
    indices: Iterable[int],
    *,
    model: str | None = None,
    tools: Tools = None,
    system: System = None,
    rates: RatesPath = None,
) -> TokenEstimate:
    """Estimate what `apply_prune` saves. The emptied messages stay, and still cost.

    The other arguments are those of `total_tokens`.

        >>> history = [{"role": "tool", "tool_call_id": "1", "content": "Sunny and warm. " * 200}]
        >>> if savings_for_prune(history, [], [0]).tokens > 500:
        ...     history = apply_prune(history, [0])
    """
    sized = _SizedHistory(history, records, model, tools, system, rates)
    return sized.total_savings(sized.prune_savings(indices))


class Conversation:
    """An app's messages, kept in step with the counts that the provider has reported for them.

    A record is wrong once a message before it is edited or dropped. `compact` and `prune` mend the
    records as they edit, so later estimates still rest on the provider's counts.

        >>> chat = Conversation(model="gpt-4o", system="Be brief.")
        >>> chat.append({"role": "user", "content": "What is the capital of France?"})
        >>> if chat.total_tokens().tokens > 100_000:
        ...     chat.compact(retained=20_000)
        >>> chat.record_usage(21)  # after sending chat.history
        >>> chat.append({"role": "assistant", "content": "Paris."})

    The arguments are those of `total_tokens`, and each is an attribute that may be changed.
    """

    def __init__(
        self,
        history: Iterable[AppMessage] = (),
        records: Iterable[UsageRecord] = (),
        *,
        model: str | None = None,
        tools: Tools = None,
        system: System = None,
        rates: RatesPath = None,
    ) -> None:
        self.history: list[Any] = list(history)
        self.records = [checked(record) for record in records]
        self.model = model
        self.tools = plain_tools(tools)
        self.system = system
        self.rates = rates

    def __repr__(self) -> str:
        return f"<Conversation of {len(self.history)} messages, {len(self.records)} records>"

    def append(self, *messages: AppMessage) -> None:
        """Add messages to the end of the history, as in `chat.append(question, answer)`."""
        self.history += messages

    def record_usage(self, input_tokens: int) -> None:
        """Record the provider's count for the history as it is, cached tokens included.

        Call it before you append the reply:

            reply = client.chat.completions.create(model=chat.model, messages=chat.history)
            chat.record_usage(reply.usage.prompt_tokens)
            chat.append(reply.choices[0].message)
        """
        self.records.append(checked((len(self.history), input_tokens)))

    def total_tokens(self) -> TokenEstimate:
        """Estimate the input tokens of a request that sends the whole history.

        >>> Conversation([{"role": "user", "content": "Hi"}], [(1, 8)]).total_tokens().tokens
        8
        """
        return self._sized().total()

    def split_for_retained(self, retained: int) -> SplitPoint:
        """Find the smallest index whose tail fits in `retained` tokens. It is 0 if all fits.

        >>> Conversation([{"role": "user", "content": "Hi"}]).split_for_retained(100).index
        0
        """
        return self._sized().split(retained)

    def compact(self, retained: int, summary: AppMessage | None = None) -> int:
        """Drop old messages until the rest fit in `retained` tokens, and return the tokens saved.

        Whole turns go first, and then the earlier tool calls of the latest turn. What is left is
        always a history that the provider takes. So the system prompt, the latest question, the
        last reply to it and any call that awaits its result stay, even if they don't fit. To tell,
        look at the size afterwards:

            >>> chat = Conversation([{"role": "user", "content": "A long question. " * 100}])
            >>> chat.compact(retained=50)
            0
            >>> chat.split_for_retained(50).index == 0  # whether the whole history fits
            False

        Args:
            retained: The tokens to keep, beside the system prompt, the tools and the summary.
            summary: A message to put after the system prompt, if anything is dropped. A dict with a
                role and a text is given the history's form. Bedrock wants the roles to alternate,
                so there its content joins that of the first message.
        """
        _check_retained(retained)
        sized = self._sized()
        dropped = [run for run in sized.to_drop(retained) if run]
        if not dropped:
            return 0
        gone = {index for run in dropped for index in run}
        start = sized.system_length
        opening = self.history[:start]
        kept = [self.history[n] for n in range(start, len(self.history)) if n not in gone]
        if start == 0 and (0 in gone or summary is not None):
            # pydantic-ai's system prompt is a part of its first message, and has to stay in front.
            opening, rest = split_off_system_prompt(self.history[0])
            if 0 not in gone:
                kept[0] = rest

        added = 0
        if summary is not None:
            summary = in_form_of(self.history[dropped[0].start], summary)
            added = round(sized.size(summary, "summary") * sized.ledger.correction.factor)
            kept = _after_summary(summary, kept)
        history = opening + kept
        inserted = len(history) + len(gone) - len(self.history)
        self.records = sized.records_without(dropped, added, inserted)
        self.history = history
        # More may go than the messages, such as the deferred tools that they had loaded.
        return sized.total().tokens - self.total_tokens().tokens

    def prune(self, protected_turns: int, min_savings: int = 0) -> int:
        """Empty old tool results, and return the tokens saved. No message is dropped.

            saved = chat.prune(protected_turns=2, min_savings=2_000)

        Args:
            protected_turns: The results of this many turns at the end stay whole.
            min_savings: Nothing changes if less would be saved, since an edit spoils the provider's
                cache of the prompt.
        """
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
        """Return plain data for `from_dict`, which shares nothing with this conversation.

            path.write_text(json.dumps(chat.to_dict()))

        Messages that are objects become dicts, and a rates file is saved as its path.
        """
        data = {
            "history": plain_data(self.history),
            "records": [_stored(checked(record)) for record in self.records],
            "model": self.model,
            "tools": plain_data(self.tools),
            "system": plain_data(self.system),
        }
        if self.rates is not None:
            data["rates"] = os.fspath(self.rates)
        return copy.deepcopy(data)

    @classmethod
    def from_dict(cls, data: Mapping[str, Any]) -> Self:
        """Restore a conversation that `to_dict` saved, or raise `ValueError` for other data.

        >>> Conversation.from_dict(Conversation([{"role": "user", "content": "Hi"}]).to_dict())
        <Conversation of 1 messages, 0 records>
        """
        data = copy.deepcopy(dict(data))
        try:
            records = [_restored(record) for record in data["records"]]
            settings = {name: data.get(name) for name in ("model", "tools", "system", "rates")}
            return cls(data["history"], records, **settings)
        except (KeyError, TypeError, ValueError) as error:
            raise ValueError(f"This is not what Conversation.to_dict gives: {error!r}") from None

    def _sized(self) -> "_SizedHistory":
        # The attributes are public and may have been edited, so nothing is kept between calls.
        return _SizedHistory(
            self.history, self.records, self.model, self.tools, self.system, self.rates
        )


def _after_summary(summary: AppMessage, kept: list[Any]) -> list[Any]:
    if kept and is_bedrock_message(summary) and is_bedrock_message(kept[0]):
        content = [*plain_data(summary)["content"], *kept[0]["content"]]
        return [{**kept[0], "content": content}, *kept[1:]]
    return [summary, *kept]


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


_NOTHING = TokenEstimate(0, EstimateSource.NO_DATA)


class _SizedHistory:
    """A history and its ledger. Each message is read and sized once, when this is made."""

    def __init__(
        self,
        history: Sequence[AppMessage],
        records: Iterable[UsageRecord],
        model: str | None,
        tools: Tools,
        system: System,
        rates: RatesPath,
    ) -> None:
        prompt = read_prompt_of_app(history, model, tools, system)
        self.messages = prompt.history
        self.system_length = system_length(prompt.history)
        self._is_empty = not (prompt.history or prompt.system or prompt.definitions)
        all_rates = shipped() if rates is None else read_rates(Path(rates))
        self._rates = all_rates.of(model, prompt.protocol)
        outlines = Outliner(self._rates.size, self._rates.style).outlines_by_length(prompt)
        self.ledger = Ledger(outlines, records, self._rates)

    def size(self, message: AppMessage, where: str) -> float:
        """Return the size of a message that is not in the history. An error calls it `where`."""
        tally = tally_message(read_app_message(message, where), self._rates.style)
        return self._rates.size(tally, False)

    def total(self) -> TokenEstimate:
        if self._is_empty and not self.ledger.records:
            # There is no request, so there is no framing either.
            return _NOTHING
        length = len(self.messages)
        return TokenEstimate(self.ledger.tokens(length), self.ledger.source(length))

    def split(self, retained: int) -> SplitPoint:
        """Return the smallest index whose tail fits in `retained` tokens and can stand alone."""
        _check_retained(retained)
        length = len(self.messages)
        total = self.ledger.tokens(length)
        index = 0
        while index < length:
            if total - self.ledger.tokens(index) <= retained and _can_open_tail(
                self.messages, index
            ):
                break
            index += 1
        return SplitPoint(index, worst(self.ledger.source(length), self.ledger.source(index)))

    def to_drop(self, retained: int) -> list[range]:
        """Return the runs of messages that a compaction drops, in order.

        A provider takes a history that opens with the user, and has every call with its result. So
        whole turns are dropped, and then whole steps of the latest turn. Its question and its last
        step always stay.
        """
        end = len(self.messages)
        if self._tokens_of(range(end)) <= retained:
            return []
        cuts = _safe_cuts(self.messages)
        turns = [cut for cut in cuts if _opens_turn(self.messages, cut)]
        for turn in turns:
            if self._tokens_of(range(turn, end)) <= retained:
                return [range(self.system_length, turn)]

        turn = turns[-1] if turns else self.system_length
        steps = [cut for cut in cuts if cut > turn or not turns]
        if len(steps) > 1 and _opens_with_thinking(self.messages[steps[0]]):
            # Claude wants the turn that it goes on with to open with its thinking.
            del steps[0]
        earlier_turns = range(self.system_length, turn)
        if not steps:
            return [earlier_turns]
        room = retained - self._tokens_of(range(turn, steps[0]))
        fitting = (step for step in steps if self._tokens_of(range(step, end)) <= room)
        return [earlier_turns, range(steps[0], next(fitting, steps[-1]))]

    def _tokens_of(self, span: range) -> int:
        return self.ledger.tokens(span.stop) - self.ledger.tokens(span.start)

    def records_without(self, dropped: list[range], added: int, inserted: int) -> list[UsageRecord]:
        """Return the records once the runs are dropped and `inserted` messages put before the rest.

        Those messages, or what was added to the first one that stays, cost `added` tokens.
        """
        ledger = self.ledger
        if not ledger.records:
            return []
        # The record for no messages keeps the fixed cost.
        tokens_by_length = {0: ledger.tokens(0)}
        lengths = {length for length, _ in ledger.records}
        for length in sorted({*lengths, *(run.stop for run in dropped), len(self.messages)}):
            before = [run for run in dropped if run.stop <= length]
            new_length = length - sum(map(len, before)) + inserted
            # A record counts its messages as they were sent. The ledger's figure for some is
            # already without their thinking, which would then be taken off twice.
            is_gone = new_length <= self.system_length or any(length in run for run in dropped)
            if before and not is_gone and not ledger.has_dropped_thinking(length):
                saved = sum(map(self._tokens_of, before)) - added
                tokens_by_length[new_length] = ledger.tokens(length) - saved
        return [carried(*record, ledger.correction) for record in tokens_by_length.items()]

    def drop_savings(self, span: range) -> TokenEstimate:
        """Return what removing the messages in `span` saves."""
        if not isinstance(span, range):
            raise TypeError(f"Give the messages to drop as range(start, stop), not {span!r:.80}")
        indices = range(len(self.messages))
        if not span or span[0] not in indices or span[-1] not in indices:
            return _NOTHING
        saved = sum(self.ledger.tokens(index + 1) - self.ledger.tokens(index) for index in span)
        return TokenEstimate(saved, self._source_of(span))

    def prune_savings(self, indices: Iterable[int]) -> dict[int, float]:
        """Return what emptying its tool results saves, for each message that it would change."""
        chosen = set(indices)
        savings = {}
        for index, message in enumerate(self.messages):
            pruned = emptied(message) if index in chosen else None
            if pruned is None:
                continue
            size, cost = self.ledger.sizes[index], self.ledger.cost(index)
            # What stays is priced at the message's own rate, but never below its size, so that
            # savings are not overstated. With media in it, its cost shows no rate.
            rate = 1.0
            if size.tokens and not size.is_unsized:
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

    def _source_of(self, indices: Iterable[int]) -> EstimateSource:
        """Return what the cost of these messages rests on."""
        # The cost of a run of messages is the difference of the totals at its two ends.
        starts = set(indices)
        ends_of_runs = starts.symmetric_difference({index + 1 for index in starts})
        return worst(*{self.ledger.source(length) for length in ends_of_runs})


def _check_retained(retained: int) -> None:
    if retained < 0:
        raise ValueError(f"retained must be 0 or more, not {retained}")


def _can_open_tail(messages: Sequence[Message], index: int) -> bool:
    """Return whether a cut before `index` leaves every tool result with its call."""
    message = messages[index]
    if index > 0 and messages[index - 1].reply_may_go_on and not message.opens_turn:
        return False
    return not message.holds_results


def _opens_turn(messages: Sequence[Message], index: int) -> bool:
    """Return whether the user begins a turn with a message."""
    message = messages[index]
    # Where a result can't hold a screenshot or a file, apps send that as the next user message.
    is_attached = index > 0 and messages[index - 1].holds_results and not _has_text(message)
    return message.opens_turn and not is_attached


def _safe_cuts(messages: Sequence[Message]) -> list[int]:
    """Return the indices at which a turn or a step begins, while no call awaits its result.

    A step is one reply of the model, however many items it has, with the results of its calls.
    """
    cuts: list[int] = []
    awaited = 0
    is_models_turn = True
    made_at: dict[str | None, int] = {}
    for index, message in enumerate(messages):
        if message.is_system:
            continue
        is_reply = not (message.opens_turn or message.holds_results)
        if not awaited and (_opens_turn(messages, index) or (is_models_turn and is_reply)):
            cuts.append(index)
        is_models_turn = not is_reply
        calls = sum(map(_awaits_result, message.blocks))
        results = sum(isinstance(block, ToolResult) for block in message.blocks)
        awaited = max(awaited + calls - max(results, message.holds_results), 0)
        # The provider's own tools may run across several steps, which then stay together.
        for block in message.blocks:
            if isinstance(block, ServerTool) and (name := string(block.source.get("id"))):
                made_at[name] = index
            while cuts and cuts[-1] > made_at.get(_server_call_of(block), index):
                cuts.pop()

    # The user may also speak beside a result, and no cut after that may drop the question.
    speaking = (n for n in reversed(range(len(messages))) if _user_speaks_in(messages, n))
    question = next(speaking, None)
    if question is not None and not messages[question].opens_turn:
        return [cut for cut in cuts if cut < question]
    # An app may send an attachment or a reminder as a user message of its own, after the question.
    for index in reversed(range(question or 0)):
        if _opens_turn(messages, index):
            cuts = [cut for cut in cuts if not index < cut <= (question or 0)]
        elif not messages[index].is_system:
            break
    return cuts


def _server_call_of(block: Block) -> str | None:
    """Return the id of the provider's call that a block answers, approves or was made by."""
    paths = (["tool_use_id"], ["approval_request_id"], ["caller", "tool_id"])
    return next(filter(None, (string(at(block.source, *path)) for path in paths)), None)


def _awaits_result(block: Block) -> bool:
    # The app also runs some of OpenAI's own tools, such as its shell. Their calls have a `call_id`.
    return isinstance(block, ToolUse) or (
        block.kind.endswith("_call") and "call_id" in block.source
    )


def _has_text(message: Message) -> bool:
    return any(isinstance(block, Text) for block in message.content)


def _user_speaks_in(messages: Sequence[Message], index: int) -> bool:
    message = messages[index]
    return _opens_turn(messages, index) or (message.role == "user" and _has_text(message))


def _opens_with_thinking(message: Message) -> bool:
    first = message.content[0] if message.content else None
    return isinstance(first, Thinking) and message.form == "message"
