"""Collect what a protocol finds in a response, so that every protocol gives the same events."""

from collections.abc import Hashable
from typing import Any

from pytest_cassette_llm.wire import events
from pytest_cassette_llm.wire.bill import Bill
from pytest_cassette_llm.wire.json_values import NOT_JSON, Object, at, decode, encode, string


class ReplyBuilder:
    """A reply while it is being read.

    The methods take any JSON value and pass over one of the wrong type, so that a protocol need not
    check what a server sent.
    """

    def __init__(self) -> None:
        self.bill: Bill | None = None
        self.notes: Object = {}
        """A protocol keeps here what it has to carry from one frame to the next."""
        self._id: str | None = None
        self._model: str | None = None
        self._finish_reason: str | None = None
        self._error: str | None = None
        self._deltas: list[events.Event] = []
        self._tools: dict[Hashable, list[events.ToolCallDelta]] = {}

    def start(self, id: Any, model: Any) -> None:
        """Note the reply's id and model. The first of each is kept."""
        self._id = self._id or string(id)
        self._model = self._model or string(model)

    def text(self, text: Any) -> None:
        """Add a piece of the answer's text."""
        if text and isinstance(text, str):
            self._deltas.append(events.TextDelta(text))

    def reasoning(self, text: Any) -> None:
        """Add a piece of the model's reasoning."""
        if text and isinstance(text, str):
            self._deltas.append(events.ReasoningDelta(text))

    def tool_call(self, key: Any, id: Any = None, name: Any = None, arguments: Any = None) -> None:
        """Add to the tool call that `key` names. If `key` is `None`, add a whole call."""
        deltas = self._tools.setdefault(object() if key is None else str(key), [])
        index = deltas[0].index if deltas else len(self._tools) - 1
        if not isinstance(arguments, str):
            arguments = "" if arguments is None else encode(arguments).decode()
        deltas.append(events.ToolCallDelta(index, string(id), string(name), arguments))
        self._deltas.append(deltas[-1])

    def tool_arguments(self, key: Any, arguments: Any) -> None:
        """Add arguments to a tool call that has begun.

        A tool that the provider runs itself is never begun, so its arguments are passed over.
        """
        if str(key) in self._tools and arguments:
            self.tool_call(key, arguments=arguments)

    def finish(self, reason: Any) -> None:
        """Note why the model stopped. The last reason is kept."""
        self._finish_reason = string(reason) or self._finish_reason

    def report(self, usage: events.Usage | None) -> None:
        """Note the provider's token counts. The last ones are kept."""
        if usage:
            self.bill = Bill(usage, usage.input_tokens)

    def fail(self, error: Any) -> None:
        """Note an error, given as text or as JSON. The first one is kept."""
        if error and self._error is None:
            self._error = string(error) or string(at(error, "message")) or encode(error).decode()

    def build(self) -> events.Reply:
        """Return the reply. Its last event is an `Error` if it failed, and otherwise an `End`."""
        deltas, error = self._deltas, self._error
        usage = self.bill.usage if self.bill else None
        run: list[events.Event] = []
        # A call that was refused outright, as with an HTTP 400, never started.
        if not error or deltas or self._id or self._model:
            run = [events.Start(self._id, self._model), *deltas]
        run.append(events.Error(error) if error else events.End(self._finish_reason, usage))
        return events.Reply(
            events=run,
            text="".join(e.text for e in deltas if isinstance(e, events.TextDelta)),
            reasoning="".join(e.text for e in deltas if isinstance(e, events.ReasoningDelta)),
            tool_calls=[_assemble(parts) for parts in self._tools.values()],
            finish_reason=self._finish_reason,
            usage=usage,
            model=self._model,
            error=error,
        )


def _assemble(deltas: list[events.ToolCallDelta]) -> events.ToolCall:
    text = "".join(delta.arguments for delta in deltas)
    try:
        arguments = decode(text or "{}")
    except NOT_JSON:
        arguments = text
    return events.ToolCall(
        id=next((delta.id for delta in deltas if delta.id), None),
        name=next((delta.name for delta in deltas if delta.name), ""),
        arguments=arguments,
    )
