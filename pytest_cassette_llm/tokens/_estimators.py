"""The entrance through which the other layers use this package.

Only the default estimator is imported at once, since every replay pays for the import.
"""

import copy
import functools
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from pytest_cassette_llm._errors import CassetteError
from pytest_cassette_llm.tokens._rates import Rates, shipped
from pytest_cassette_llm.tokens._tally import OFFERED_TOOLS
from pytest_cassette_llm.tokens._usage_history import Estimate, Estimator, ReplyFacts, UsageHistory
from pytest_cassette_llm.wire.prompt import Prompt

if TYPE_CHECKING:
    from pytest_cassette_llm.tokens._api import Conversation

__all__ = ["OFFERED_TOOLS", "Estimate", "Estimator", "ReplyFacts", "conversation", "load_estimator"]


def load_estimator(
    name: str, rates: Path | None = None, tokenizers: Sequence[tuple[str, str | Path]] = ()
) -> Callable[[], Estimator]:
    """Return a function that makes a new estimator of this name.

    `tokenizers` pairs a glob of models with a source. A bad name or rates file raises
    `CassetteError` here, before any cassette is read.
    """
    own_rates: Rates | None = None
    if rates:
        from pytest_cassette_llm.tokens._rates_file import read_rates

        own_rates = read_rates(rates)

    # Case, spaces and punctuation don't count, so `Usage_History` names the default too.
    letters = "".join(filter(str.isalnum, name)).lower()
    if letters == "usagehistory" and ":" not in name:
        return lambda: UsageHistory(own_rates or shipped())

    from pytest_cassette_llm.tokens import _other_estimators as others

    if ":" in name:
        target = "".join(name.split())
        return functools.partial(others.Custom, target, others.import_counter(target))
    if letters == "tokenizer":
        find = functools.partial(others.tokenizer_for, tokenizers)
        return lambda: UsageHistory(own_rates or shipped(), find)
    if letters == "chars4":
        return others.Chars4
    if letters == "tiktoken":
        others.Tiktoken.check_installed()
        return others.Tiktoken
    raise CassetteError(
        f"{name!r} is not an estimator. "
        "Use usage-history, tokenizer, chars4, tiktoken or module:function."
    )


def conversation(
    prompt: Prompt, counts: Sequence[tuple[Prompt, int]], rates: Path | None = None
) -> "Conversation":
    """Return the caller's own copy of `prompt`, with the records of the calls that it continues."""
    from pytest_cassette_llm.tokens._api import Conversation
    from pytest_cassette_llm.tokens._other_estimators import RecordFinder

    finder = RecordFinder()
    for earlier, input_tokens in counts:
        finder.learn(earlier, input_tokens)
    return Conversation(
        copy.deepcopy(prompt.messages),
        finder.records_for(prompt),
        model=prompt.model,
        tools=copy.deepcopy(prompt.tools),
        system=prompt.system,
        rates=rates,
    )
