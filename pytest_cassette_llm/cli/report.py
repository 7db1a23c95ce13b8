"""`llm-cassette report` merges the JSON reports of CI shards. It reads no cassette."""

import argparse
from pathlib import Path

from pytest_cassette_llm.cli import parsers
from pytest_cassette_llm.cli.output import EXIT_FINE, print_json, print_table
from pytest_cassette_llm.report.files import read_report, report_path, write_report
from pytest_cassette_llm.report.schema import Row, add_row, report_of


def add_parser(commands: parsers.Commands) -> argparse.ArgumentParser:
    parser = parsers.new_parser(
        commands,
        "report",
        "merge JSON reports, and write them in any format",
        "Merge reports that --llm-report=NAME.json wrote. A test or fixture that is in several "
        "counts once. With no -o, print the table.",
        "report shard1.json shard2.json -o usage.html",
    )
    parsers.add_paths(parser, "JSON reports", "REPORT")
    parsers.add_report_outputs(parser)
    return parser


def run(args: argparse.Namespace) -> int:
    """Merge the reports, write or print the result, and return the exit code."""
    outputs = [report_path(text, Path()) for text in args.output]
    rows: dict[str, Row] = {}
    for path in args.paths:
        for row in read_report(path)["tests"]:
            add_row(rows, row)
    report = report_of(rows.values())
    for output in outputs:
        write_report(output, report)
    if args.json:
        print_json(report)
    elif not outputs:
        print_table(report, "llm_prices")
    return EXIT_FINE
