"""The estimators that look at one request alone: `chars4` and `tiktoken`."""

import functools
import importlib.util
from collections.abc import Callable
from itertools import chain

from pytest_cassette_llm._errors import CassetteError
from pytest_cassette_llm.tokens._estimate import Estimate, Estimator
from pytest_cassette_llm.tokens._pieces import Outliner
from pytest_cassette_llm.tokens._tally import Tally
from pytest_cassette_llm.tokens._turns import system_length
from pytest_cassette_llm.wire.prompt import Prompt

_CHAT_FRAMING = {"request": 3, "message": 4, "system message": 4, "tool result": 4}
"""As OpenAI documents it: three tokens and the role for a message, three to start the reply."""


class Chars4(Estimator):
    def __init__(self) -> None:
        self._outline = Outliner(lambda tally, old: (_characters(tally) + 3) // 4)

    def estimate(self, prompt: Prompt) -> Estimate:
        outline = self._outline(prompt)
        opening = outline.fixed.pieces[: system_length(prompt.messages)]
        tokens = sum(piece.size for piece in opening) + outline.messages.size
        return Estimate(int(tokens), "chars4", max(outline.hidden, default=None))


def _characters(tally: Tally) -> int:
    return sum(map(len, chain(tally.texts, tally.asides.get("tagged thinking text", ()))))


class Tiktoken(Estimator):
    def __init__(self) -> None:
        self._outliners: dict[tuple[str | None, bool], Outliner] = {}

    @staticmethod
    def check_installed() -> None:
        if importlib.util.find_spec("tiktoken") is None:
            raise CassetteError(
                "The tiktoken estimator needs tiktoken: pip install 'pytest-cassette-llm[tiktoken]'"
            )

    def estimate(self, prompt: Prompt) -> Estimate:
        framed = prompt.protocol not in ("openai-embeddings", "openai-completions")
        if (prompt.model, framed) not in self._outliners:
            size = functools.partial(_size, _encoder(prompt.model), framed)
            self._outliners[prompt.model, framed] = Outliner(size)
        outline = self._outliners[prompt.model, framed](prompt)
        sizes = outline.fixed.parts | {"messages": outline.messages.size}
        parts = tuple((name, int(tokens)) for name, tokens in sizes.items() if tokens)
        hidden = max(outline.hidden, default=None)
        return Estimate(int(sum(sizes.values())), "tiktoken", hidden, parts)


def _size(encode: Callable[[str], list[int]], framed: bool, tally: Tally, old: bool) -> float:
    asides = (texts for kind, texts in tally.asides.items() if not old or kind != "thinking text")
    tokens = sum(len(encode(text)) for text in chain(tally.texts, *asides))
    rates = {"token id": 1, "base64 byte": 0.92, **(_CHAT_FRAMING if framed else {})}
    return tokens + sum(rate * tally.things.get(name, 0) for name, rate in rates.items())


def _encoder(model: str | None) -> Callable[[str], list[int]]:
    import tiktoken

    try:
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
