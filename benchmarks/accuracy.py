"""Measure how near each estimator comes to what providers reported, and to real tokenizers.

Each FOLDER holds a folder of cassettes for each project, and each project is scored with rates that
were fitted without it. --sources is what rates/fetch.sh has filled; without it, the `tokenizer`
estimator and long texts are left out. It needs the `calibrate` and `tokenizer` extras,
sentencepiece, and matplotlib for the plot. Nothing is downloaded.
"""

import argparse
import functools
import re
import statistics
import sys
from collections import Counter, defaultdict
from pathlib import Path
from typing import NamedTuple

import msgspec

from pytest_cassette_llm.cassette.call import stored_calls
from pytest_cassette_llm.cassette.estimates import counts_of
from pytest_cassette_llm.cassette.storage import find_cassettes, read_file
from pytest_cassette_llm.cli.output import progress
from pytest_cassette_llm.tokens._calibration import Calibration, estimates, is_near, samples
from pytest_cassette_llm.tokens._other_estimators import Chars4
from pytest_cassette_llm.tokens._rates import Rates, shipped
from pytest_cassette_llm.tokens._rates_file import VERSION
from pytest_cassette_llm.tokens._usage_history import UsageHistory
from pytest_cassette_llm.wire.protocols import find_protocol, read_prompt

sys.path.insert(0, str(Path(__file__).with_name("rates")))
import real_tokenizers
import texts

FAMILIES = {"openai": "OpenAI", "claude": "Anthropic", "gemini": "Google"}
THREE, OTHERS, KNOWN = "All three", "Others", "Others on known hosts"
TURNS = {"first": False, "follow-up": True}
DEFAULT = "default"
MEDIA = {"image": "images", "pdf page": "PDFs", "audio second": "audio", "video second": "video"}
MODEL_OF_TABLE = {
    "o200k": "gpt-4o",
    "cl100k": "gpt-4",
    "claude-3": "claude-sonnet-4-5",
    "claude-4.7": "claude-opus-4-8",
    "gemma": "gemini-2.5-flash",
    "llama-3": "llama-3.3-70b",
    "tekken": "mistral-large",
    "deepseek": "deepseek-v3",
    "qwen": "qwen3-32b",
}


class Corpus(NamedTuple):
    """The three lists have an item for each cassette."""

    projects: list[str]
    exchanges: list[list]
    counted: list[list]


def read_corpus(folders):
    corpus = Corpus([], [], [])
    for folder in folders:
        for path in progress(find_cassettes([folder]), "Reading"):
            inside = path.resolve().relative_to(folder.resolve())
            exchanges = read_file(path).exchanges
            corpus.projects.append(inside.parts[0] if len(inside.parts) > 1 else ".")
            corpus.exchanges.append(exchanges)
            corpus.counted.append(list(filter(None, map(counts_of, exchanges))))
    return corpus


def tokenizers_in(folder):
    """Return the tokenizers for `UsageHistory`. A model with none at hand keeps its table."""

    @functools.cache
    def measure(name):
        count = functools.cache(real_tokenizers.load(name, folder))
        return lambda passages: sum(map(count, passages))

    def tokenizer_for(names, style):
        # Llama 4 has a tokenizer of its own, but borrows its table.
        if style.tokenizer and "Llama-4" not in style.tokenizer:
            return measure(re.sub("-2c?$", "", style.text))
        return None

    return tokenizer_for


def family(sample):
    """Return the name of the table row for the sample's model. Open weights are `OTHERS`."""
    groups = shipped().of(sample.model, sample.prompt.protocol).groups
    if "gpt-oss" in groups:
        return OTHERS
    return next((FAMILIES[name] for name in groups if name in FAMILIES), OTHERS)


def place(sample):
    """Return the sample's host, and the first group of rates that names its model."""
    groups = shipped().of(sample.model, sample.prompt.protocol).groups
    named = [group.name for group in shipped().groups if group.models and group.name in groups]
    if "gpt-oss" in named:
        del named[0]
    return sample.prompt.host, named[0] if named else sample.model


def is_text(sample):
    return not sample.outline.messages.with_media


def print_table(title, head, rows):
    print(f"\n{title}\n", f"| {' | '.join(head)} |", "|---" * len(head) + "|", sep="\n")
    for row in rows:
        print(f"| {' | '.join(row)} |")


def cell(pairs):
    """Return the scores of pairs of an estimate and a count, as one cell of a table."""
    if not pairs:
        return "-"
    errors = [abs(estimate - count) / count for estimate, count in pairs]
    near = statistics.fmean(is_near(*pair) for pair in pairs)
    exact = statistics.fmean(error <= 0.01 for error in errors)
    return f"{statistics.median(errors):.2%} / {near:.1%} / {exact:.0%}"


def pairs_of(results, wanted):
    return [(estimate, sample.tokens) for sample, estimate in results if wanted(sample)]


