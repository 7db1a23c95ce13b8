"""Every call of the corpus comes back from a file byte for byte, and long streams shrink."""

import json
import statistics

from pytest_cassette_llm.cassette.formats import reader
from pytest_cassette_llm.cassette.formats.writer import digest_of, dumps
from pytest_cassette_llm.cassette.model import Contents, Exchange, Request
from pytest_cassette_llm.wire import eventstream
from tests.support.every_field import values


def exchanges_of(cassette):
    return [Exchange(call.request, call.response) for call in cassette.calls]


def size_in_format_1(response):
    """Format 1 gave each frame a line of its own, ten spaces in."""
    size = 0
    for raw in response.chunks:
        frame = raw.decode(errors="replace")
        message = eventstream.decode(raw) if response.framing == "aws" else None
        if message:
            frame = {"headers": message[0], "payload": message[1].decode()}
        size += len(f"{'':10}{json.dumps(frame, ensure_ascii=False)},\n".encode())
    return size


def test_every_call_comes_back_byte_for_byte(cassettes):
    count = 0
    for name, cassette in cassettes.items():
        exchanges = exchanges_of(cassette)
        loaded = reader.load(dumps(Contents(exchanges))).exchanges
        assert list(map(values, loaded)) == list(map(values, exchanges)), name
        assert all(each.digest == digest_of(each) for each in loaded), name
        count += len(loaded)
    print(f"{count:,} calls came back byte for byte")
    assert count


def test_long_streams_take_at_most_a_third_of_their_size_in_format_1(cassettes):
    shares = []
    for cassette in cassettes.values():
        for response in (call.response for call in cassette.calls):
            if len(response.chunks) >= 50:
                alone = Exchange(Request("GET", "http://a.test/"), response)
                shares.append(len(dumps(Contents([alone]))) / size_in_format_1(response))
    print(f"{len(shares)} streams take a median {statistics.median(shares):.1%}")
    assert statistics.median(shares) <= 1 / 3
