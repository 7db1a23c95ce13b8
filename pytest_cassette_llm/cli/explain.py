"""`llm-cassette explain` tells whether a request would replay, and if not, why."""

import argparse
import json
import sys
from dataclasses import replace
from pathlib import Path
from typing import Any

from pytest_cassette_llm import _limits
from pytest_cassette_llm._errors import CassetteError, printable
from pytest_cassette_llm.cassette.bodies import check_size
from pytest_cassette_llm.cassette.matching.difference import differences, size
from pytest_cassette_llm.cassette.matching.fingerprint import Matcher
from pytest_cassette_llm.cassette.model import Contents, Request
from pytest_cassette_llm.cassette.redaction.scrubber import scrubber_for
from pytest_cassette_llm.cassette.storage import path_to_show, read_file
from pytest_cassette_llm.cassette.urls import checked_url
from pytest_cassette_llm.cli import parsers
from pytest_cassette_llm.cli.output import print_json
from pytest_cassette_llm.recorder.handler import RequestHead, read_request
from pytest_cassette_llm.recorder.misses import Diagnosis
from pytest_cassette_llm.recorder.recordings import Recordings


def add_parser(commands: Any) -> argparse.ArgumentParser:
    parser = parsers.new_parser(
        commands,
        "explain",
        "tell whether a request would replay, and if not, why",
        "Match a request against a cassette, and give the diagnosis that a miss in a test gives. "
        "Exits with 1 for a miss.",
        "explain test_chat.llm.json request.json",
    )
    add = parser.add_argument
    add("cassette", type=Path, metavar="CASSETTE", help="the recording")
    add("request", metavar="REQUEST", help="a file with the JSON body, or - for standard input")
    add("--url", help="where it is posted (default: where the closest recorded request went)")
    add("--json", action="store_true", help="print the answer as JSON")
    return parser


def run(args: argparse.Namespace) -> int:
    """Print the calls that would replay, or the diagnosis of the miss."""
    path = args.cassette.absolute()
    settings = replace(args.settings, command=lambda mode: "pytest --llm-record")
    stored = read_file(path)
    matcher = Matcher(settings.rules, scrubber_for(args.settings.secrets, stored))
    recordings = Recordings(stored.exchanges, matcher, owner=None)
    body = _body(args.request)
    urls = [_whole(args.url)] if args.url else _posted_urls(path, stored)
    request = _closest([_request(url, body, matcher) for url in urls], recordings)
    found = recordings.equal_to(request)
    numbers = [number for number, each in enumerate(stored.exchanges, 1) if each in found]
    if numbers:
        text = f"It would replay: call {', then '.join(map(str, numbers))} of {path_to_show(path)}"
    else:
        diagnosis = Diagnosis(path, settings, recordings)
        lines = diagnosis.look_nearby(request, diagnosis.explain(request)).split("\n")
        # The only caller is this command.
        text = "\n".join(line for line in lines if not line.startswith("  from "))
    text = matcher.scrubber.secrets.text(text)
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


def _whole(url: str) -> str:
    if "://" not in url:
        raise CassetteError(f"{url!r} is not a whole URL. Give --url with its scheme and host.")
    return url


def _posted_urls(path: Path, stored: Contents) -> list[str]:
    urls = [each.request.url for each in stored.exchanges if each.request.method == "POST"]
    if not urls:
        raise CassetteError(f"{path_to_show(path)} has no POST to take a URL from. Give --url.")
    return list(dict.fromkeys(urls))


def _request(url: str, body: bytes, matcher: Matcher) -> Request:
    try:
        head = RequestHead("POST", checked_url(url), [])
        # Only a body is given, so no header can be compared.
        return replace(read_request(head, body, matcher), counted_headers=None)
    except (CassetteError, ValueError) as error:
        raise CassetteError(f"Can't use the request: {error}") from None


def _closest(requests: list[Request], recordings: Recordings) -> Request:
    """Of one body at several URLs, return the one whose URL has the most similar recording."""
    if len(requests) == 1:
        return requests[0]
    view = recordings.matcher.view
    sent = view(requests[0])["body"]
    distances = []
    for request in requests:
        for exchange in recordings.exchanges:
            recorded = view(exchange.request)
            if recorded["method"] == "POST" and recorded["url"] == view(request)["url"]:
                distances.append((sum(map(size, differences(recorded["body"], sent))), request))
    return min(distances, key=lambda pair: pair[0])[1]
