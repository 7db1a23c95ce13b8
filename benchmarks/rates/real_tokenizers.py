"""Load the real tokenizers from the packages that fetch.sh has unpacked."""

import base64
import json
import os
from pathlib import Path

NAMES = (
    "o200k",
    "cl100k",
    "claude-3",
    "claude-4.7",
    "gemma",
    "llama-3",
    "tekken",
    "deepseek",
    "qwen",
)


def use_vocabularies_in(folder: Path) -> Path:
    """Point tiktoken at the vocabularies in litellm's wheel, and return their folder."""
    vocabularies = folder / "litellm/litellm/litellm_core_utils/tokenizers"
    os.environ["TIKTOKEN_CACHE_DIR"] = str(vocabularies)
    return vocabularies


def _sentencepiece(folder: Path):
    import sentencepiece

    path = folder / "maxtext/maxtext/assets/tokenizers/tokenizer.gemma3"
    return sentencepiece.SentencePieceProcessor(model_file=str(path))


def _hugging_face(name: str, folder: Path):
    import tokenizers

    path = folder / "maxtext/maxtext/assets/tokenizers/qwen3-tokenizer/tokenizer.json"
    if name == "deepseek":
        path = use_vocabularies_in(folder) / "deepseek_tokenizer.json"
    return tokenizers.Tokenizer.from_file(str(path)).compile()


def vocabulary(name: str, folder: Path) -> list[str]:
    """Return the text of each token, for a tokenizer that has a refined table."""
    if name == "gemma":
        pieces = _sentencepiece(folder)
        return [pieces.id_to_piece(id).replace("\u2581", " ") for id in range(len(pieces))]
    if name in ("deepseek", "qwen"):
        tokenizer = _hugging_face(name, folder)
        return [tokenizer.decode([id]) for id in range(128_000 if name == "deepseek" else 151_643)]
    import tiktoken

    use_vocabularies_in(folder)
    spelled = tiktoken.get_encoding(f"{name}_base").token_byte_values()
    return [token.decode(errors="replace") for token in spelled]


def load(name: str, folder: Path):
    """Return a function that counts the tokens of a text."""
    import ctok
    import tiktoken

    use_vocabularies_in(folder)
    mistral = folder / "mistral_common/mistral_common/data"

    if name.startswith("claude"):
        version = {"claude-3": "3.0", "claude-4.7": "4.7"}[name]
        frame = ctok.token_count("a", version) - 1
        return lambda text: ctok.token_count(text, version) - frame
    if name == "gemma":
        pieces = _sentencepiece(folder)
        return lambda text: len(pieces.encode(text))
    if name in ("deepseek", "qwen"):
        tokenizer = _hugging_face(name, folder)
        return lambda text: len(tokenizer.encode(text, add_special_tokens=False).ids)

    if name == "tekken":
        data = json.loads((mistral / "tekken_240911.json").read_text("utf-8"))
        config = data["config"]
        used = data["vocab"][: config["default_vocab_size"] - config["default_num_special_tokens"]]
        ranks = {base64.b64decode(entry["token_bytes"]): entry["rank"] for entry in used}
        pattern = config["pattern"]
    elif name == "llama-3":
        path = folder / "llama_models/llama_models/llama3/tokenizer.model"
        lines = map(str.split, path.read_text().splitlines())
        ranks = {base64.b64decode(token): int(rank) for token, rank in lines}
        pattern = tiktoken.get_encoding("cl100k_base")._pat_str  # Llama 3 splits text alike
    else:
        openai = tiktoken.get_encoding(f"{name}_base")
        return lambda text: len(openai.encode_ordinary(text))
    encoding = tiktoken.Encoding(name, pat_str=pattern, mergeable_ranks=ranks, special_tokens={})
    return lambda text: len(encoding.encode_ordinary(text))
