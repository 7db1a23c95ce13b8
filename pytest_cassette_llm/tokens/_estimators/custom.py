"""The estimator that calls the app's own counter, which is named as `module:function`."""

import copy
import numbers
import pkgutil
import traceback
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from pytest_cassette_llm._errors import CassetteError
from pytest_cassette_llm.tokens._api.values import UsageRecord
from pytest_cassette_llm.tokens._estimators.base import NO_ANSWER, Answer, Estimate, Estimator
from pytest_cassette_llm.tokens._estimators.record_finder import RecordFinder
from pytest_cassette_llm.wire.prompt import Prompt


@dataclass(frozen=True)
class CounterPrompt:
    """The argument of the app's counter. It is the counter's own copy, in the provider's shape."""

    body: dict[str, Any]
    model: str | None
    protocol: str
    system: str | None
    messages: list[dict[str, Any]]
    tools: list[dict[str, Any]]
    records: list[UsageRecord]
    """These are the provider's counts for the earlier calls that this one continues."""


def import_counter(name: str) -> Callable[[CounterPrompt], Any]:
    """Import the function `name`, or raise a `CassetteError` that says why it can't be used."""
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
    """This estimator asks the app's counter, and checks that its answer is a count."""

    def __init__(self, name: str, function: Callable[[CounterPrompt], Any]) -> None:
        self._name = name
        self._function = function
        self._records = RecordFinder()

    def learn(
        self,
        prompt: Prompt,
        input_tokens: int,
        reasoning_tokens: int | None = None,
        answer: Answer = NO_ANSWER,
    ) -> None:
        self._records.learn(prompt, input_tokens)

    def estimate(self, prompt: Prompt) -> Estimate:
        body, messages, tools = copy.deepcopy((prompt.body, prompt.messages, prompt.tools))
        records = self._records.records_for(prompt)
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
        return Estimate(int(tokens), self._name, advice=f"Mend the counter {self._name}")


def _describe(error: Exception, function: object = None) -> str:
    """Return the exception as text, with the last line that it passed in the user's own file."""
    # The first frame is ours.
    frames = traceback.extract_tb(error.__traceback__)[1:]
    if function is None:
        # The import failed, and the user's lines are those at the top level of a module.
        frames = [frame for frame in frames if frame.name == "<module>"]
    code = getattr(function, "__code__", None)
    if code is not None:
        frames = [frame for frame in frames if frame.filename == code.co_filename] or frames
    description = f"{type(error).__name__}: {error}"
    if frames:
        description += f" at {frames[-1].filename}:{frames[-1].lineno}"
    return description
