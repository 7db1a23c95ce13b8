"""The `llm-cassette` command. Each subcommand is a module with `add_parser` and `run`."""

import argparse
import importlib
import sys
from collections.abc import Sequence

from pytest_cassette_llm._errors import CassetteError

_COMMANDS = ("importing", "calibrate")


def main(argv: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(
        prog="llm-cassette",
        description="Work with recorded LLM calls: our cassettes, vcrpy's and cassetter's.",
        epilog="Exit codes: 0 fine, 1 findings, 2 bad usage or input.",
    )
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    for name in _COMMANDS:
        module = importlib.import_module(f"{__name__}.{name}")
        module.add_parser(commands).set_defaults(run=module.run)
    args = parser.parse_args(argv)
    try:
        return int(args.run(args))
    except CassetteError as error:
        print(f"llm-cassette: {error}", file=sys.stderr)
        return 2
