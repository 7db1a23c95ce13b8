"""`llm-cassette serve` replays or records a cassette for a program in any language."""

import argparse
import contextlib
import os
import shlex
import shutil
import signal
import subprocess
import time
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from pytest_cassette_llm._errors import CassetteError
from pytest_cassette_llm._wording import command_line
from pytest_cassette_llm.cli import parsers
from pytest_cassette_llm.cli.output import EXIT_FINDINGS, EXIT_FINE, print_error
from pytest_cassette_llm.intercept.remote.server import serving
from pytest_cassette_llm.intercept.use_cassette import CassetteUse
from pytest_cassette_llm.recorder.session import Session
from pytest_cassette_llm.settings import BASIC_MODES, Mode, Settings

_HIGHEST_PORT = 65_535
_KILLED_BY = 128  # A shell adds this to the number of the signal that ended a process.
_POLL = 0.02
_GRACE = 3.0  # Seconds for a command to end before it is told again, more firmly.


def add_parser(commands: Any) -> argparse.ArgumentParser:
    parser = parsers.new_parser(
        commands,
        "serve",
        "replay or record a cassette for a program in any language",
        "Serve a cassette on loopback. With a command after --, run it with the server as its "
        "proxy and as the SDKs' base URL, and fail if it fails or a request misses. With none, "
        "print the base URLs and serve until Ctrl-C.",
        "serve chat.llm.json --mode record -- npm test",
    )
    parser.usage = "%(prog)s CASSETTE [settings] [-- COMMAND...]"
    parser.add_argument("cassette", type=Path, metavar="CASSETTE", help="a .llm.json file")
    parser.add_argument(
        "--mode",
        choices=[mode.value for mode in BASIC_MODES],
        default="replay",
        help="as in use_cassette; default replay",
    )
    parser.add_argument("--port", type=int, default=0, metavar="N", help="default: a free one")
    return parser


def split_off_command(words: list[str]) -> tuple[list[str], list[str]]:
    """Return our own arguments, and the command that follows `serve ... --`.

    argparse can't do this, since some of its releases also remove a `--` inside the command.
    """
    if words[:1] != ["serve"] or "--" not in words:
        return words, []
    place = words.index("--")
    return words[:place], words[place + 1 :]


def run(args: argparse.Namespace) -> int:
    """Serve until the command ends or a signal comes, save the cassette, and return the code."""
    if not 0 <= args.port <= _HIGHEST_PORT:
        raise CassetteError(f"{args.port} is not a port. Give a number up to {_HIGHEST_PORT}.")
    use = CassetteUse.of_file(args.cassette, _settings(args))
    session = use.session
    shown: list[str] = []
    with _noting_signals() as signals:
        exit_code = _serve(args, use, signals, partial(_show_once, shown))
    _summarise(session, shown)
    if session.misses:
        return exit_code or EXIT_FINDINGS
    return exit_code


def _serve(
    args: argparse.Namespace, use: CassetteUse, signals: list[int], on_miss: Callable[[str], None]
) -> int:
    """Serve until the command ends or a signal comes, and return the exit code for that."""
    session = use.session
    with serving(
        hide_keys=not session.settings.mode.sends and bool(session.settings.placeholder_keys),
        port=args.port,
        on_miss=on_miss,
    ) as server:
        # Switching a cassette on changes our own environment, so it is compared before that.
        changes = sorted(server.env().items() - os.environ.items())
        with use:
            if not args.command:
                # Nothing says that the old calls which went unused may be dropped.
                use.passed = session.settings.mode is Mode.ALL
                return _wait_until_stopped(changes, signals)
            exit_code = _run_command(args.command, server.env(), signals)
            use.passed = exit_code == EXIT_FINE
            return exit_code


def _settings(args: argparse.Namespace) -> Settings:
    def command(mode: Mode) -> str:
        words = ["llm-cassette", "serve", str(args.cassette), "--mode", mode]
        for given in parsers.given_options(args):
            for value in given.value if isinstance(given.value, list) else [given.value]:
                words.append(given.source if value is True else f"{given.source}={value}")
        if args.command:
            words += ["--", *args.command]
        return command_line(words)

    settings: Settings = args.settings
    return replace(settings, mode=Mode(args.mode), command=command)


@contextlib.contextmanager
def _noting_signals() -> Iterator[list[int]]:
    """Collect the signals that ask us to stop, so that none of them can interrupt the saving."""
    received: list[int] = []
    with contextlib.ExitStack() as stack:
        for name in "SIGINT", "SIGTERM", "SIGHUP", "SIGBREAK":
            number = getattr(signal, name, None)  # Windows lacks SIGHUP, and only it has SIGBREAK.
            if number and signal.getsignal(number) is not signal.SIG_IGN:
                before = signal.signal(number, lambda number, _: received.append(number))
                stack.callback(signal.signal, number, before)
        yield received


def _run_command(command: list[str], environment: dict[str, str], signals: list[int]) -> int:
    """Run the command to its end, and return its exit code as a shell would give it."""
    program = shutil.which(command[0])  # On Windows, this finds `npm.cmd` for `npm`.
    if program is None:
        raise CassetteError(f"There is no program {command[0]!r} to run. Check its name and PATH.")
    with subprocess.Popen([program, *command[1:]], env=environment) as process:
        while process.poll() is None and not signals:
            time.sleep(_POLL)
        if signals:
            _stop(process, signals[0])
            return _KILLED_BY + signals[0]
    if process.returncode < 0:
        return _KILLED_BY - process.returncode
    return process.returncode


def _stop(process: subprocess.Popen[bytes], reason: int) -> None:
    """End the command, and give it time to clean up first."""
    if reason == signal.SIGINT:  # A terminal sends Ctrl-C to the command as well.
        with contextlib.suppress(subprocess.TimeoutExpired):
            process.wait(_GRACE)
    process.terminate()
    with contextlib.suppress(subprocess.TimeoutExpired):
        process.wait(_GRACE)
    process.kill()


def _wait_until_stopped(variables: list[tuple[str, str]], signals: list[int]) -> int:
    """Print the variables that a program needs as lines of a `.env` file, and wait for a signal."""
    print("\n".join(f"{name}={shlex.quote(value)}" for name, value in variables), flush=True)
    print_error("serving until Ctrl-C")
    while not signals:
        time.sleep(_POLL)
    return EXIT_FINE


def _show_once(shown: list[str], miss: str) -> None:
    if miss not in shown:
        shown.append(miss)
        print_error(miss)


def _summarise(session: Session, shown: list[str]) -> None:
    """Print the counts, and a miss that didn't come through the server, if none did."""
    misses = session.misses.errors()
    if misses and not shown:
        print_error(session.misses.message())
    calls = session.calls()
    replayed = len([call for call in calls if call.recording])
    counts = f"{replayed} replayed, {len(calls) - replayed} sent, {len(misses)} missed"
    print_error(counts)
