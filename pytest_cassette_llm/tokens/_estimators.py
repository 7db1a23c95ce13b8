"""The entry point through which the other layers use this package.

Only the default estimator is imported here, since every replay pays for the import.
"""

import copy
import functools
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from pytest_cassette_llm._errors import CassetteError
from pytest_cassette_llm.tokens._rates import Rates, read_rates, shipped
from pytest_cassette_llm.tokens._tally import OFFERED_TOOLS
from pytest_cassette_llm.tokens._usage_history import Estimate, Estimator, ReplyFacts, UsageHistory
from pytest_cassette_llm.wire.prompt import Prompt

if TYPE_CHECKING:
    from pytest_cassette_llm.tokens._api import Conversation

__all__ = [
    "OFFERED_TOOLS",
    "Estimate",
    "Estimator",
    "ReplyFacts",
    "conversation",
    "load_estimator",
]


def load_estimator(
    name: str, rates: Path | None = None, tokenizers: Sequence[tuple[str, str | Path]] = ()
) -> Callable[[], Estimator]:
    """Return a function that makes the estimator `name`.

    `tokenizers` pairs a glob of models with a source. A bad name or rates file raises
    `CassetteError` here, before any cassette is read.
    """
    chosen = _chosen_rates(rates)
    if ":" in name:
        from pytest_cassette_llm.tokens._other_estimators import Custom, import_counter

        target = "".join(name.split())
        function = import_counter(target)
        return lambda: Custom(target, function)

    # Case, spaces and punctuation don't count, so `Usage_History` names the default too.
    match "".join(filter(str.isalnum, name)).lower():
        case "usagehistory":
            return lambda: UsageHistory(chosen)
        case "tokenizer":
            return _with_tokenizers(chosen, tokenizers)
        case "chars4":
            from pytest_cassette_llm.tokens._other_estimators import Chars4

            return lambda: Chars4()
        case "tiktoken":
            from pytest_cassette_llm.tokens._other_estimators import Tiktoken

            Tiktoken.check_installed()
            return lambda: Tiktoken()
    raise CassetteError(
        f"{name!r} is not an estimator. "
        "Use usage-history, tokenizer, chars4, tiktoken or module:function."
    )


def _chosen_rates(path: Path | None) -> Rates:
    return read_rates(path) if path else shipped()


def _with_tokenizers(
    chosen: Rates, tokenizers: Sequence[tuple[str, str | Path]]
) -> Callable[[], Estimator]:
    from pytest_cassette_llm.tokens._other_estimators import tokenizer_for

    if chosen.edition == 1:
        raise CassetteError(
            "The tokenizer estimator needs edition 2 of the rates, and llm_rates names edition 1 "
            "or a file fitted to it. Remove llm_rates, or run `llm-cassette calibrate` again."
        )

    rates = Rates(chosen.groups, chosen.edition, functools.partial(tokenizer_for, tokenizers))
    return lambda: UsageHistory(rates)


def conversation(
    prompt: Prompt,
    learned: Sequence[tuple[Prompt, int]],
    rates: Path | None = None,
) -> "Conversation":
    """Return the caller's own copy of `prompt`, with the records of the calls that it continues."""
    from pytest_cassette_llm.tokens._api import Conversation
    from pytest_cassette_llm.tokens._other_estimators import RecordFinder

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
    made._rates = _chosen_rates(rates)
    return made
