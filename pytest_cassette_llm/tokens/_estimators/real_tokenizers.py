"""Load real tokenizers for the `tokenizer` estimator. One that is not cached may be downloaded.

An estimate must not depend on what happens to be installed, so nothing here falls back: a tokenizer
that can't be had is an error.
"""

import functools
import importlib
from collections.abc import Callable, Sequence
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

from pytest_cassette_llm._errors import CassetteError
from pytest_cassette_llm.tokens._features.style import PromptStyle
from pytest_cassette_llm.tokens._features.tally import Measure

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
    try:
        return importlib.import_module(name)
    except ImportError:
        needs = f"{name} and Python 3.12 or later" if name == "ctok" else name
        raise CassetteError(
            f"The tokenizer estimator needs {needs} for this model: "
            "pip install 'pytest-cassette-llm[tokenizer]'"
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
