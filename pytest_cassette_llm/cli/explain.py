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
from pytest_cassette_llm.cassette.matching.difference import distance
from pytest_cassette_llm.cassette.matching.fingerprint import Matcher
from pytest_cassette_llm.cassette.model import Request
from pytest_cassette_llm.cassette.redaction.scrubber import scrubber_for
from pytest_cassette_llm.cassette.storage import path_to_show, read_file
from pytest_cassette_llm.cassette.urls import checked_url
from pytest_cassette_llm.cli import parsers
from pytest_cassette_llm.cli.output import print_json
from pytest_cassette_llm.recorder.handler import RequestHead, read_request
from pytest_cassette_llm.recorder.misses import Diagnosis, saved_request
from pytest_cassette_llm.recorder.recordings import Recordings
from pytest_cassette_llm.settings import MODE_FLAGS
from pytest_cassette_llm.wire.json_values import check_depth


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
    add(
        "request", metavar="REQUEST", help="the file that a miss names, a JSON body, or - for stdin"
    )
    add("--url", help="where it is posted (default: where the closest recorded request went)")
    add("--json", action="store_true", help="print the answer as JSON")
    return parser


def run(args: argparse.Namespace) -> int:
    """Print the calls that would replay, or the diagnosis of the miss."""
    path = args.cassette.absolute()
    settings = replace(
        args.settings, command=lambda mode: f"pytest {MODE_FLAGS[mode][0]}", can_accept=True
    )
    stored = read_file(path)
    matcher = Matcher(settings.rules, scrubber_for(settings.secrets, stored))
    # No test is named, so the calls of all that share the file count.
    calls = [replace(call, test=None) for call in stored.exchanges]
    recordings = Recordings(replace(stored, exchanges=calls), matcher, settings)
    request = _request(args, recordings)
    found = [call for call in recordings.equal_to(request) if recordings.fits(call, request)]
    numbers = [number for number, call in enumerate(calls, 1) if call in found]
    if numbers:
        text = f"It would replay: call {', then '.join(map(str, numbers))} of {path_to_show(path)}"
    else:
        miss = Diagnosis(path, settings, recordings).unrecorded(request)
        miss.subject.pop("from", None)  # The only caller is this command.
        text = str(miss)
    text = matcher.scrubber.secrets.text(text)
    if args.json:
        print_json({"replays": bool(numbers), "calls": numbers, "diagnosis": text})
    else:
        print(printable(text))
    return 0 if numbers else 1


def _request(args: argparse.Namespace, recordings: Recordings) -> Request:
    document = _read_json(args.request)
    try:
        if saved := saved_request(document):
            check_depth(saved.parts.value, above=2)
            return replace(saved, url=_checked(args.url or saved.url))
        stored = [call.request for call in recordings.exchanges]
        posted = dict.fromkeys(request.url for request in stored if request.method == "POST")
        if not (args.url or posted):
            raise CassetteError("the cassette has no POST to take a URL from. Give --url")
        content = json.dumps(document, ensure_ascii=False, allow_nan=False).encode()
        requests = [
            read_request(RequestHead("POST", _checked(url), []), content, recordings.matcher)
            for url in ([args.url] if args.url else posted)
        ]
    except (CassetteError, ValueError) as error:
        raise CassetteError(f"Can't use the request: {error}.") from None
    # Only a body is given, so no header can be compared.
    requests = [replace(request, counted_headers=None) for request in requests]
    return min(requests, key=lambda request: _distance(request, recordings))


def _distance(request: Request, recordings: Recordings) -> tuple[int, int]:
    closest = recordings.pairing.closest(request, ())
    return distance(recordings.matcher.differences(closest.request, request) if closest else [])


def _read_json(source: str) -> object:
    name = "standard input" if source == "-" else source
    try:
        with sys.stdin.buffer if source == "-" else open(source, "rb") as file:
            content = file.read(_limits.BODY_BYTES + 1)
        check_size(len(content), f"The request in {name}")
        # The standard library reads a BOM and UTF-16, which is what PowerShell writes.
        return json.loads(content, parse_constant=_refuse)
    except OSError as error:
        raise CassetteError(f"Can't read {name}: {error.strerror}. Check the path.") from None
    except (ValueError, RecursionError) as error:
        raise CassetteError(f"{name} is not JSON ({error}). Give the request's body.") from None


def _refuse(constant: str) -> object:
    raise ValueError(f"it holds {constant}")


def _checked(url: str) -> str:
    if "://" not in url:
        raise CassetteError(f"{url!r} is not a whole URL. Give --url with its scheme and host")
    return checked_url(url)
