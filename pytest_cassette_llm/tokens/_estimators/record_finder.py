"""Turn a cassette's calls into the usage records that user code is given for a prompt."""

from pytest_cassette_llm.tokens._api.values import UsageRecord
from pytest_cassette_llm.tokens._outline import Outline, Outliner, no_size
from pytest_cassette_llm.wire.prompt import Prompt


class RecordFinder:
    """This remembers the count of each call, and finds the calls that a prompt continues."""

    def __init__(self) -> None:
        self._outliner = Outliner(no_size)
        self._records: dict[tuple[str | None, str, Outline], UsageRecord] = {}

    def learn(self, prompt: Prompt, input_tokens: int) -> None:
        """Remember that the provider counted `input_tokens` for `prompt`."""
        key = (prompt.model, prompt.protocol, self._outliner.outline(prompt))
        self._records[key] = UsageRecord(len(prompt.messages), input_tokens)

    def records_for(self, prompt: Prompt) -> list[UsageRecord]:
        """Return the records of the calls that `prompt` continues, shortest first.

        A record has no place for a change of model, system prompt or tools, so those must be equal.
        """
        outline = self._outliner.outline(prompt)
        records = []
        for prefix in outline.messages.shrinking():
            key = (prompt.model, prompt.protocol, Outline(outline.fixed, prefix))
            if key in self._records:
                records.append(self._records[key])
        return records[::-1]
