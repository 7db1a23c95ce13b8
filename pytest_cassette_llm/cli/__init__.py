"""The `llm-cassette` command, which runs without pytest.

Each subcommand is a module that is named for it. It has `add_parser(commands)`, which declares the
arguments, and `run(args)`, which returns the exit code.
"""

import argparse
import errno
import importlib
import io
import os
import sys
from collections.abc import Sequence

from pytest_cassette_llm._errors import CassetteError
from pytest_cassette_llm.cli import parsers
from pytest_cassette_llm.cli.output import EXIT_BAD_INPUT, print_error
from pytest_cassette_llm.cli.serve import split_off_command

# `--help` lists the commands in this order.
_COMMANDS = (
    "show",
    "usage",
    "diff",
    "explain",
    "verify",
    "report",
    "import_",
    "calibrate",
    "serve",
)

# A shell gives these codes to a process that SIGINT or SIGPIPE ended.
_EXIT_INTERRUPTED = 130
_EXIT_PIPE_CLOSED = 141


def main(argv: Sequence[str] | None = None) -> int:
    """Run the subcommand that the arguments name, and return its exit code."""
    words, command = split_off_command(list(sys.argv[1:] if argv is None else argv))
    args = _build_parser().parse_args(words, argparse.Namespace(command=command))
    if isinstance(sys.stdout, io.TextIOWrapper):
        # A recording may hold characters that the terminal's encoding lacks.
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        if args.has_settings:
            args.settings = parsers.settings_of(args)
        exit_code = int(args.run(args))
        sys.stdout.flush()
        return exit_code
    except KeyboardInterrupt:
        return _EXIT_INTERRUPTED
    except (CassetteError, OSError) as error:
        if _is_a_closed_pipe(error):
            # Python flushes again on exit, which must not fail.
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
            return _EXIT_PIPE_CLOSED
        print_error(str(error))
        return EXIT_BAD_INPUT


def _is_a_closed_pipe(error: Exception) -> bool:
    """Return whether the error says that the reader of our output has gone, as after `| head`."""
    if os.name == "nt" and isinstance(error, OSError) and error.errno == errno.EINVAL:
        return error.filename is None  # Windows gives the same code for a bad file name.
    return isinstance(error, BrokenPipeError)


def _build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="llm-cassette",
        description="Work with recorded LLM calls: our cassettes, vcrpy's and cassetter's.",
        epilog="Exit codes: 0 fine, 1 findings, 2 bad usage or input.",
    )
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    for name in _COMMANDS:
        module = importlib.import_module(f"{__name__}.{name}")
        subcommand = module.add_parser(commands)
        subcommand.set_defaults(run=module.run)
        parsers.add_settings(subcommand, name.removesuffix("_"))
    return parser
