"""Collect what a protocol finds in a response, so that every protocol gives the same events."""

from collections.abc import Hashable, Mapping
from itertools import groupby
from typing import Any

import msgspec
from msgspec.structs import replace

from pytest_cassette_llm.wire import events
from pytest_cassette_llm.wire.bill import Bill, Charge, missing_count
from pytest_cassette_llm.wire.events import Event, ToolCall, Usage
from pytest_cassette_llm.wire.json_values import NOT_JSON, Object, at, decode, encode, string

AnswerPart = events.TextDelta | events.ReasoningDelta | events.ToolCall | Object
"""A part is a whole run of text or reasoning, a tool call, or a block in the provider's shape."""


class Reply(msgspec.Struct, frozen=True):
    """Everything that one response means, both as events and put together."""

    events: list[Event] = msgspec.field(default_factory=list)
    parts: list[AnswerPart] = msgspec.field(default_factory=list)
    """The whole answer in order, with the tools that the provider ran itself."""
    text: str = ""
    reasoning: str = ""
    tool_calls: list[ToolCall] = msgspec.field(default_factory=list)
    finish_reason: str | None = None
    bill: Bill | None = None
    ids: tuple[str, ...] = ()
    model: str | None = None
    error: str | None = None

    @property
    def usage(self) -> Usage | None:
        """Return the counts as they were reported, with zero for one that is missing."""
        return self.bill.usage if self.bill else None


class _ProviderBlock(msgspec.Struct):
    """A block that makes no event, such as the call of a tool that the provider runs itself."""

    source: Object
    holder: Object
    """The object in `source` whose `input` a stream sends in pieces."""
    pieces: list[str] = msgspec.field(default_factory=list)


