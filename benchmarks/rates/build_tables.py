"""Learn edition 2's text tables from real tokenizers, and write them to OUTPUT.

FOLDER is what fetch.sh has filled. This needs numpy, scipy, msgpack, sentencepiece and the
`tokenizer` extra. A released edition never changes, so this shows how the tables were made, and is
where a later edition starts.
"""

import argparse
import random
import re
import zlib
from collections import Counter
from itertools import compress
from pathlib import Path

import numpy as np
import real_tokenizers
import texts
from scipy import sparse
from scipy.sparse.linalg import lsqr

from pytest_cassette_llm.tokens._features import text_tables
from pytest_cassette_llm.tokens._features.text_tables import STEPS, TRIGRAMS, ZERO

WORDS = 30_000
LARGEST = ("o200k", "gemma")
"""A word that neither of these tokenizers has is not worth listing."""
DENSE = 512
"""The rates of shapes and of blocks come first. Every text has many of each."""


def characters_to_take(name):
    """Return how much of a text is learned from. Most prompts are English, code or JSON."""
    if name == "words en":
        return 1_200_000
    if name.endswith(" en"):
        return 300_000
    if "schemas" in name:
        return 200_000
    if name.startswith(("code", "data")):
        return 100_000
    if name.startswith("rare"):
        return 6000
    return 50_000 if name.startswith("words") else 30_000


def snippets_of(text, amount, rng):
    """Return pieces from all over `text`, from a word to a paragraph long."""
    snippets = []
    gap = max(len(text) / amount - 1, 0)
    start = 0
    while start < len(text) - 400:
        end = start + round(10 * 30 ** rng.random())
        snippet = text[_next_word(text, start) : _next_word(text, end)].strip()
        if snippet:
            snippets.append(snippet)
        start = end + round(gap * (end - start))
    return snippets


def _next_word(text, position):
    for index in range(position, min(position + 30, len(text))):
        if text[index] in " \n":
            return index
    return position


def common_words(sources, counters):
    """Return the most frequent words that some tokenizer has as one token."""
    frequency = Counter()
    for name, text in sources.items():
        words = Counter(re.findall("[A-Za-z\x80-\U0010ffff]+", text[:3_000_000]))
        share = characters_to_take(name) / min(len(text), 3_000_000)
        for word, times in words.items():
            if times > 1:
                frequency[word.encode().lower().decode()] += times * share
    chosen = []
    for word, _ in frequency.most_common():
        spelled = (word, word.capitalize())
        if any(is_one_token(each, counters[name]) for each in spelled for name in LARGEST):
            chosen.append(word)
        if len(chosen) == WORDS:
            break
    # Sorted words compress better.
    return " ".join(sorted(chosen[:3000]) + sorted(chosen[3000:])).encode()


def is_one_token(word, count):
    return count(f"a {word}") == 2


def equations(snippets, count, common):
    """Return how often each snippet uses each rate, and the tokens that those must add up to."""
    columns, starts, tokens = [], [0], []
    for snippet in snippets:
        words, rest = text_tables.without_common_words([snippet], common)
        trigrams, shapes, blocks = text_tables.places(rest)
        columns.append(np.frombuffer(shapes, np.uint8).astype(np.int32))
        columns.append(np.frombuffer(blocks, np.uint8).astype(np.int32) + 256)
        columns.append(np.frombuffer(trigrams.encode("utf-32-le"), np.int32) + DENSE)
        starts.append(starts[-1] + 3 * len(rest))
        # A snippet is cut from the middle of a text, so it is counted as it would be there.
        tokens.append(count(f"a {snippet}") - 1 - words)
    used = np.concatenate(columns)
    shape = (len(snippets), DENSE + TRIGRAMS)
    matrix = sparse.csr_array((np.ones(len(used)), used, starts), shape=shape)
    matrix.sum_duplicates()
    return matrix, np.array(tokens, float)


def fit(matrix, tokens):
    """Return the rates, by ridge regression, as the bytes that are stored."""
    # The noise in a snippet's count grows with the root of its length.
    weights = 1 / np.sqrt(np.maximum(np.ravel(matrix.sum(axis=1)) / 9, 1))
    matrix = (sparse.diags(weights) @ matrix).tocsc()
    tokens = tokens * weights

    # A block that no text has is most likely spelled byte by byte.
    rates = np.zeros(DENSE + TRIGRAMS)
    rates[257:DENSE] = 2.5
    pull = np.concatenate([np.full(256, 0.6), np.full(256, 0.25), np.full(TRIGRAMS, 2.2)])
    rates += _ridge(matrix, tokens - matrix @ rates, pull)
    # The other rates make up for the rounding of those that are used most.
    rates[:DENSE] = _rounded(rates[:DENSE])
    rates[DENSE:] = 0
    rates[DENSE:] = _ridge(matrix[:, DENSE:], tokens - matrix @ rates, pull[DENSE:])
    return (_rounded(rates) * STEPS + ZERO).astype(np.uint8).tobytes()


def _ridge(matrix, target, pull):
    stacked = sparse.vstack([matrix, sparse.diags(pull)]).tocsr()
    # Columns of equal length make the solver converge quickly.
    lengths = np.sqrt(np.ravel(stacked.power(2).sum(axis=0)))
    padded = np.concatenate([target, np.zeros(len(pull))])
    return lsqr(stacked @ sparse.diags(1 / lengths), padded, iter_lim=150)[0] / lengths


def _rounded(rates):
    return np.clip(np.round(rates * STEPS), -ZERO, 255 - ZERO) / STEPS


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, metavar="FOLDER")
    parser.add_argument("output", type=Path, metavar="OUTPUT")
    parser.add_argument("--only", nargs="+", default=real_tokenizers.NAMES, metavar="TOKENIZER")
    args = parser.parse_args()
    needed = {*LARGEST, *args.only}
    counters = {name: real_tokenizers.load(name, args.folder) for name in needed}
    sources = texts.for_learning(args.folder)
    rng = random.Random(2)
    snippets = []
    for name, text in sources.items():
        snippets += snippets_of(text, characters_to_take(name), rng)
    print(f"{sum(map(len, snippets)):,} characters of {len(sources)} kinds", flush=True)

    words = common_words(sources, counters)
    args.output.mkdir(exist_ok=True)
    (args.output / "words.zlib").write_bytes(zlib.compress(words, 9))
    words = text_tables.spellings(words)
    for name in args.only:
        count = counters[name]
        flags = [is_one_token(word.decode(errors="replace"), count) for word in words]
        common = frozenset(compress(words, flags))
        table = fit(*equations(snippets, count, common))
        packer = zlib.compressobj(9, memLevel=9, strategy=zlib.Z_FILTERED)
        packed = packer.compress(table + bytes(flags)) + packer.flush()
        (args.output / f"{name}.zlib").write_bytes(packed)
        print(f"Wrote {name}", flush=True)


if __name__ == "__main__":
    main()
