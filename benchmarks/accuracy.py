"""Measure how near each token counter comes to what providers reported.

FOLDER holds a folder of cassettes for each project. Each project is scored with rates fitted
without it. It needs the `calibrate` and `tiktoken` extras, litellm and langchain-core, and
matplotlib for the plot. Nothing is downloaded: the vocabularies are those in litellm's wheel.
"""

import argparse
import os
from itertools import chain
from pathlib import Path

from pytest_cassette_llm.cassette.storage import find_cassettes
from pytest_cassette_llm.cli.calibrate import read_recording
from pytest_cassette_llm.cli.shared.progress import progress
from pytest_cassette_llm.tokens._calibration.samples import Score, estimates, samples
from pytest_cassette_llm.tokens._calibration.validation import Calibration
from pytest_cassette_llm.tokens._estimators.chars4 import Chars4
from pytest_cassette_llm.tokens._estimators.usage_history import UsageHistory
from pytest_cassette_llm.tokens._estimators.with_tiktoken import Tiktoken
from pytest_cassette_llm.tokens._features.message_counts import tally_message
from pytest_cassette_llm.tokens._rates import shipped
from pytest_cassette_llm.wire.messages import Function

FAMILIES = {"openai": "OpenAI", "claude": "Anthropic", "gemini": "Google"}
THREE, OTHERS = "All three", "Others"
TURNS = {"first": False, "follow-up": True}


def family(sample):
    """Return the name of the table row for the sample's model."""
    groups = shipped().of(sample.prompt.model, sample.prompt.protocol).groups
    return next((FAMILIES[name] for name in groups if name in FAMILIES), OTHERS)


def select(results, name, turn):
    """Return the results that belong to one row of models and one kind of turn."""
    wanted = FAMILIES.values() if name == THREE else [name]
    return [
        (sample, estimate)
        for sample, estimate in results
        if family(sample) in wanted and bool(sample.earlier) == TURNS[turn]
    ]


def as_chat(prompt):
    """Return the messages and tools in OpenAI's chat shape, which LiteLLM and LangChain count."""
    if prompt.protocol == "openai-chat":
        return prompt.messages, prompt.tools
    messages = []
    if prompt.system:
        messages.append({"role": "system", "content": prompt.system})
    for message in prompt.history:
        tally = tally_message(message)
        role = "user" if message.role == "user" else "assistant"
        text = " ".join(chain(tally.texts, *tally.asides.values()))
        messages.append({"role": role, "content": text})
    tools = []
    for tool in prompt.definitions:
        for member in tool.members:
            if isinstance(member, Function):
                function = {"name": member.name, "description": member.description}
                function["parameters"] = member.schema or {}
                tools.append({"type": "function", "function": function})
    return messages, tools


def libraries():
    """Return the other libraries' counters by name."""
    os.environ["LITELLM_LOCAL_MODEL_COST_MAP"] = "True"
    import litellm  # which also points tiktoken at its vocabularies
    from langchain_core.messages.utils import count_tokens_approximately

    litellm.disable_hf_tokenizer_download = True
    return {
        "LiteLLM": lambda model, messages, tools: litellm.token_counter(
            model or "", messages=messages, tools=tools or None
        ),
        "LangChain": lambda model, messages, tools: count_tokens_approximately(
            messages, tools=tools
        ),
    }


def counted_by(count, usable):
    """Return a library's count for each sample, without the calls that it refuses."""
    results = []
    for sample in usable:
        try:
            results.append((sample, count(sample.prompt.model, *as_chat(sample.prompt))))
        except (AttributeError, KeyError, TypeError, ValueError):
            continue
    return results


def print_table(head, rows):
    print("", f"| {' | '.join(head)} |", "|---" * len(head) + "|", sep="\n")
    for row in rows:
        print(f"| {' | '.join(row)} |")


def cell(results):
    """Return the median error and the share that is near, as one cell of a table."""
    if not results:
        return "-"
    score = Score.of(results)
    return f"{score.median_error:.1%} / {score.near:.1%}"


