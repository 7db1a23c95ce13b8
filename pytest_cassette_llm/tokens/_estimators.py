"""The entry point through which the other layers use this package.

Only the default estimator is imported here, since every replay pays for the import.
"""

import copy
import functools
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from pytest_cassette_llm._errors import CassetteError
from pytest_cassette_llm.tokens._rates import EDITION, Rates, read_rates, shipped
from pytest_cassette_llm.tokens._tally import OFFERED_TOOLS
from pytest_cassette_llm.tokens._usage_history import Answer, Estimate, Estimator, UsageHistory
from pytest_cassette_llm.wire.prompt import Prompt

if TYPE_CHECKING:
    from pytest_cassette_llm.tokens._api import Conversation

__all__ = [
    "EDITION",
    "OFFERED_TOOLS",
    "Answer",
    "Estimate",
    "Estimator",
    "RatesChoice",
    "conversation",
    "load_estimator",
    "parse_rates",
]

RatesChoice = Path | int | None
"""This is a user's rates file, an edition's number, or `None` for each cassette's own edition."""


def load_estimator(
    name: str, rates: RatesChoice = None, tokenizers: Sequence[tuple[str, str | Path]] = ()
) -> Callable[[int], Estimator]:
    """Return a function that makes the estimator `name` for an edition of the rates.

    `tokenizers` pairs a glob of models with a source. A bad name or rates file raises
    `CassetteError` here, before any cassette is read.
    """
    chosen = _chosen_rates(rates)
    if ":" in name:
        from pytest_cassette_llm.tokens._other_estimators import Custom, import_counter

        target = "".join(name.split())
        function = import_counter(target)
        return lambda edition: Custom(target, function)

    # Case, spaces and punctuation don't count, so `Usage_History` names the default too.
    match "".join(filter(str.isalnum, name)).lower():
        case "usagehistory":
            return lambda edition: UsageHistory(chosen or shipped(edition))
        case "tokenizer":
            return _with_tokenizers(chosen, tokenizers)
        case "chars4":
            from pytest_cassette_llm.tokens._other_estimators import Chars4

            return lambda edition: Chars4()
        case "tiktoken":
            from pytest_cassette_llm.tokens._other_estimators import Tiktoken

            Tiktoken.check_installed()
            return lambda edition: Tiktoken()
    raise CassetteError(
        f"{name!r} is not an estimator. "
        "Use usage-history, tokenizer, chars4, tiktoken or module:function."
    )


def parse_rates(value: object) -> Path | int:
    """Return the edition that `value` spells as a number, or else the path that it names."""
    text = str(value).strip()
    if not (text.isascii() and text.isdigit()):
        return Path(text)
    if int(text) < 1:
        raise CassetteError(f"The editions of the token rates are numbered from 1 to {EDITION}.")
    return int(text)


def _chosen_rates(choice: RatesChoice) -> Rates | None:
    if isinstance(choice, int):
        return shipped(choice)
    return read_rates(choice) if choice else None


def _with_tokenizers(
    chosen: Rates | None, tokenizers: Sequence[tuple[str, str | Path]]
) -> Callable[[int], Estimator]:
    from pytest_cassette_llm.tokens._other_estimators import tokenizer_for

    if chosen is not None and chosen.edition == 1:
        raise CassetteError(
            "The tokenizer estimator needs edition 2 of the rates, and llm_rates names edition 1 "
            "or a file fitted to it. Remove llm_rates, or run `llm-cassette calibrate` again."
        )

    @functools.cache
    def rates_of(edition: int) -> Rates:
        # This estimator came with edition 2, so no older cassette has an estimate to keep.
        rates = chosen or shipped(max(edition, 2))
        return Rates(rates.groups, rates.edition, functools.partial(tokenizer_for, tokenizers))

    return lambda edition: UsageHistory(rates_of(edition))


def conversation(
    prompt: Prompt,
    learned: Sequence[tuple[Prompt, int]],
    edition: int = EDITION,
    rates: RatesChoice = None,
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
    made._rates = _chosen_rates(rates) or shipped(edition)
    return made
