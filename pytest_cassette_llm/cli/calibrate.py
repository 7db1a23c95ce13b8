"""`llm-cassette calibrate`: fit token rates to recorded calls."""

import argparse
import importlib.util
from pathlib import Path
from typing import Any

from pytest_cassette_llm._errors import CassetteError
from pytest_cassette_llm.cassette.storage import find_cassettes, read_file, replace_file
from pytest_cassette_llm.cli.shared.progress import progress
from pytest_cassette_llm.tokens._rates import dumps, is_rates_file
from pytest_cassette_llm.tokens._samples import Recording, Results, Score, samples

_FEWEST_CALLS = 5


def add_parser(subparsers: Any) -> argparse.ArgumentParser:
    parser: argparse.ArgumentParser = subparsers.add_parser(
        "calibrate",
        help="fit token rates to your own cassettes",
        description="Fit the usage-history estimator's rates to recorded calls, for a gateway or "
        "a model that the shipped rates miss. Name the file that it writes in llm_rates.",
    )
    parser.add_argument("paths", nargs="+", metavar="PATH", help="cassettes, or folders of them")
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
    if not all(map(importlib.util.find_spec, ("numpy", "scipy"))):
        raise CassetteError(
            "calibrate needs numpy and scipy: pip install 'pytest-cassette-llm[calibrate]'"
        )
    from pytest_cassette_llm.tokens._calibration import Calibration

    output: Path = args.output
    if output.exists() and not is_rates_file(output):
        raise CassetteError(f"{output} exists and is not a rates file. Give -o another name.")
    paths = find_cassettes(args.paths)
    recordings = [read_recording(path) for path in progress(paths, "Reading")]
    usable = samples(recordings)
    found = (
        f"{len(usable)} distinct calls with reported usage and no media, server tools or stored "
        f"state, in {len(recordings)} cassettes"
    )
    if len(usable) < _FEWEST_CALLS:
        raise CassetteError(f"Found {found}. Record at least {_FEWEST_CALLS}, and better 30.")
    calibration = Calibration(recordings, args.from_priors)
    try:
        replace_file(output, dumps(calibration.fit(usable)))
    except OSError as error:
        raise CassetteError(f"Can't write {output}: {error.strerror}.") from None
    print(f"Fitted to {found}.\n")
    print(_table(calibration.before(usable), calibration.cross_validated(usable)))
    print(f"\nWrote {output}. To use it, set in your pytest configuration: llm_rates = {output}")
    return 0


def read_recording(path: Path) -> Recording:
    return [
        (exchange.prompt, exchange.usage.input_tokens, exchange.usage.reasoning_tokens)
        for exchange in read_file(path).exchanges
        if exchange.prompt and exchange.usage and exchange.usage.input_tokens
    ]


def _table(before: Results, after: Results) -> str:
    lines = [
        f"{'':16}{'median error':>18}{'within 10% or 8 tokens':>25}",
        f"{'':10}{'calls':>6}{'before':>10}{'after':>8}{'before':>17}{'after':>8}",
    ]
    for label, follows in (("first turn", False), ("follow-up", True)):
        old, new = ([r for r in each if bool(r[0].earlier) == follows] for each in (before, after))
        if old:
            was, now = Score.of(old), Score.of(new)
            lines.append(
                f"{label:10}{len(old):>6}{was.median_error:>10.1%}{now.median_error:>8.1%}"
                f"{was.near:>17.0%}{now.near:>8.0%}"
            )
    return "\n".join([*lines, "", '"After" is cross-validated: no call is scored by a fit to it.'])