def print_scores(columns):
    rows = []
    for turn in TURNS:
        for name in (THREE, *FAMILIES.values(), OTHERS):
            chosen = [select(results, name, turn) for results in columns.values()]
            if chosen[0]:
                rows.append([turn, name, f"{len(chosen[0]):,}", *map(cell, chosen)])
    print("Each cell: median error / share within 10% or 8 tokens")
    print_table(["Turn", "Models", "Calls", *columns], rows)


def print_projects(results, project_of):
    rows = []
    for project in sorted({project_of(sample) for sample, _ in results}):
        own = [result for result in results if project_of(result[0]) == project]
        row = [project]
        for turn in TURNS:
            chosen = select(own, THREE, turn)
            row += [str(len(chosen)), cell(chosen)]
        rows.append(row)
    print_table(["Project", "First turns", "Score", "Follow-ups", "Score"], rows)


def share_passing(results, threshold, tolerance):
    """Return the share of the results that the drift gate passes with these settings."""
    passed = 0
    for sample, estimate in results:
        if abs(estimate - sample.tokens) <= max(tolerance, threshold * sample.tokens):
            passed += 1
    return passed / len(results)


def print_thresholds(results):
    thresholds = (0.02, 0.05, 0.1, 0.15, 0.25)
    rows = []
    for turn in TURNS:
        chosen = select(results, THREE, turn)
        if not chosen:
            continue
        for tolerance in (0, 8, 20):
            shares = [share_passing(chosen, threshold, tolerance) for threshold in thresholds]
            rows.append([turn, str(tolerance), *(f"{share:.1%}" for share in shares)])
    print("\nThe share of calls that pass a threshold, for the three families")
    print_table(["Turn", "Tolerance", *(f"{each:.0%}" for each in thresholds)], rows)


def plot(columns, path):
    from matplotlib.figure import Figure

    figure = Figure(figsize=(11, 3.9), layout="constrained")
    panels = [
        ("usage-history, first turns", "usage-history", ["first"]),
        ("usage-history, follow-up turns", "usage-history", ["follow-up"]),
        ("chars4, all turns", "chars4", TURNS),
    ]
    colours = {OTHERS: "#999999", "OpenAI": "#0072b2", "Anthropic": "#d55e00", "Google": "#009e73"}
    row = figure.subplots(1, 3, sharex=True, sharey=True)
    for axes, (title, column, turns) in zip(row, panels, strict=True):
        axes.axline((1, 1), (10, 10), color="black", linewidth=0.5)
        for name, colour in colours.items():
            chosen = [each for turn in turns for each in select(columns[column], name, turn)]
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


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, metavar="FOLDER")
    parser.add_argument("--plot", type=Path, metavar="FILE", help="draw estimate against reported")
    parser.add_argument(
        "--shipped", action="store_true", help="score the shipped rates, on calls new to them"
    )
    args = parser.parse_args()
    paths = find_cassettes([args.folder])
    recordings = [read_recording(path) for path in progress(paths, "Reading")]
    usable = samples(recordings)
    if not usable:
        parser.error(f"{args.folder} has no calls with usage and a visible prompt")

    def project_of(sample):
        inside = paths[sample.recording].resolve().relative_to(args.folder.resolve())
        return inside.parts[0] if len(inside.parts) > 1 else "."

    if args.shipped:
        ours = list(estimates(lambda: UsageHistory(shipped()), recordings, usable))
    else:
        calibration = Calibration(recordings, from_priors=True)
        ours = calibration.held_out(usable, list(map(project_of, usable)))
    theirs = {name: counted_by(count, usable) for name, count in libraries().items()}
    columns = {
        "usage-history": ours,
        "chars4": list(estimates(Chars4, recordings, usable)),
        "tiktoken": list(estimates(Tiktoken, recordings, usable)),
        **theirs,
    }
    print(f"{len(usable):,} distinct calls with a visible prompt, in {len(paths):,} cassettes")
    for name, results in theirs.items():
        print(f"{name} refused {len(usable) - len(results)} of them")
    print_scores(columns)
    print_projects(ours, project_of)
    print_thresholds(ours)
    if args.plot:
        plot(columns, args.plot)


if __name__ == "__main__":
    main()
