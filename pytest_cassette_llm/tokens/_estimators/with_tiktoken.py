"""The `tiktoken` estimator. It may make tiktoken download a vocabulary that is not cached."""

import functools
import importlib.util
from collections.abc import Callable

from pytest_cassette_llm._errors import CassetteError
from pytest_cassette_llm.tokens._estimators.base import Estimate, Estimator
from pytest_cassette_llm.tokens._features.tally import THINKING, Tally
from pytest_cassette_llm.tokens._outline import Outliner
from pytest_cassette_llm.wire.prompt import Prompt

_UNFRAMED_PROTOCOLS = ("openai-embeddings", "openai-completions")

_CHAT_FRAMING = {"request": 3, "message": 4, "system message": 4, "tool result": 4}
"""OpenAI documents three tokens and the role for a message, and three to start the reply."""

_WITHOUT_TEXT = {"token id": 1, "base64 byte": 0.92}
"""These have no text to encode, since a cassette keeps only the size of large base64."""


class Tiktoken(Estimator):
    """This estimator encodes a request's text and adds chat framing. It ignores earlier calls."""

    def __init__(self) -> None:
        self._outliners: dict[tuple[str | None, bool], Outliner] = {}

    @staticmethod
    def check_installed() -> None:
        """Raise `CassetteError` if tiktoken is not installed."""
        if importlib.util.find_spec("tiktoken") is None:
            raise CassetteError(
                "The tiktoken estimator needs tiktoken: pip install 'pytest-cassette-llm[tiktoken]'"
            )

    def estimate(self, prompt: Prompt) -> Estimate:
        framed = prompt.protocol not in _UNFRAMED_PROTOCOLS
        key = (prompt.model, framed)
        if key not in self._outliners:
            rates = _WITHOUT_TEXT | _CHAT_FRAMING if framed else _WITHOUT_TEXT
            self._outliners[key] = Outliner(functools.partial(_size, _encoder(prompt.model), rates))
        outline = self._outliners[key].outline(prompt)
        sizes = {**outline.fixed.parts, "messages": outline.messages.size}
        return Estimate(
            tokens=int(sum(sizes.values())),
            source="tiktoken",
            lower_bound=max(outline.hidden, default=None),
            parts=tuple((name, int(tokens)) for name, tokens in sizes.items() if tokens),
        )


def _size(
    encode: Callable[[str], list[int]], rates: dict[str, float], tally: Tally, is_old: bool
) -> float:
    texts = list(tally.texts)
    for kind, asides in tally.asides.items():
        # Most models drop their thinking once the user speaks again.
        if not (is_old and kind == THINKING):
            texts += asides
    tokens = sum(len(encode(text)) for text in texts)
    return tokens + sum(rate * tally.things.get(name, 0) for name, rate in rates.items())


def _encoder(model: str | None) -> Callable[[str], list[int]]:
    """Return the `encode` of the model's vocabulary, or of the newest for an unknown model."""
    import tiktoken

    try:
        # A gateway puts the vendor before the name, as in `openai/gpt-4`.
        name = tiktoken.encoding_name_for_model((model or "").rpartition("/")[2])
    except KeyError:
        name = "o200k_base"
    try:
        return tiktoken.get_encoding(name).encode_ordinary
    except Exception as error:
        raise CassetteError(
            f"tiktoken's vocabulary {name} is not cached and could not be downloaded "
            f"({type(error).__name__}). Set TIKTOKEN_CACHE_DIR to a folder that you keep, and run "
            f"once with a network: python -c \"import tiktoken; tiktoken.get_encoding('{name}')\". "
            "Or use the usage-history estimator, which needs no download."
        ) from error