def print_text_scores(columns, usable, projects):
    projects_at = defaultdict(set)
    for sample in usable:
        projects_at[place(sample)].add(projects[sample.cassette])

    def is_in(name, follows, sample):
        if bool(sample.earlier) != follows or not is_text(sample):
            return False
        if name == KNOWN:
            # The host is known if another project called the same family of models there.
            return family(sample) == OTHERS and len(projects_at[place(sample)]) > 1
        return family(sample) in (FAMILIES.values() if name == THREE else [name])

    rows = []
    for turn, follows in TURNS.items():
        for name in (THREE, *FAMILIES.values(), KNOWN, OTHERS):
            wanted = functools.partial(is_in, name, follows)
            chosen = [pairs_of(results, wanted) for results in columns.values()]
            if chosen[0]:
                rows.append([turn, name, f"{len(chosen[0]):,}", *map(cell, chosen)])
    title = "Each cell: median error / share within 10% or 8 tokens / share within 1%"
    print_table(title, ["Turn", "Models", "Calls", *columns], rows)


def print_thresholds(results):
    thresholds = (0.02, 0.05, 0.1, 0.15, 0.25)
    rows = []
    for turn, follows in TURNS.items():
        pairs = [
            (estimate, sample.tokens)
            for sample, estimate in results
            if bool(sample.earlier) == follows and family(sample) != OTHERS and is_text(sample)
        ]
        for tolerance in (0, 8) if pairs else ():
            shares = [
                statistics.fmean(abs(a - b) <= max(tolerance, limit * b) for a, b in pairs)
                for limit in thresholds
            ]
            rows.append([turn, str(tolerance), *(f"{share:.1%}" for share in shares)])
    title = "The share of calls that pass a threshold, for the three families"
    print_table(title, ["Turn", "Tolerance", *(f"{limit:.0%}" for limit in thresholds)], rows)


def measured_calls(exchanges, rates):
    """Return each call of a cassette that has a count, as the drift gate sees it."""
    calls = stored_calls(exchanges, lambda: UsageHistory(rates))
    return [call for call in calls if call._exchange.prompt and call._exchange.prompt_tokens]


def print_kinds(results, calls):
    """Print the error on each kind of call that holds more than text."""
    kinds = defaultdict(list)
    for sample, estimate in results:
        held = [prefix.last.tally for prefix in sample.outline.messages.shrinking()]
        for count, kind in MEDIA.items():
            if not sample.earlier and any(count in tally.features for tally in held):
                kinds[f"Inline or fixed-price {kind}"].append((estimate, sample.tokens))
        if sample.outline.unsized:
            kinds["A server tool that did not run"].append((estimate, sample.tokens))
    for call in calls:
        pair = (call._estimate.tokens, call._reported)
        if call._estimate.is_text_only:
            kinds["Gemini's text, apart from its media"].append(pair)
        elif "stored answer" in dict(call._estimate.parts) and not call._estimate.lower_bound:
            kinds["previous_response_id"].append(pair)
    rows = [[kind, str(len(pairs)), cell(pairs)] for kind, pairs in sorted(kinds.items())]
    print_table("Calls with more than text", ["Kind", "Calls", DEFAULT], rows)


def print_gated(columns):
    rows = []
    for name, calls in columns.items():
        whole = [call for call in calls if not call._estimate.lower_bound]
        tokens = sum(call._reported for call in whole)
        share = tokens / sum(call._exchange.prompt_tokens for call in calls)
        bounds = [call for call in calls if call._estimate.lower_bound]
        reasons = Counter(call._estimate.lower_bound for call in bounds)
        too_high = [
            call
            for call in bounds
            if not call._unchecked and not is_near(call._estimate.tokens, call._reported)
        ]
        why = ", ".join(f"{reason} {count}" for reason, count in reasons.most_common())
        row = [name, f"{len(whole) / len(calls):.1%}", f"{share:.0%}", why, str(len(too_high))]
        rows.append(row)
    title = f"What can be gated both ways, of {len(calls):,} calls with usage"
    print_table(title, ["", "Calls", "Tokens", "Lower bounds", "Bounds far too high"], rows)


def print_long_texts(folder):
    """Print the error on a prompt of one long text, against the model's real tokenizer."""
    passages = texts.for_scoring(folder)
    errors = defaultdict(dict)
    for table, model in MODEL_OF_TABLE.items():
        count = real_tokenizers.load(table, folder)
        for name, text in passages.items():
            # The framing is taken off, by comparing with a message of one token.
            tokens = estimate_text(model, text) - estimate_text(model, "a") + 1
            errors[table][name] = errors["all"][f"{name} for {table}"] = tokens / count(text) - 1

    def summary(by_name):
        worst = max(by_name, key=lambda name: abs(by_name[name]))
        sizes = [abs(error) for error in by_name.values()]
        within = statistics.fmean(size <= 0.1 for size in sizes)
        return f"{statistics.median(sizes):.1%} / {within:.0%} / {by_name[worst]:+.1%} {worst}"

    rows = [[table, summary(errors[table])] for table in ("all", *MODEL_OF_TABLE)]
    title = f"{len(passages)} long texts. Each cell: median error / share within 10% / worst"
    print_table(title, ["Tokenizer", DEFAULT], rows)
    far = {name: error for name, error in errors["all"].items() if abs(error) > 0.1}
    print("\nBeyond 10%:", ", ".join(f"{name} {error:+.0%}" for name, error in sorted(far.items())))


