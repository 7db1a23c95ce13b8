"""`llm-cassette usage` adds up the tokens, cost and drift of recordings.

It runs no test and sends nothing. The only files that it writes are the reports that `-o` names.
"""

import argparse
import sys
from collections.abc import Callable
from pathlib import Path

from pytest_cassette_llm._errors import CassetteError
from pytest_cassette_llm._wording import counted
from pytest_cassette_llm.cassette.call import stored_calls
from pytest_cassette_llm.cassette.model import Contents
from pytest_cassette_llm.cassette.redaction.scrubber import scrubber_for
from pytest_cassette_llm.cassette.storage import path_to_show
from pytest_cassette_llm.cli import parsers, reading
from pytest_cassette_llm.cli.output import print_error, print_json, print_table, progress_if_many
from pytest_cassette_llm.recorder.placeholders import placeholder_keys
from pytest_cassette_llm.report.files import has_transcripts, report_path, write_report
from pytest_cassette_llm.report.rows import Detail, call_rows, limits_of
from pytest_cassette_llm.report.schema import Row, report_of
from pytest_cassette_llm.report.words import some
from pytest_cassette_llm.settings import Settings
from pytest_cassette_llm.tokens._estimators import Estimator


def add_parser(commands: parsers.Commands) -> argparse.ArgumentParser:
    parser = parsers.new_parser(
        commands,
        "usage",
        "add up the tokens, cost and drift of cassettes",
        "Add up every recorded call, by file and by model. No test is run and nothing is sent. "
        "Exits with 1 if a call drifts past --drift-threshold.",
        "usage tests/ -o usage.html",
    )
    parsers.add_paths(parser)
    parsers.add_report_outputs(parser)
    return parser


def run(args: argparse.Namespace) -> int:
    """Measure every cassette, print and write the report, and return the exit code."""
    outputs = [report_path(text, Path()) for text in args.output]
    detail = Detail(drift=True, costs=True, transcripts=any(map(has_transcripts, outputs)))
    new_estimator = _load_estimator(args.settings)
    reader = reading.TolerantReader()
    rows = []
    for path in progress_if_many(reading.cassettes_in(args.paths), "Reading"):
        contents = reader.read(path)
        if contents is not None:
            rows.append(_row(path, contents, args.settings, new_estimator, detail))
        del contents  # Memory holds one file at a time.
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
        print_error(f"the totals leave out {counted(reader.unreadable, 'unreadable file')}.")
    drifting = [row["id"] for row in report["tests"] if row["totals"]["calls_over_threshold"]]
    if drifting:
        calls = counted(report["totals"]["calls_over_threshold"], "call")
        print_error(
            f"the drift of {calls} is past the threshold, in {some(drifting)}. The tests' markers "
            "don't apply here. To set another threshold, or off, pass --drift-threshold."
        )
    return reader.exit_code(has_findings=bool(drifting))


def _load_estimator(settings: Settings) -> Callable[[], Estimator]:
    if ":" in settings.estimator.name:
        # The user's module is found in the current folder, as under `python -m`.
        sys.path.insert(0, "")
    # Importing that module may build a client, which needs a key.
    with placeholder_keys():
        return settings.new_estimator


def _row(
    path: Path,
    contents: Contents,
    settings: Settings,
    new_estimator: Callable[[], Estimator],
    detail: Detail,
) -> Row:
    calls = stored_calls(contents.exchanges, new_estimator)
    try:
        rows = call_rows(calls, settings, scrubber_for(settings.secrets, contents), detail)
    except CassetteError as error:
        raise CassetteError(f"{path_to_show(path)}: {error}") from None
    name = Path(path_to_show(path)).as_posix()
    limits = limits_of(settings.gate)
    return Row(id=name, kind="file", outcome=None, cassette=name, threshold=limits, calls=rows)
