"""The estimators that `llm_estimator` can name. Only the default is imported unasked."""

import copy
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from pytest_cassette_llm._errors import CassetteError
from pytest_cassette_llm.tokens._estimate import Estimate, Estimator
from pytest_cassette_llm.tokens._rates import EDITION, read_rates, shipped
from pytest_cassette_llm.tokens._usage_history import UsageHistory
from pytest_cassette_llm.wire.prompt import Prompt

if TYPE_CHECKING:
    from pytest_cassette_llm.tokens._conversation import Conversation

__all__ = ["EDITION", "Estimate", "Estimator", "conversation", "load_estimator"]


def load_estimator(name: str, rates_path: Path | None = None) -> Callable[[int], Estimator]:
    """Gives what makes an estimator for an edition of the rates."""
    rates = read_rates(rates_path) if rates_path else None
    if ":" in name:
        from pytest_cassette_llm.tokens._custom import Custom, import_counter

        target = "".join(name.split())
        function = import_counter(target)
        return lambda edition: Custom(target, function)
    match "".join(filter(str.isalnum, name)).lower():
        case "usagehistory":
            return lambda edition: UsageHistory(rates or shipped(edition))
        case "chars4":
            from pytest_cassette_llm.tokens._plain import Chars4

            return lambda edition: Chars4()
        case "tiktoken":
            from pytest_cassette_llm.tokens._plain import Tiktoken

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
    """The caller's own copy of `prompt`, with the records of the calls that it continues."""
    from pytest_cassette_llm.tokens._conversation import Conversation
    from pytest_cassette_llm.tokens._custom import Records

    records = Records()
    for earlier, input_tokens in learned:
        records.learn(earlier, input_tokens)
    history, tools = copy.deepcopy((prompt.messages, prompt.tools))
    made = Conversation(
        history, records.of(prompt), model=prompt.model, tools=tools, system=prompt.system
    )
    made._rates = read_rates(rates_path) if rates_path else shipped(edition)
    return made
