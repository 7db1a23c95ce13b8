"""How near each token counter comes to what providers reported.

FOLDER holds a folder of cassettes for each project. Each project is scored with rates fitted
without it. Needs the `calibrate` and `tiktoken` extras, litellm and langchain-core, and matplotlib
for the plot. Nothing is downloaded: the vocabularies are the ones in litellm's wheel.
"""

import argparse
import os
from itertools import chain
from pathlib import Path

from pytest_cassette_llm.cli.progress import progress

from pytest_cassette_llm.cassette.storage import find_cassettes
from pytest_cassette_llm.cli.calibrate import read_recording
from pytest_cassette_llm.tokens._calibration import Calibration
from pytest_cassette_llm.tokens._messages import tally_message
from pytest_cassette_llm.tokens._plain import Chars4, Tiktoken
from pytest_cassette_llm.tokens._rates import shipped
from pytest_cassette_llm.tokens._samples import Score, estimates, samples
from pytest_cassette_llm.tokens._schemas import SCHEMA_FIELDS
from pytest_cassette_llm.tokens._usage_history import UsageHistory
from pytest_cassette_llm.wire.json_values import at, objects

FAMILIES = {"openai": "OpenAI", "claude": "Anthropic", "gemini": "Google"}
THREE, OTHERS = "All three", "Others"
TURNS = {"first": False, "follow-up": True}


def family(sample):
    groups = shipped().of(sample.prompt.model, sample.prompt.protocol).groups
    return next((FAMILIES[name] for name in groups if name in FAMILIES), OTHERS)


def select(results, name, turn):
    wanted = FAMILIES.values() if name == THREE else [name]
    return [r for r in results if family(r[0]) in wanted and bool(r[0].earlier) == TURNS[turn]]


def as_chat(prompt):
    """LiteLLM and LangChain count OpenAI chat requests, so the others are rewritten as one."""
    if prompt.protocol == "openai-chat":
        return prompt.messages, prompt.tools
    messages = [{"role": "system", "content": prompt.system}] if prompt.system else []
    for message in prompt.messages:
        tally = tally_message(message)
        role = "user" if message.get("role") == "user" else "assistant"
        messages.append(
            {"role": role, "content": " ".join(chain(tally.texts, *tally.asides.values()))}
        )
    tools = []
    for tool in prompt.tools:
        declared = tool.get("functionDeclarations") or tool.get("function_declarations")
        for each in objects(declared) or [tool.get("function") or tool.get("toolSpec") or tool]:
            schema = next(filter(None, map(each.get, SCHEMA_FIELDS)), {})
            function = {"name": each.get("name", ""), "description": each.get("description") or ""}
            function["parameters"] = at(schema, "json") or schema
            tools.append({"type": "function", "function": function})
    return messages, tools


def libraries():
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
    """A call that the library refuses is left out of its score."""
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
    return "{:.1%} / {:.1%}".format(*Score.of(results)) if results else "-"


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
        turns = [select(own, THREE, turn) for turn in TURNS]
        rows.append([project, *chain(*((str(len(each)), cell(each)) for each in turns))])
    print_table(["Project", "First turns", "Score", "Follow-ups", "Score"], rows)


def print_thresholds(results):
    thresholds, rows = (0.02, 0.05, 0.1, 0.15, 0.25), []
    for turn in TURNS:
        misses = [(abs(n - s.tokens), s.tokens) for s, n in select(results, THREE, turn)]
        for tolerance in (0, 8, 20) if misses else ():
            passed = [sum(m <= max(tolerance, t * n) for m, n in misses) for t in thresholds]
            rows.append([turn, str(tolerance), *(f"{n / len(misses):.1%}" for n in passed)])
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
            points = [s.tokens for s, _ in chosen], [max(n, 1) for _, n in chosen]
            axes.scatter(*points, s=9, color=colour, alpha=0.6, linewidths=0, label=name)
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
    if not (usable := samples(recordings)):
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