def estimate_text(model, text):
    url = "http://localhost/v1/chat/completions"
    body = {"model": model, "messages": [{"role": "user", "content": text}]}
    return (
        UsageHistory(shipped()).estimate(read_prompt(find_protocol("POST", url), url, body)).tokens
    )


def plot(columns, path):
    from matplotlib.figure import Figure

    figure = Figure(figsize=(11, 3.9), layout="constrained")
    panels = [
        ("usage-history, first turns", DEFAULT, [False]),
        ("usage-history, follow-up turns", DEFAULT, [True]),
        ("chars4, all turns", "chars4", [False, True]),
    ]
    colours = {OTHERS: "#999999", "OpenAI": "#0072b2", "Anthropic": "#d55e00", "Google": "#009e73"}
    row = figure.subplots(1, 3, sharex=True, sharey=True)
    for axes, (title, column, turns) in zip(row, panels, strict=True):
        axes.axline((1, 1), (10, 10), color="black", linewidth=0.5)
        for name, colour in colours.items():
            chosen = [
                (sample, estimate)
                for sample, estimate in columns[column]
                if family(sample) == name and bool(sample.earlier) in turns and is_text(sample)
            ]
            reported = [sample.tokens for sample, _ in chosen]
            # A logarithmic axis has no place for 0.
            estimated = [max(estimate, 1) for _, estimate in chosen]
            axes.scatter(
                reported, estimated, s=9, color=colour, alpha=0.6, linewidths=0, label=name
            )
        axes.set(title=title, xlabel="reported input tokens", xscale="log", yscale="log")
    row[0].set_ylabel("estimate")
    row[0].legend(markerscale=2, frameon=False)
    figure.savefig(path, dpi=100)


def score(corpus, usable, rates_without, tokenizers):
    """Return each estimator's results by its name, and every call as the default measures it."""
    columns = defaultdict(list)
    calls = []
    for project in progress(sorted(set(corpus.projects)), "Scoring"):
        rates = Rates(rates_without(project))
        own = [sample for sample in usable if corpus.projects[sample.cassette] == project]
        new = functools.partial(UsageHistory, rates)
        results = list(estimates(new, corpus.counted, own, whole_only=True))
        columns[DEFAULT] += results
        own = [sample for sample, _ in results]
        if tokenizers:
            new = functools.partial(UsageHistory, rates, tokenizers)
            columns["tokenizer"] += estimates(new, corpus.counted, own)
        columns["chars4"] += estimates(Chars4, corpus.counted, own)
        for owner, exchanges in zip(corpus.projects, corpus.exchanges, strict=True):
            if owner == project:
                calls += measured_calls(exchanges, rates)
    return columns, calls


def write_rates(groups, path):
    """Write a rates file with a line for each group, which is half the size of an indented one."""
    groups = b",\n".join(map(msgspec.json.encode, groups))
    groups = groups.replace(b".0,", b",").replace(b".0}", b"}")
    path.write_bytes(b'{"version":%d,"groups":[\n%s\n]}\n' % (VERSION, groups))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("folders", type=Path, nargs="+", metavar="FOLDER")
    add("--sources", type=Path, metavar="FOLDER", help="the texts and the real tokenizers")
    add("--plot", type=Path, metavar="FILE", help="draw estimate against reported")
    add("--shipped", action="store_true", help="score the shipped rates, on calls new to them")
    add("--write", type=Path, metavar="FILE", help="write the rates that fit all the projects")
    args = parser.parse_args()
    corpus = read_corpus(args.folders)
    usable = [sample for sample in samples(corpus.counted) if not sample.prompt.unknown_fields]
    if not usable:
        parser.error("there are no calls with usage and a visible prompt")
    tokenizers = tokenizers_in(args.sources) if args.sources else None
    calibration = Calibration(corpus.counted, from_priors=True, tokenizers=tokenizers)
    if args.write:
        write_rates(calibration.fit(usable), args.write)

    def rates_without(project):
        if args.shipped:
            return shipped().groups
        others = [sample for sample in usable if corpus.projects[sample.cassette] != project]
        return calibration.fit(others)

    columns, calls = score(corpus, usable, rates_without, tokenizers)
    print(f"{len(usable):,} distinct calls that can be sized, in {len(corpus.projects):,} files")
    print_text_scores(columns, usable, corpus.projects)
    print_thresholds(columns[DEFAULT])
    print_kinds(columns[DEFAULT], calls)
    print_gated({DEFAULT: calls})
    if args.sources:
        print_long_texts(args.sources)
    if args.plot:
        plot(columns, args.plot)


if __name__ == "__main__":
    main()
