"""Learn the text tables from real tokenizers, and write them to OUTPUT.

FOLDER is what fetch.sh has filled. This needs numpy, scipy, msgpack, sentencepiece and the
`tokenizer` extra. A released table never changes, so this shows how the tables were made, and is
where a table under a new name starts.
"""

import argparse
import random
import re
import unicodedata
import zlib
from collections import Counter
from pathlib import Path

import numpy as np
import real_tokenizers
import texts
from scipy import sparse
from scipy.sparse.linalg import lsqr

from pytest_cassette_llm.tokens import _text as text_tables
from pytest_cassette_llm.tokens._text import (
    BLOCKS,
    BUCKETS,
    SHAPES,
    SPELLINGS,
    STEPS,
    TRIGRAMS,
    ZERO,
    CommonWords,
    WordList,
    address,
)

WORDS = 50_000
LARGEST = ("o200k", "gemma")
"""A word that neither of these tokenizers has is not worth listing."""
DENSE = SHAPES + BLOCKS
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


def common_words(sources, frequencies, counters):
    """Return the words that are most worth listing, in the order of their addresses."""
    uses = Counter()
    for name, text in sources.items():
        if name.startswith("words"):
            # The list that this text was drawn from also knows the words that were not drawn.
            # English counts for more, since a model's own prose is rich in rare words.
            share = characters_to_take(name) * (1 if name == "words en" else 1 / 6)
            words = frequencies[name.removeprefix("words ")]
        else:
            share = characters_to_take(name) / min(len(text), 3_000_000)
            found = Counter(re.findall("[A-Za-z\x80-\U0010ffff]+", text[:3_000_000]))
            words = {word: times for word, times in found.items() if times > 1}
        for word, times in words.items():
            # The trigrams would miss a long word by more than a short one.
            uses[word.lower()] += times * share * len(word)
    chosen = {}
    for word, _ in uses.most_common():
        if address(word) in chosen or not re.fullmatch("[a-z\x80-\U0010ffff]+", word):
            continue
        spelled = (word, word.capitalize())
        if any(is_one_token(form, counters[name]) for form in spelled for name in LARGEST):
            chosen[address(word)] = word
        if len(chosen) == WORDS:
            break
    return [chosen[place] for place in sorted(chosen)]


def listing(words):
    """Return the two sections that `WordList` reads."""
    buckets, fingerprints = zip(*map(address, words), strict=True)
    sizes = Counter(buckets)
    return bytes(sizes[bucket] for bucket in range(BUCKETS)), bytes(fingerprints)


def flags_of(word, count):
    return sum(is_one_token(spell(word), count) << bit for bit, spell in enumerate(SPELLINGS))


def is_one_token(word, count):
    return count(f"a {word}") == 2


def composes_accents(count):
    """Return whether a tokenizer joins separate accents to their letters before it counts."""
    text = "Ti\u1ebfng Vi\u1ec7t \u0111\u01b0\u1ee3c vi\u1ebft b\u1eb1ng ch\u1eef"
    return count(unicodedata.normalize("NFD", text)) == count(text)


def numbers(places):
    return np.frombuffer(places.encode("utf-32-le"), np.int32)


def equations(snippets, count, common, composes):
    """Return how often each snippet uses each rate, and the tokens that those must add up to."""

    columns, starts, tokens = [], [0], []
    for snippet in snippets:
        words, rest = text_tables.without_common_words(snippet, common, composes)
        columns.append(np.frombuffer(text_tables.shape_places(rest), np.uint8).astype(np.int32))
        columns.append(numbers(text_tables.block_places(rest)) + SHAPES)
        columns.append(numbers(text_tables.trigram_places(rest)) + DENSE)
        starts.append(starts[-1] + 3 * len(rest))
        if snippet[0].isalpha():
            # A word from the middle of a text would cost more without the space before it.
            tokens.append(count(f"a {snippet}") - 1 - words)
        else:
            tokens.append(count(snippet) - words)
    used = np.concatenate(columns)
    shape = (len(snippets), DENSE + TRIGRAMS)
    matrix = sparse.csr_array((np.ones(len(used)), used, starts), shape=shape)
    matrix.sum_duplicates()
    return matrix, np.array(tokens, float)


