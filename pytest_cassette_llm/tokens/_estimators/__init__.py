"""The entry point through which the other layers use this package.

Only the default estimator is imported here, since every replay pays for the import.
"""

import copy
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from pytest_cassette_llm._errors import CassetteError
from pytest_cassette_llm.tokens._estimators.base import Estimate, Estimator
from pytest_cassette_llm.tokens._estimators.usage_history import UsageHistory
from pytest_cassette_llm.tokens._rates import EDITION, read_rates, shipped
from pytest_cassette_llm.wire.prompt import Prompt

if TYPE_CHECKING:
    from pytest_cassette_llm.tokens._api.conversation import Conversation

__all__ = ["EDITION", "Estimate", "Estimator", "conversation", "load_estimator"]


def load_estimator(name: str, rates_path: Path | None = None) -> Callable[[int], Estimator]:
    """Return a function that makes the estimator `name` for an edition of the rates.

    A bad name or rates file raises `CassetteError` here, before any cassette is read.
    """
    rates = read_rates(rates_path) if rates_path else None
    if ":" in name:
        from pytest_cassette_llm.tokens._estimators.custom import Custom, import_counter

        target = "".join(name.split())
        function = import_counter(target)
        return lambda edition: Custom(target, function)

    # Case, spaces and punctuation don't count, so `Usage_History` names the default too.
    match "".join(filter(str.isalnum, name)).lower():
        case "usagehistory":
            return lambda edition: UsageHistory(rates or shipped(edition))
        case "chars4":
            from pytest_cassette_llm.tokens._estimators.chars4 import Chars4

            return lambda edition: Chars4()
        case "tiktoken":
            from pytest_cassette_llm.tokens._estimators.with_tiktoken import Tiktoken

            Tiktoken.check_installed()
            return lambda edition: Tiktoken()
    raise CassetteError(
        f"{name!r} is not an estimator. Use usage-history, chars4, tiktoken or module:function."
    )


def conversation(
    prompt: Prompt,
    learned: Sequence[tuple[Prompt, int]],
    edition: int = EDITION,
    rates_path: Path | None = None,
) -> "Conversation":
    """Return the caller's own copy of `prompt`, with the records of the calls that it continues."""
    from pytest_cassette_llm.tokens._api.conversation import Conversation
    from pytest_cassette_llm.tokens._estimators.record_finder import RecordFinder

    finder = RecordFinder()
    for earlier, input_tokens in learned:
        finder.learn(earlier, input_tokens)
    made = Conversation(
        copy.deepcopy(prompt.messages),
        finder.records_for(prompt),
        model=prompt.model,
        tools=copy.deepcopy(prompt.tools),
        system=prompt.system,
    )
    made._rates = read_rates(rates_path) if rates_path else shipped(edition)
    return made
