"""The `llm-cassette` command. Each subcommand is a module with `add_parser` and `run`."""

import argparse
import importlib
import io
import os
import sys
from collections.abc import Sequence

from pytest_cassette_llm._errors import CassetteError, printable

_COMMANDS = ("show", "usage", "diff", "explain", "verify", "report", "importing", "calibrate")
_INTERRUPTED, _PIPE_CLOSED = 130, 141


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
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        code = int(args.run(args))
        sys.stdout.flush()
        return code
    except BrokenPipeError:
        # As after `| head`. Python flushes again on exit, which must not fail too.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return _PIPE_CLOSED
    except KeyboardInterrupt:
        return _INTERRUPTED
    except (CassetteError, OSError) as error:
        print(f"llm-cassette: {printable(str(error))}", file=sys.stderr)
        return 2
