"""`llm-cassette explain` tells whether a request would replay, and if not, why."""

import argparse
import json
import sys
from pathlib import Path
from typing import Any

from pytest_cassette_llm import _limits
from pytest_cassette_llm._errors import CassetteError, CassetteMiss, printable
from pytest_cassette_llm.cassette.bodies import check_size
from pytest_cassette_llm.cassette.formats.loader import checked_url
from pytest_cassette_llm.cassette.matching.difference import differences, size
from pytest_cassette_llm.cassette.model import Request
from pytest_cassette_llm.cassette.storage import read_file, shown
from pytest_cassette_llm.cli.shared import parsers
from pytest_cassette_llm.cli.shared.output import print_json
from pytest_cassette_llm.recorder import miss
from pytest_cassette_llm.recorder.options import Options
from pytest_cassette_llm.recorder.session import Session


def add_parser(commands: Any) -> argparse.ArgumentParser:
    parser = parsers.new_parser(
        commands,
        "explain",
        "tell whether a request would replay, and if not, why",
        "Match a request against a cassette, and give the diagnosis that a miss in a test gives. "
        "pytest's settings are not read: repeat the ignore rules here. Exits with 1 for a miss.",
        "explain test_chat.llm.json request.json",
    )
    add = parser.add_argument
    add("cassette", type=Path, metavar="CASSETTE", help="the recording")
    add("request", metavar="REQUEST", help="a file with the JSON body, or - for standard input")
    add("--url", help="where it is posted (default: where the closest recorded request went)")
    parsers.add_rules(parser)
    parsers.add_secrets(parser)
    add("--json", action="store_true", help="print the answer as JSON")
    return parser


def run(args: argparse.Namespace) -> int:
    path = args.cassette.absolute()
    options = Options(
        rules=parsers.rules_of(args),
        secrets=tuple(args.secret),
        command=lambda mode: "pytest --llm-record",
    )
    session = Session(path, options, read_file(path))
    request, recordings = _request(session, _body(args.request), args.url), session.recordings
    found = recordings.by_key.get(recordings.key_for(request), [])
    numbers = [n for n, each in enumerate(recordings.exchanges, 1) if each in found]
    if numbers:
        text = f"It would replay: call {', then '.join(map(str, numbers))} of {shown(path)}"
    else:
        lines = miss.explain(request, recordings, path, options).split("\n")
        # The only caller is this command.
        text = "\n".join(line for line in lines if not line.startswith("  from "))
    text = session.secrets.text(text)
    if args.json:
        print_json({"replays": bool(numbers), "calls": numbers, "diagnosis": text})
    else:
        print(printable(text))
    return 0 if numbers else 1


def _body(source: str) -> bytes:
    name = "standard input" if source == "-" else source
    try:
        with sys.stdin.buffer if source == "-" else open(source, "rb") as file:
            content = file.read(_limits.BODY_BYTES + 1)
        check_size(len(content), f"The request in {name}")
        # The standard library reads a BOM and UTF-16, which is what PowerShell writes.
        return json.dumps(json.loads(content), ensure_ascii=False, allow_nan=False).encode()
    except OSError as error:
        raise CassetteError(f"Can't read {name}: {error.strerror}. Check the path.") from None
    except (ValueError, RecursionError) as error:
        raise CassetteError(f"{name} is not JSON ({error}). Give the request's body.") from None


def _request(session: Session, body: bytes, url: str | None) -> Request:
    posted = [each.request for each in session.contents.exchanges if each.request.method == "POST"]
    if not (url or posted):
        raise CassetteError(f"{shown(session.path)} has no POST to take a URL from. Give --url.")
    if url and "://" not in url:
        raise CassetteError(f"{url!r} is not a whole URL. Give --url with its scheme and host.")
    view = session.recordings.matcher.view
    try:
        request = session.read("POST", checked_url(url or posted[0].url), [], body)
        if url:
            return request
        sent = view(request)["body"]
        closest = min(
            posted, key=lambda each: sum(map(size, differences(view(each)["body"], sent)))
        )
        return session.read("POST", closest.url, [], body)
    except (CassetteMiss, ValueError) as error:
        raise CassetteError(f"Can't use the request: {error}") from None
