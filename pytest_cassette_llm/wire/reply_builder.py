"""Collects what a protocol module finds, so that every protocol gives the same run of events."""

from collections.abc import Hashable
from typing import Any

from pytest_cassette_llm.wire import events
from pytest_cassette_llm.wire.json_values import NOT_JSON, Object, at, decode, encode, string


class ReplyBuilder:
    """Its methods take any JSON value and pass over what has the wrong type."""

    def __init__(self) -> None:
        self.usage: events.Usage | None = None
        self.notes: Object = {}
        """For what a protocol has to carry from one frame to the next."""
        self._id: str | None = None
        self._model: str | None = None
        self._finish_reason: str | None = None
        self._error: str | None = None
        self._deltas: list[events.Event] = []
        self._tools: dict[Hashable, list[events.ToolCallDelta]] = {}

    def start(self, id: Any, model: Any) -> None:
        self._id = self._id or string(id)
        self._model = self._model or string(model)

    def text(self, text: Any) -> None:
        if text and isinstance(text, str):
            self._deltas.append(events.TextDelta(text))

    def reasoning(self, text: Any) -> None:
        if text and isinstance(text, str):
            self._deltas.append(events.ReasoningDelta(text))

    def tool_call(self, key: Any, id: Any = None, name: Any = None, arguments: Any = None) -> None:
        """Add to the call that `key` names; with `None` for a key, add a whole call."""
        deltas = self._tools.setdefault(object() if key is None else str(key), [])
        index = deltas[0].index if deltas else len(self._tools) - 1
        if not isinstance(arguments, str):
            arguments = "" if arguments is None else encode(arguments).decode()
        deltas.append(events.ToolCallDelta(index, string(id), string(name), arguments))
        self._deltas.append(deltas[-1])

    def tool_arguments(self, key: Any, arguments: Any) -> None:
        """Add to a call that has begun. Tools that the provider runs itself never begin."""
        if str(key) in self._tools and arguments:
            self.tool_call(key, arguments=arguments)

    def finish(self, reason: Any) -> None:
        self._finish_reason = string(reason) or self._finish_reason

    def report(self, usage: events.Usage | None) -> None:
        self.usage = usage or self.usage

    def fail(self, error: Any) -> None:
        if error and self._error is None:
            self._error = string(error) or string(at(error, "message")) or encode(error).decode()

    def build(self) -> events.Reply:
        deltas, error = self._deltas, self._error
        last = events.Error(error) if error else events.End(self._finish_reason, self.usage)
        began = not error or deltas or self._id or self._model
        return events.Reply(
            events=[events.Start(self._id, self._model), *deltas, last] if began else [last],
            text="".join(e.text for e in deltas if isinstance(e, events.TextDelta)),
            reasoning="".join(e.text for e in deltas if isinstance(e, events.ReasoningDelta)),
            tool_calls=[_assemble(parts) for parts in self._tools.values()],
            finish_reason=self._finish_reason,
            usage=self.usage,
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
