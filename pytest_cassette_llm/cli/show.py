"""`llm-cassette show`: a cassette as a transcript."""

import argparse
from collections.abc import Iterator
from dataclasses import asdict
from typing import Any

from pytest_cassette_llm._errors import printable
from pytest_cassette_llm.cassette.model import Contents
from pytest_cassette_llm.cassette.redaction.scrubber import scrubber_for
from pytest_cassette_llm.cassette.storage import shown
from pytest_cassette_llm.cli import reading
from pytest_cassette_llm.cli.output import coloured, print_json
from pytest_cassette_llm.report.model import Block
from pytest_cassette_llm.report.render.words import counted, one_line
from pytest_cassette_llm.report.transcript import transcripts


def add_parser(commands: Any) -> argparse.ArgumentParser:
    parser = reading.new_parser(
        commands,
        "show",
        "print a cassette as a transcript",
        "Print each call's prompt and answer, without what an earlier call has shown and without "
        "secrets. It leaves out the provider's ids and the time, so it serves as a git textconv.",
        "show tests/cassettes/test_app/test_chat.llm.json",
    )
    reading.add_paths(parser)
    reading.add_secrets(parser)
    parser.add_argument("--json", action="store_true", help="print the transcripts as JSON")
    return parser


def run(args: argparse.Namespace) -> int:
    paths, reader, files = reading.cassettes_in(args.paths), reading.Reader(), []
    for path, contents in reader.each(paths):
        calls = list(_calls(contents, args.secret))
        if args.json:
            files.append({"file": shown(path), "calls": calls})
            continue
        if paths != args.paths[:1]:  # git hands over one file, under a name of its own
            print(coloured(f"==> {one_line(shown(path))} <==", "bold"))
        for call in calls:
            print("\n".join(_lines(call)), end="\n\n")
    if args.json:
        print_json({"files": files})
    return reader.exit_code()


def _calls(contents: Contents, secrets: list[str]) -> Iterator[dict[str, Any]]:
    scrubber = scrubber_for(secrets, contents)
    pairs = zip(contents.exchanges, transcripts(contents.exchanges, scrubber), strict=True)
    for number, (exchange, transcript) in enumerate(pairs, 1):
        yield {
            "number": number,
            "model": exchange.model and scrubber.secrets.text(exchange.model),
            "usage": exchange.usage and asdict(exchange.usage),
            **transcript,
        }


def _lines(call: dict[str, Any]) -> Iterator[str]:
    head = "  ".join(filter(None, [f"call {call['number']}", call["model"], call["request"]]))
    yield coloured(one_line(head), "bold")
    if call["settings"]:
        yield f"  settings: {one_line(call['settings'])}"
    if call["repeats_call"]:
        yield f"  ({counted(call['repeated_blocks'], 'block')} as in call {call['repeats_call']})"
    for mark, style, blocks in (">", "cyan", call["sent"]), ("<", "green", call["answer"]):
        for block in blocks:
            yield coloured(f"  {mark} {one_line(_title(block))}", style)
            # Indented, so that no text can pass for a heading.
            lines = printable(block["text"].replace("\r\n", "\n")).split("\n")
            yield from (f"      {line}" if line else "" for line in lines)
    usage = call["usage"]
    tokens = usage and f"{usage['input_tokens']:,} tokens in, {usage['output_tokens']:,} out"
    yield "  " + one_line("; ".join(filter(None, [call["finish_reason"], tokens or "no usage"])))


def _title(block: Block) -> str:
    kind = "" if block["kind"] == "text" else f"{block['kind']} {block['name']}".strip()
    return ": ".join(filter(None, [block["role"], kind]))