class ReplyBuilder:
    """A reply while it is being read.

    The methods take any JSON value and pass over one of the wrong type, so that a protocol need not
    check what a server sent.
    """

    def __init__(self, *, tokens_only: bool = False) -> None:
        self.tokens_only = tokens_only
        """The caller wants only the token counts, so a protocol may pass over all the rest."""
        self.notes: Object = {}
        """A protocol keeps here what it has to carry from one frame to the next."""
        self.charges: list[Charge] = []
        self.extra_units: dict[str, float] = {}
        """Units that show in the answer and not in its usage. They go on the first charge."""
        self.prompt_tokens = 0
        self.prompt_modalities: Mapping[str, int] = {}
        self.stated_cost: float | None = None
        self.results_id: str | None = None
        """The file in which a batch's results are kept."""
        self.model: str | None = None
        self._id: str | None = None
        self._finish_reason: str | None = None
        self._error: str | None = None
        self._pieces: list[events.Event | _ProviderBlock] = []
        self._tools: dict[Hashable, list[events.ToolCallDelta]] = {}
        self._blocks: dict[str, _ProviderBlock] = {}

    def start(self, id: Any, model: Any) -> None:
        """Note the reply's id and model. The first of each is kept."""
        self._id = self._id or string(id)
        self.model = self.model or string(model)

    def text(self, text: Any) -> None:
        """Add a piece of the answer's text."""
        if text and isinstance(text, str):
            self._pieces.append(events.TextDelta(text))

    def reasoning(self, text: Any) -> None:
        """Add a piece of the model's reasoning."""
        if text and isinstance(text, str):
            self._pieces.append(events.ReasoningDelta(text))

    def tool_call(self, key: Any, id: Any = None, name: Any = None, arguments: Any = None) -> None:
        """Add to the tool call that `key` names. If `key` is `None`, add a whole call."""
        deltas = self._tools.setdefault(object() if key is None else str(key), [])
        index = deltas[0].index if deltas else len(self._tools) - 1
        if not isinstance(arguments, str):
            arguments = "" if arguments is None else encode(arguments).decode()
        deltas.append(events.ToolCallDelta(index, string(id), string(name), arguments))
        self._pieces.append(deltas[-1])

    def provider_block(self, key: Any, source: Object, holder: Object | None = None) -> None:
        """Add a block in the provider's own shape, or replace the one that `key` names."""
        block = self._blocks.get(str(key))
        if key is None or block is None:
            block = self._blocks[str(key)] = _ProviderBlock(source, source)
            self._pieces.append(block)
        block.source, block.holder = source, holder or source

    def tool_arguments(self, key: Any, arguments: Any) -> None:
        """Add arguments to a call that has begun, whether the app or the provider runs it."""
        if not arguments:
            return
        if str(key) in self._tools:
            self.tool_call(key, arguments=arguments)
        elif str(key) in self._blocks and isinstance(arguments, str):
            self._blocks[str(key)].pieces.append(arguments)

    def finish(self, reason: Any) -> None:
        """Note why the model stopped. The last reason is kept."""
        self._finish_reason = string(reason) or self._finish_reason

    def report(self, *charges: Charge, prompt_tokens: int | None = None) -> None:
        """Note what is billed, in place of what an earlier frame said.

        Unless `prompt_tokens` says otherwise, the first charge is the pass that saw the request.
        """
        real = [charge for charge in charges if charge.usage or charge.units]
        if not real:
            return
        self.charges = real
        if prompt_tokens is None:
            prompt_tokens = real[0].usage.input_tokens if real[0].usage else 0
        self.prompt_tokens = prompt_tokens

    def bill(self) -> Bill | None:
        """Return what has been reported, or `None` if nothing has."""
        if not self.charges:
            return None
        charges, first = tuple(self.charges), self.charges[0]
        if self.extra_units:
            charges = (replace(first, units={**self.extra_units, **first.units}), *charges[1:])
        usage = first.usage
        if len(charges) > 1:
            usage = events.total(charge.usage for charge in charges)
        modalities = self.prompt_modalities
        return Bill(charges, usage, self.prompt_tokens, modalities, self.stated_cost, self._ids())

    def fail(self, error: Any) -> None:
        """Note an error, given as text or as JSON. The first one is kept."""
        if error and self._error is None:
            self._error = string(error) or string(at(error, "message")) or encode(error).decode()

    def build(self) -> Reply:
        """Return the reply. Its last event is an `Error` if it failed, and otherwise an `End`."""
        deltas = [piece for piece in self._pieces if not isinstance(piece, _ProviderBlock)]
        bill, error = self.bill(), self._error
        run: list[Event] = []
        # A call that was refused outright, as with an HTTP 400, never started.
        if not error or deltas or self._id or self.model:
            run = [events.Start(self._id, self.model), *deltas]
        if error:
            run.append(events.Error(error))
        else:
            usage = bill.usage if bill else None
            has_output = any(not isinstance(delta, events.ReasoningDelta) for delta in deltas)
            if usage and missing_count(usage, has_output=has_output):
                usage = None
            run.append(events.End(self._finish_reason, usage))
        tool_calls = [_assemble(parts) for parts in self._tools.values()]
        parts = self._parts(tool_calls)
        return Reply(
            events=run,
            parts=parts,
            text="".join(e.text for e in parts if isinstance(e, events.TextDelta)),
            reasoning="".join(e.text for e in parts if isinstance(e, events.ReasoningDelta)),
            tool_calls=tool_calls,
            finish_reason=self._finish_reason,
            bill=bill,
            ids=self._ids(),
            model=self.model,
            error=error,
        )

    def _ids(self) -> tuple[str, ...]:
        return tuple(filter(None, (self._id, self.results_id)))

    def _parts(self, tool_calls: list[ToolCall]) -> list[AnswerPart]:
        """Return the pieces put together. A tool call stands where its first piece came."""
        parts: list[AnswerPart] = []
        unplaced = dict(enumerate(tool_calls))
        for kind, group in groupby(self._pieces, type):
            run: list[Any] = list(group)
            if kind in (events.TextDelta, events.ReasoningDelta):
                parts.append(kind("".join(piece.text for piece in run)))
                continue
            for piece in run:
                if isinstance(piece, _ProviderBlock):
                    if piece.pieces:
                        piece.holder["input"] = _parsed("".join(piece.pieces))
                    parts.append(piece.source)
                elif piece.index in unplaced:
                    parts.append(unplaced.pop(piece.index))
        return parts


def _parsed(arguments: str) -> Any:
    try:
        return decode(arguments or "{}")
    except NOT_JSON:
        return arguments


def _assemble(deltas: list[events.ToolCallDelta]) -> ToolCall:
    return ToolCall(
        id=next((delta.id for delta in deltas if delta.id), None),
        name=next((delta.name for delta in deltas if delta.name), ""),
        arguments=_parsed("".join(delta.arguments for delta in deltas)),
    )
