"""The estimators that a user may choose in place of the default.

`chars4` and `tiktoken` are the methods that apps commonly use, and ignore earlier calls.
`tokenizer` is the default estimator with real tokenizers, which are loaded here. An app's own
counter is named as `module:function`.

An estimate must not depend on what happens to be installed, so nothing here falls back: a tokenizer
that is not cached is downloaded, and one that can't be had is an error.
"""

import copy
import functools
import numbers
import pkgutil
import traceback
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

from pytest_cassette_llm._errors import CassetteError
from pytest_cassette_llm._optional import MissingExtra, import_optional
from pytest_cassette_llm.tokens._ledger import UsageRecord
from pytest_cassette_llm.tokens._outline import Outline, Outliner, no_size
from pytest_cassette_llm.tokens._tally import (
    RAW_PROTOCOLS,
    TAGGED_THINKING,
    THINKING,
    Measure,
    PromptStyle,
    Tally,
    main_reason,
)
from pytest_cassette_llm.tokens._usage_history import NO_REPLY, Estimate, Estimator, ReplyFacts
from pytest_cassette_llm.wire.prompt import Prompt


class Chars4(Estimator):
    """Counts a token for every four characters of each message, and nothing else."""

    def __init__(self) -> None:
        self._outliner = Outliner(_quarter_of_characters)

    def estimate(self, prompt: Prompt) -> Estimate:
        outline = self._outliner.outline(prompt)
        # The rule looks only at the list of messages, so it misses a separate system prompt.
        system = sum(message.size for message in outline.fixed.system_messages)
        tokens = int(system + outline.messages.size)
        return Estimate(tokens, "chars4", main_reason(outline.unsized))


def _quarter_of_characters(tally: Tally, is_old: bool) -> float:
    # Thinking between tags is part of a message's text, so the rule counts it.
    texts = tally.texts + tally.texts_by_kind.get(TAGGED_THINKING, [])
    characters = sum(len(text) for text in texts)
    return (characters + 3) // 4


# These kinds of text repeat what the request holds elsewhere.
_SHOWN_TWICE = ("repeated name text", "chosen name text")

_CHAT_FRAMING = {"request": 3, "message": 4, "system message": 4, "tool result": 4}
"""OpenAI documents three tokens and the role for a message, and three to start the reply."""

# These have no text to encode, since a cassette keeps only the size of large base64.
_WITHOUT_TEXT = {"token id": 1, "base64 byte": 0.92}


class Tiktoken(Estimator):
    """Encodes a request's text, and adds chat framing."""

    def __init__(self) -> None:
        self._outliners: dict[tuple[str | None, bool], Outliner] = {}

    @staticmethod
    def check_installed() -> None:
        """Raise `CassetteError` if tiktoken is not installed."""
        try:
            import_optional("tiktoken", "0.7", "tiktoken")
        except MissingExtra as error:
            raise CassetteError(f"The tiktoken estimator needs tiktoken. {error}") from None

    def estimate(self, prompt: Prompt) -> Estimate:
        framed = prompt.protocol not in RAW_PROTOCOLS
        key = (prompt.model, framed)
        if key not in self._outliners:
            rates = _WITHOUT_TEXT | _CHAT_FRAMING if framed else _WITHOUT_TEXT
            self._outliners[key] = Outliner(
                functools.partial(_encoded_size, _encoder(prompt.model), rates)
            )
        outline = self._outliners[key].outline(prompt)
        sizes = {**outline.fixed.parts, "messages": outline.messages.size}
        return Estimate(
            tokens=int(sum(sizes.values())),
            source="tiktoken",
            lower_bound=main_reason(outline.unsized),
            parts=tuple((name, int(tokens)) for name, tokens in sizes.items() if tokens),
        )


def _encoded_size(
    encode: Callable[[str], list[int]], rates: dict[str, float], tally: Tally, is_old: bool
) -> float:
    texts = list(tally.texts)
    for kind, of_kind in tally.texts_by_kind.items():
        # Most models drop their thinking once the user speaks again.
        if not (is_old and kind == THINKING) and kind not in _SHOWN_TWICE:
            texts += of_kind
    tokens = sum(len(encode(text)) for text in texts)
    return tokens + sum(rate * tally.features.get(name, 0) for name, rate in rates.items())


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


Source = str | Path
"""A path is a `tokenizer.json`. A name is a model's on a hub if it has a `/`, or an encoding's."""

_CLAUDE = "ctok "
"""The shipped rates name Claude's tokenizers as this and a version."""


def tokenizer_for(
    chosen: Sequence[tuple[str, Source]], names: tuple[str | None, ...], style: PromptStyle
) -> Measure:
    """Return the tokenizer of the first glob that fits a name, or else the family's own."""
    model = names[0]
    sources = [
        source
        for glob, source in chosen
        if any(fnmatchcase((name or "").lower(), glob.lower()) for name in names)
    ]
    source = sources[0] if sources else style.tokenizer
    if not source:
        raise CassetteError(
            f"No tokenizer is known for the model {model or '(unnamed)'}. Name one in "
            f"llm_tokenizers, as in `{model or '*'}: path/to/tokenizer.json`, or use the "
            "usage-history estimator, which needs none."
        )
    count = _load(source)
    return lambda texts: sum(map(count, texts))


