"""The `chars4` estimator, which is the rule of thumb that many apps use."""

from pytest_cassette_llm.tokens._estimators.base import Estimate, Estimator
from pytest_cassette_llm.tokens._features.tally import TAGGED_THINKING, Tally
from pytest_cassette_llm.tokens._outline import Outliner
from pytest_cassette_llm.wire.prompt import Prompt


class Chars4(Estimator):
    """This estimator counts a token for every four characters of each message, and nothing else."""

    def __init__(self) -> None:
        self._outliner = Outliner(_size)

    def estimate(self, prompt: Prompt) -> Estimate:
        outline = self._outliner.outline(prompt)
        # The rule looks only at the list of messages, so it misses a separate system prompt.
        system = sum(message.size for message in outline.fixed.system_messages)
        tokens = int(system + outline.messages.size)
        return Estimate(tokens, "chars4", max(outline.hidden, default=None))


def _size(tally: Tally, is_old: bool) -> float:
    # Thinking between tags is part of a message's text, so the rule counts it.
    texts = tally.texts + tally.asides.get(TAGGED_THINKING, [])
    characters = sum(len(text) for text in texts)
    return (characters + 3) // 4
