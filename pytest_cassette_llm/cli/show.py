"""`llm-cassette show` prints cassettes as transcripts, without secrets. It changes none."""

import argparse
from collections.abc import Iterator
from dataclasses import asdict
from typing import Any

from pytest_cassette_llm._errors import printable
from pytest_cassette_llm._wording import counted
from pytest_cassette_llm.cassette.conversations import calls_in
from pytest_cassette_llm.cassette.matching.staleness import why_stale
from pytest_cassette_llm.cassette.model import Contents
from pytest_cassette_llm.cassette.redaction.scrubber import scrubber_for
from pytest_cassette_llm.cassette.storage import path_to_show
from pytest_cassette_llm.cli import parsers, reading
from pytest_cassette_llm.cli.output import coloured, print_json, print_line
from pytest_cassette_llm.report.schema import ShownBlock
from pytest_cassette_llm.report.transcript import transcripts
from pytest_cassette_llm.report.words import one_line


def add_parser(commands: parsers.Commands) -> argparse.ArgumentParser:
    parser = parsers.new_parser(
        commands,
        "show",
        "print a cassette as a transcript",
        "Print each call's prompt and answer. It leaves out secrets, and messages that were "
        "printed for an earlier call. It also leaves out the provider's ids and the time, so it "
        "serves as a git textconv.",
        "show tests/cassettes/test_app/test_chat.llm.json",
    )
    parsers.add_paths(parser)
    parsers.add_json(parser, "the transcripts")
    return parser


def run(args: argparse.Namespace) -> int:
    """Print the transcript of each cassette, and return the exit code."""
    paths = reading.cassettes_in(args.paths)
    # As a textconv, git hands over one file under a temporary name, which must not be in the diff.
    is_one_named_file = len(paths) == 1 and paths[0] == args.paths[0]
    reader = reading.TolerantReader()
    files = []
    for path in paths:
        contents = reader.read(path)
        if contents is None:
            continue
        calls = list(_calls(contents, args.settings.secrets))
        if args.json:
            files.append({"file": path_to_show(path), "calls": calls})
            continue
        if not is_one_named_file:
            print_line(f"==> {path_to_show(path)} <==", "bold")
        for call in calls:
            print("\n".join(_call_lines(call)), end="\n\n")
    if args.json:
        print_json({"files": files})
    return reader.exit_code()


def _calls(contents: Contents, secrets: list[str]) -> Iterator[dict[str, Any]]:
    """Yield each call of a cassette as the plain data that `--json` prints."""
    scrubber = scrubber_for(secrets, contents)
    calls = calls_in(contents.exchanges)
    pairs = zip(calls, transcripts(calls, scrubber), strict=True)
    for number, (exchange, transcript) in enumerate(pairs, 1):
        call: dict[str, Any] = {"number": number, "model": exchange.model, "usage": None}
        if exchange.model:
            call["model"] = scrubber.secrets.text(exchange.model)
        if stale := why_stale(exchange, max_age=None):  # A textconv must not depend on the day.
            call["stale"] = stale
        if exchange.set_aside:
            call["set_aside"] = True
        if exchange.usage:
            call["usage"] = asdict(exchange.usage)
        yield {**call, **transcript}


def _call_lines(call: dict[str, Any]) -> Iterator[str]:
    """Yield the lines that show one call: its heading, its prompt, its answer and its usage."""
    heading = _joined("  ", f"call {call['number']}", call["model"], call["request"])
    yield coloured(one_line(heading), "bold")
    if "stale" in call:
        yield coloured(f"  accepted, so stale: {one_line(call['stale'])}", "yellow")
    if "set_aside" in call:
        yield coloured("  set aside by a run that failed, so no replay plays it", "yellow")
    if call["settings"]:
        yield f"  settings: {one_line(call['settings'])}"
    if call["repeats_call"]:
        yield f"  ({counted(call['repeated_blocks'], 'block')} as in call {call['repeats_call']})"
    for block in call["sent"]:
        yield from _block_lines(block, ">", "cyan")
    for block in call["answer"]:
        yield from _block_lines(block, "<", "green")

    usage = call["usage"]
    tokens = "no usage"
    if usage:
        tokens = f"{usage['input_tokens']:,} tokens in, {usage['output_tokens']:,} out"
    yield "  " + one_line(_joined("; ", call["finish_reason"], tokens))


def _block_lines(block: ShownBlock, arrow: str, style: str) -> Iterator[str]:
    """Yield a block's title and then its text."""
    kind = ""
    if block["kind"] != "text":
        kind = f"{block['kind']} {block['name']}".strip()
    title = _joined(": ", block["role"], kind)
    yield coloured(f"  {arrow} {one_line(title)}", style)
    # The text is indented, so that none of it can pass for a heading.
    text = printable(block["text"].replace("\r\n", "\n"))
    for line in text.split("\n"):
        yield f"      {line}" if line else ""


def _joined(separator: str, *parts: str | None) -> str:
    """Join the parts that are not empty."""
    return separator.join(part for part in parts if part)