@functools.cache
def _load(source: Source) -> Callable[[str], int]:
    try:
        if isinstance(source, Path):
            return _from_hugging_face(_library("tokenizers").Tokenizer.from_file(str(source)))
        if "/" in source:
            path = _library("huggingface_hub").hf_hub_download(source, "tokenizer.json")
            return _load(Path(path))
        if source.startswith(_CLAUDE):
            return _from_ctok(_library("ctok"), source.removeprefix(_CLAUDE))
        encode = _library("tiktoken").get_encoding(source).encode_ordinary
        return lambda text: len(encode(text))
    except CassetteError:
        raise
    except Exception as error:
        reason = str(error).partition("\n")[0][:200]
        raise CassetteError(
            f"Can't load the tokenizer {source} ({type(error).__name__}: {reason}). Check "
            "llm_tokenizers. A tokenizer that is given by name must be cached or downloaded, and "
            "a gated one needs HF_TOKEN. A tokenizer.json in your project needs neither."
        ) from error


def _library(name: str) -> Any:
    # The last two come with the others, or name no version.
    oldest = {"tiktoken": "0.7", "tokenizers": "0.20", "huggingface_hub": "", "ctok": ""}[name]
    try:
        return import_optional(name, oldest, "tokenizer")
    except MissingExtra as error:
        needs = f"{name} and Python 3.12 or later" if name == "ctok" else name
        raise CassetteError(
            f"The tokenizer estimator needs {needs} for this model. {error}"
        ) from None


def _from_hugging_face(tokenizer: Any) -> Callable[[str], int]:
    # A file may ask for every text to be cut or padded to the length that its model was trained on.
    if hasattr(tokenizer, "compile"):  # tokenizers 1.0 and later
        tokenizer.truncation = tokenizer.padding = None
        tokenizer = tokenizer.compile()
    else:
        tokenizer.no_truncation()
        tokenizer.no_padding()

    def count(text: str) -> int:
        # Half of a surrogate pair is refused by the library, and is one character to a provider.
        whole = text.encode(errors="replace").decode()
        return len(tokenizer.encode(whole, add_special_tokens=False).ids)

    return count


def _from_ctok(ctok: Any, version: str) -> Callable[[str], int]:
    # ctok counts a whole request, whose framing the rates already have.
    framing = ctok.token_count("a", version) - 1
    return lambda text: int(ctok.token_count(text, version) - framing)


class RecordFinder:
    """Remembers the count of each call, and finds the calls that a prompt continues."""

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


@dataclass(frozen=True)
class CounterPrompt:
    """The argument of the app's counter. It is the counter's own copy, in the provider's shape."""

    body: dict[str, Any]
    model: str | None
    protocol: str
    system: str | None
    messages: list[dict[str, Any]]
    tools: list[dict[str, Any]]
    records: list[UsageRecord]
    """The provider's counts for the earlier calls that this one continues."""


def import_counter(name: str) -> Callable[[CounterPrompt], Any]:
    """Import the function `name`, or raise a `CassetteError` that says why it can't be used."""
    try:
        function = pkgutil.resolve_name(name)
    except Exception as error:
        raise CassetteError(
            f"Can't import the estimator {name}: {_describe(error)}. "
            "Give module:function, with a module that can be imported from here."
        ) from None
    if not callable(function):
        raise CassetteError(f"The estimator {name} is not a function. Give `def count(prompt)`.")
    return function  # type: ignore[no-any-return]


class Custom(Estimator):
    """Asks the app's counter, and checks that its answer is a count."""

    def __init__(self, name: str, function: Callable[[CounterPrompt], Any]) -> None:
        self._name = name
        self._function = function
        self._records = RecordFinder()

    def learn(
        self,
        prompt: Prompt,
        input_tokens: int,
        reasoning_tokens: int | None = None,
        reply: ReplyFacts = NO_REPLY,
    ) -> None:
        self._records.learn(prompt, input_tokens)

    def estimate(self, prompt: Prompt) -> Estimate:
        body, messages, tools = copy.deepcopy((prompt.body, prompt.messages, prompt.tools))
        records = self._records.records_for(prompt)
        given = CounterPrompt(
            body, prompt.model, prompt.protocol, prompt.system, messages, tools, records
        )
        try:
            tokens = self._function(given)
        except Exception as error:
            raise CassetteError(
                f"The estimator {self._name} raised {_describe(error, self._function)}. "
                "Its argument has .messages, .system, .tools, .model, .body and .records."
            ) from error
        if isinstance(tokens, bool) or not isinstance(tokens, numbers.Integral) or tokens < 0:
            code = getattr(self._function, "__code__", None)
            where = f" ({code.co_filename}:{code.co_firstlineno})" if code else ""
            raise CassetteError(
                f"The estimator {self._name}{where} returned {tokens!r:.80}. "
                "Return the number of input tokens as an int, 0 or more."
            )
        return Estimate(int(tokens), self._name, advice=f"Mend the counter {self._name}")


def _describe(error: Exception, function: object = None) -> str:
    """Return the exception as text, with the last line that it passed in the user's own file."""
    # The first frame is ours.
    frames = traceback.extract_tb(error.__traceback__)[1:]
    if function is None:
        # The import failed, and the user's lines are those at the top level of a module.
        frames = [frame for frame in frames if frame.name == "<module>"]
    code = getattr(function, "__code__", None)
    if code is not None:
        frames = [frame for frame in frames if frame.filename == code.co_filename] or frames
    description = f"{type(error).__name__}: {error}"
    if frames:
        description += f" at {frames[-1].filename}:{frames[-1].lineno}"
    return description
