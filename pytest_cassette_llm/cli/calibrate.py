"""The command `llm-cassette calibrate`, which fits token rates to recorded calls.

It only reads cassettes. It writes one rates file, and never replaces a file of another kind.
"""

import argparse
from pathlib import Path
from typing import TYPE_CHECKING, Any

from pytest_cassette_llm._errors import CassetteError
from pytest_cassette_llm._optional import import_optional
from pytest_cassette_llm.cassette.estimates import counts_of
from pytest_cassette_llm.cassette.storage import find_cassettes, read_file, replace_file
from pytest_cassette_llm.cli import parsers
from pytest_cassette_llm.cli.output import progress
from pytest_cassette_llm.tokens._rates_file import dumps, is_rates_file

if TYPE_CHECKING:
    from pytest_cassette_llm.tokens._calibration import CountedCalls, Results

_FEWEST_CALLS = 5


def add_parser(subparsers: Any) -> argparse.ArgumentParser:
    """Add the command and its options to `subparsers`, and return its parser."""
    parser: argparse.ArgumentParser = subparsers.add_parser(
        "calibrate",
        help="fit token rates to your own cassettes",
        description="Fit the usage-history estimator's rates to recorded calls, for a gateway or "
        "a model that the shipped rates miss. Name the file that it writes in llm_rates.",
    )
    parsers.add_paths(parser, "cassettes, or folders of them")
    parser.add_argument(
        "-o", "--output", required=True, type=Path, metavar="FILE", help="the rates file to write"
    )
    parser.add_argument(
        "--from-priors",
        action="store_true",
        help="fit every model family afresh, as the shipped rates were made. "
        "By default each of your models is fitted, starting from the shipped rates",
    )
    return parser


def run(args: argparse.Namespace) -> int:
    """Write the rates file, print the error before and after, and return the exit status."""
    import_optional("numpy", "1.26", "calibrate")
    import_optional("scipy", "1.11", "calibrate")
    # This imports numpy and scipy, which the other commands must work without.
    from pytest_cassette_llm.tokens._calibration import Calibration, samples

    output: Path = args.output
    if output.exists() and not is_rates_file(output):
        raise CassetteError(f"{output} exists and is not a rates file. Give -o another name.")
    paths = find_cassettes(args.paths)
    cassettes = [counted_calls_in(path) for path in progress(paths, "Reading")]
    usable = samples(cassettes)
    found = (
        f"{len(usable)} distinct calls with reported usage and no media, server tool "
        f"or stored state that can't be sized, in {len(cassettes)} cassettes"
    )
    if len(usable) < _FEWEST_CALLS:
        raise CassetteError(f"Found {found}. Record at least {_FEWEST_CALLS}, and better 30.")
    calibration = Calibration(cassettes, args.from_priors)
    try:
        replace_file(output, dumps(calibration.fit(usable)))
    except OSError as error:
        raise CassetteError(f"Can't write {output}: {error.strerror}.") from None
    print(f"Fitted to {found}.\n")
    print(_table(calibration.before(usable), calibration.cross_validated(usable)))
    print(f"\nWrote {output}. To use it, set in your pytest configuration: llm_rates = {output}")
    return 0


def counted_calls_in(path: Path) -> "CountedCalls":
    """Return the calls of a cassette that have both a prompt and a reported count."""
    return list(filter(None, map(counts_of, read_file(path).exchanges)))


def _table(before: "Results", after: "Results") -> str:
    """Return the scores before and after the fit, for first turns and for follow-ups."""
    from pytest_cassette_llm.tokens._calibration import Score

    lines = [
        f"{'':16}{'median error':>18}{'within 10% or 8 tokens':>25}",
        f"{'':10}{'calls':>6}{'before':>10}{'after':>8}{'before':>17}{'after':>8}",
    ]
    for label, follows in (("first turn", False), ("follow-up", True)):
        old = [(sample, tokens) for sample, tokens in before if bool(sample.earlier) == follows]
        new = [(sample, tokens) for sample, tokens in after if bool(sample.earlier) == follows]
        if old:
            was, now = Score.of(old), Score.of(new)
            lines.append(
                f"{label:10}{len(old):>6}{was.median_error:>10.1%}{now.median_error:>8.1%}"
                f"{was.near:>17.0%}{now.near:>8.0%}"
            )
    return "\n".join([*lines, "", '"After" is cross-validated: no call is scored by a fit to it.'])