def fit(matrix, tokens):
    """Return the rates, by robust ridge regression, as the bytes that are stored."""
    # The noise in a snippet's count grows with the root of its length.
    weights = 1 / np.sqrt(np.maximum(np.ravel(matrix.sum(axis=1)) / 9, 1))
    matrix = sparse.diags(weights) @ matrix
    tokens = tokens * weights

    # A block that no text has is most likely spelled byte by byte.
    rates = np.zeros(DENSE + TRIGRAMS)
    rates[SHAPES + 1 : DENSE] = 2.5
    pull = np.concatenate([np.full(SHAPES, 0.6), np.full(BLOCKS, 0.25), np.full(TRIGRAMS, 2.2)])
    left = tokens - matrix @ rates
    misses = np.abs(matrix @ _ridge(matrix, left, pull) - left)
    # Huber's weights keep the few snippets with very odd words from raising the price of the rest.
    weights = 1.3 / np.sqrt(np.maximum(misses / np.median(misses), 1))
    matrix = (sparse.diags(weights) @ matrix).tocsc()
    tokens = tokens * weights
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


def table_for(count, words, snippets):
    """Return the content of the file that stands in for a tokenizer."""
    flags = bytes(flags_of(word, count) for word in words)
    common = CommonWords(WordList(b"".join(listing(words))), flags)
    composes = composes_accents(count)
    return packed(fit(*equations(snippets, count, common, composes)), flags + bytes([composes]))


def refinement_of(vocabulary, count):
    """Return the content of the file that refines a shipped table for Chinese and Japanese."""
    alone = bytearray(text_tables.CHARACTERS)
    for code in range(text_tables.CHARACTERS):
        if chr(code) in " \n" or re.fullmatch(text_tables.CHINESE_OR_JAPANESE, chr(code)):
            alone[code] = count(chr(code))
    bits = bytearray(text_tables.TOKEN_BITS // 8)
    for token in vocabulary:
        is_of_a_run = re.fullmatch(f"{text_tables.CHINESE_OR_JAPANESE}|\n+", token)
        if is_of_a_run and 1 < len(token) <= text_tables.LONGEST_TOKEN:
            byte, bit = divmod(text_tables.token_bit(token), 8)
            bits[byte] |= 1 << bit
    packer = zlib.compressobj(9, memLevel=9, strategy=zlib.Z_RLE)
    return packer.compress(alone + bits) + packer.flush()


def contractions_of(vocabulary):
    """Return the content of the file that lists the contractions that are one token."""
    tokens = (token for token in vocabulary if re.fullmatch(text_tables.CONTRACTION, token))
    return packed(b"".join(sorted(map(text_tables.contraction_hash, tokens))))


def packed(*sections):
    """Return the sections as one zlib stream. They have no repeats, so only a code is fitted."""
    packer = zlib.compressobj(9, memLevel=9, strategy=zlib.Z_HUFFMAN_ONLY)
    blocks = [packer.compress(part) + packer.flush(zlib.Z_BLOCK) for part in sections]
    return b"".join(blocks) + packer.flush()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, metavar="FOLDER")
    parser.add_argument("output", type=Path, metavar="OUTPUT")
    parser.add_argument("--only", nargs="+", default=real_tokenizers.NAMES, metavar="TOKENIZER")
    parser.add_argument("--refine", action="store_true", help="write NAME-2 for shipped tables")
    args = parser.parse_args()
    if args.refine:
        for name in args.only:
            count = real_tokenizers.load(name, args.folder)
            vocabulary = real_tokenizers.vocabulary(name, args.folder)
            (args.output / f"{name}-2.zlib").write_bytes(refinement_of(vocabulary, count))
            if name == "o200k":  # The others split a contraction at its apostrophe.
                (args.output / f"{name}-2c.zlib").write_bytes(contractions_of(vocabulary))
        return
    needed = {*LARGEST, *args.only}
    counters = {name: real_tokenizers.load(name, args.folder) for name in needed}
    sources = texts.for_learning(args.folder)
    rng = random.Random(2)
    snippets = []
    for name, text in sources.items():
        snippets += snippets_of(text, characters_to_take(name), rng)
    print(f"{sum(map(len, snippets)):,} characters of {len(sources)} kinds", flush=True)

    words = common_words(sources, texts.word_frequencies(args.folder), counters)
    args.output.mkdir(exist_ok=True)
    (args.output / "words.zlib").write_bytes(packed(*listing(words)))
    for name in args.only:
        (args.output / f"{name}.zlib").write_bytes(table_for(counters[name], words, snippets))
        print(f"Wrote {name}", flush=True)


if __name__ == "__main__":
    main()
