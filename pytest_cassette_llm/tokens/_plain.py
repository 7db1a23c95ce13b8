"""The estimators that look at one request alone: `chars4` and `tiktoken`."""


from pytest_cassette_llm.tokens._estimate import Estimate, Estimator
from pytest_cassette_llm.tokens._pieces import Outliner, size_of
from pytest_cassette_llm.wire.prompt import Prompt


class Chars4(Estimator):
    def __init__(self) -> None:
        self._outline = Outliner(lambda tally: (sum(map(len, tally.texts)) + 3) // 4)

    def estimate(self, prompt: Prompt) -> Estimate:
        outline = self._outline(prompt)
        messages = outline.system[bool(prompt.system) :] + outline.messages
        return Estimate(int(size_of(messages)), "chars4", outline.hidden)
