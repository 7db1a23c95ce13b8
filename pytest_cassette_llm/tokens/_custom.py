"""The app's own counter, named as `module:function`."""

import copy
import numbers
import pkgutil
import traceback
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from pytest_cassette_llm._errors import CassetteError
from pytest_cassette_llm.tokens._estimate import Estimate, Estimator
from pytest_cassette_llm.tokens._ledger import UsageRecord
from pytest_cassette_llm.tokens._pieces import Outline, Outliner
from pytest_cassette_llm.wire.prompt import Prompt


@dataclass(frozen=True)
class CounterPrompt:
    body: dict[str, Any]
    model: str | None
    protocol: str
    system: str | None
    messages: list[dict[str, Any]]
    tools: list[dict[str, Any]]
    records: list[UsageRecord]
    """What the provider counted for earlier calls that this one continues."""


class Records:
    """The usage records that hold for a prompt: same model, system prompt and tools."""

    def __init__(self) -> None:
        self._outline = Outliner(lambda tally, old: 0)
        self._records: dict[tuple[str | None, str, Outline], UsageRecord] = {}

    def learn(self, prompt: Prompt, input_tokens: int) -> None:
        key = prompt.model, prompt.protocol, self._outline(prompt)
        self._records[key] = UsageRecord(len(prompt.messages), input_tokens)

    def of(self, prompt: Prompt) -> list[UsageRecord]:
        outline = self._outline(prompt)
        fixed, messages = outline.fixed, outline.messages
        keys = ((prompt.model, prompt.protocol, Outline(fixed, p)) for p in messages.shrinking())
        return [self._records[key] for key in keys if key in self._records][::-1]


def import_counter(name: str) -> Callable[[CounterPrompt], Any]:
    try:
        function = pkgutil.resolve_name(name)
    except Exception as error:
        raise CassetteError(
            f"Can't import the estimator {name}: {_describe(error)}. "
            "Give module:function, with a module that can be imported from here."
        ) from None
    if not callable(function):
        raise CassetteError(f"The estimator {name} is not a function. Give `def count(prompt)`.")
    return function  # type: ignore[no-any-return]


class Custom(Estimator):
    def __init__(self, name: str, function: Callable[[CounterPrompt], Any]) -> None:
        self._name = name
        self._function = function
        self._records = Records()

    def learn(self, prompt: Prompt, input_tokens: int, reasoning_tokens: int | None = None) -> None:
        self._records.learn(prompt, input_tokens)

    def estimate(self, prompt: Prompt) -> Estimate:
        body, messages, tools = copy.deepcopy((prompt.body, prompt.messages, prompt.tools))
        records = self._records.of(prompt)
        given = CounterPrompt(
            body, prompt.model, prompt.protocol, prompt.system, messages, tools, records
        )
        try:
            tokens = self._function(given)
        except Exception as error:
            raise CassetteError(
                f"The estimator {self._name} raised {_describe(error, self._function)}. "
                "Its argument has .messages, .system, .tools, .model, .body and .records."
            ) from error
        if isinstance(tokens, bool) or not isinstance(tokens, numbers.Integral) or tokens < 0:
            code = getattr(self._function, "__code__", None)
            where = f" ({code.co_filename}:{code.co_firstlineno})" if code else ""
            raise CassetteError(
                f"The estimator {self._name}{where} returned {tokens!r:.80}. "
                "Return the number of input tokens as an int, 0 or more."
            )
        return Estimate(int(tokens), self._name)


def _describe(error: Exception, function: object = None) -> str:
    """The exception, and the last line that it passed in the user's own file."""
    frames = traceback.extract_tb(error.__traceback__)[1:]
    if function is None:
        frames = [frame for frame in frames if frame.name == "<module>"]
    home = getattr(getattr(function, "__code__", None), "co_filename", None)
    own = [frame for frame in frames if frame.filename == home] or frames
    where = f" at {own[-1].filename}:{own[-1].lineno}" if own else ""
    return f"{type(error).__name__}: {error}{where}"
