"""`llm-cassette usage`: tokens, cost and drift of recordings, with no test run."""

import argparse
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from pytest_cassette_llm._errors import CassetteError
from pytest_cassette_llm.cassette.estimates import learn
from pytest_cassette_llm.cassette.model import Contents
from pytest_cassette_llm.cassette.redaction.scrubber import scrubber_for
from pytest_cassette_llm.cassette.storage import shown
from pytest_cassette_llm.checks.measured import Measured
from pytest_cassette_llm.checks.prices import Prices
from pytest_cassette_llm.checks.thresholds import Gate, Threshold, parse_threshold
from pytest_cassette_llm.cli import reading
from pytest_cassette_llm.cli.output import add_outputs, print_json, print_table
from pytest_cassette_llm.recorder.placeholders import placeholder_keys
from pytest_cassette_llm.report.build import add_costs, add_transcripts, figures, limits_of
from pytest_cassette_llm.report.model import Row, report_of
from pytest_cassette_llm.report.render.words import counted
from pytest_cassette_llm.report.report_files import has_transcripts, report_path, write_report
from pytest_cassette_llm.tokens._estimators import Estimator, load_estimator


def add_parser(commands: Any) -> argparse.ArgumentParser:
    parser = reading.new_parser(
        commands,
        "usage",
        "add up the tokens, cost and drift of cassettes",
        "Add up every recorded call, by file and by model. No test is run and nothing is sent. "
        "Exits with 1 if a call drifts past --drift-threshold.",
        "usage tests/ -o usage.html",
    )
    reading.add_paths(parser)
    add = parser.add_argument
    add("--drift-threshold", default="off", metavar="V", help="10%%, 0.1 or off (the default)")
    add("--estimator", default="usage-history", metavar="NAME", help="as in llm_estimator")
    add("--rates", type=Path, metavar="FILE", help="as in llm_rates")
    reading.add_list(parser, "--price", "LINE", "'model: input, output' in USD per million tokens")
    reading.add_secrets(parser)
    add_outputs(parser)
    return parser


def run(args: argparse.Namespace) -> int:
    outputs = [report_path(text, Path()) for text in args.output]
    threshold = Threshold(parse_threshold(args.drift_threshold), "--drift-threshold")
    gate, prices = Gate(threshold, threshold), Prices(args.price)
    if ":" in args.estimator:
        sys.path.insert(0, "")  # as under `python -m`
    with placeholder_keys():  # the app's module may build a client
        new_estimator = load_estimator(args.estimator, args.rates)
    reader, rows = reading.Reader(), list[Row]()

    def add_row(path: Path) -> None:
        """Only the figures outlive this call, so memory holds one file at a time."""
        if not (contents := reader.read(path)):
            return
        try:
            calls = list(_measured(contents, new_estimator))
        except CassetteError as error:
            raise CassetteError(f"{shown(path)}: {error}") from None
        found = [figures(call, "file", gate) for call in calls]
        scrubber = scrubber_for(args.secret, contents)
        add_costs(found, calls, scrubber, prices)
        if any(map(has_transcripts, outputs)):
            add_transcripts(found, calls, scrubber)
        name, limits = Path(shown(path)).as_posix(), limits_of(gate)
        rows.append(
            Row(id=name, kind="file", outcome=None, cassette=name, threshold=limits, calls=found)
        )

    for path in reading.counting(reading.cassettes_in(args.paths), "Reading"):
        add_row(path)
    if not rows:
        return reader.exit_code()
    report = report_of(rows)
    for output in outputs:
        write_report(output, report)
    if args.json:
        print_json(report)
    else:
        print_table(report, "--price")
    if reader.unreadable:
        left_out = counted(reader.unreadable, "unreadable file")
        print(f"llm-cassette: the totals leave out {left_out}.", file=sys.stderr)
    return reader.exit_code(bool(report["totals"]["calls_over_threshold"]))


def _measured(contents: Contents, new: Callable[[int], Estimator]) -> Iterator[Measured]:
    """In a file that tests share, each test's calls learn from its own, as in a test run."""
    estimators: dict[str | None, Estimator] = {}
    for number, exchange in enumerate(contents.exchanges, 1):
        if exchange.test not in estimators:
            estimators[exchange.test] = new(contents.edition)
        estimator = estimators[exchange.test]
        prompt = exchange.prompt
        yield Measured(number, exchange, estimator.estimate(prompt) if prompt else None)
        learn(estimator, exchange)
