"""Check usage and prices against what real replies say of themselves.

    python benchmarks/billing.py FOLDER...

Each folder holds cassettes of ours or of vcrpy. Nothing is sent. The totals and the counts are
found in the raw bytes, so that they do not depend on the readers that they check. The exit code is
1 if a total differs, or if a successful reply holds a count that was not read.
"""

import argparse
import re
import sys
from collections import Counter
from pathlib import Path
from urllib.parse import urlsplit

from pytest_cassette_llm.cassette.billing import entries, no_usage
from pytest_cassette_llm.cassette.storage import read_file
from pytest_cassette_llm.checks.prices import Prices, list_price, whole_bill
from pytest_cassette_llm.wire.frames import parse_frames
from pytest_cassette_llm.wire.json_values import at, one_or_many, parse

COUNT = re.compile(rb'"\w*(?:_tokens|Tokens|TokenCount|eval_count|predicted_n)": ?[1-9]')
LIMIT = re.compile(rb'"(?:max|budget)\w*": ?\d+')
TOTALS = (
    ("usage", "total_tokens"),
    ("x_groq", "usage", "total_tokens"),
    ("response", "usage", "total_tokens"),
    ("usageMetadata", "totalTokenCount"),
    ("usage", "totalTokens"),
)
TOLERANCE = 0.01


def stated_total(response):
    """Return the last total that a reply gives, or `None` if it gives none above zero."""
    texts = [response.content]
    if response.framing:
        texts += [frame.data or "" for frame in parse_frames(response.framing, response.chunks)]
    for text in reversed(texts):
        for document in reversed(one_or_many(parse(text))):
            for path in TOTALS:
                if at(document, *path):
                    return at(document, *path)
    return None


def compare_cost(exchange, stated):
    """Return in words how the list's price stands to the one that the reply states."""
    listed = list_price(exchange)
    if listed is None:
        return "not in the list"
    if abs(listed - stated) <= TOLERANCE * stated:
        return "agree"
    return "the list is higher" if listed > stated else "the list is lower"


def check(cassettes):
    """Print the figures for pairs of a name and its exchanges, and return the faults."""
    totals, missing, costs, stated = Counter(), Counter(), Counter(), Counter()
    faults, prices = [], Prices()
    for name, exchanges in cassettes:
        for number, entry in enumerate(entries(exchanges), 1):
            exchange, usage = entry.exchange, entry.exchange.usage
            total = stated_total(exchange.response)
            if total and exchange.missing_count:
                totals["unknown, since a count is missing"] += 1
            elif total:
                ours = usage and usage.input_tokens + usage.output_tokens
                totals["equal" if ours == total else "different"] += 1
                if ours != total:
                    faults.append(f"{name}, call {number}: {ours} tokens, and a total of {total}")
            if usage is None:
                missing[
                    "free: refused, or not billed" if entry.is_free else no_usage(exchange)
                ] += 1
                has_count = COUNT.search(LIMIT.sub(b"", exchange.response.content))
                if has_count and not (exchange.reply.error or exchange.missing_count):
                    faults.append(f"{name}, call {number}: the reply holds {has_count[0]}")
                continue
            cost = prices.cost(entry)
            costs["unknown" if cost.usd is None else "known"] += 1
            bill = whole_bill(exchange)
            if bill.stated_cost:
                host = urlsplit(exchange.request.url).hostname
                stated[f"{compare_cost(exchange, bill.stated_cost)}: {host}"] += 1
    for title, counts in (
        ("Input plus output, against the reply's own total", totals),
        ("Calls without usage", missing),
        ("The cost of calls with usage", costs),
        (f"The list's price against the stated cost, within {TOLERANCE:.0%}", stated),
    ):
        print(f"{title} ({counts.total():,})")
        for label, count in sorted(counts.items()):
            print(f"{count:8,}  {label}")
    return faults


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folders", nargs="+", type=Path)
    paths = [
        path
        for folder in parser.parse_args().folders
        for pattern in ("*.y*ml", "*.llm.json")
        for path in sorted(folder.rglob(pattern))
    ]
    if not paths:
        parser.error("the folders hold no cassettes")
    faults = check((path, read_file(path).exchanges) for path in paths)
    print(*faults, sep="\n")
    return 1 if faults else 0


if __name__ == "__main__":
    sys.exit(main())
