"""Cutting streams into frames, and the WHATWG rules for server-sent events."""

import itertools
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from pytest_cassette_llm import CassetteError, _limits
from pytest_cassette_llm.wire import eventstream
from pytest_cassette_llm.wire.frames import Splitter, framing_of, parse_frames, split, with_data
from tests.support.more_replies import aws_message

BOM = b"\xef\xbb\xbf"


def read(content, framing="sse"):
    return list(parse_frames(framing, split(framing, content)))


def dispatched(content):
    return [(f.event, f.data, f.id) for f in read(content) if f.data is not None]


def fed(framing, chunks):
    splitter = Splitter(framing)
    return [frame for chunk in chunks for frame in splitter.feed(chunk)] + splitter.rest()


@pytest.mark.parametrize(
    ("content", "data"),
    [
        (b"data: a\ndata: b\n\n", ["a\nb"]),
        (b"data:a\n\ndata:  b \n\ndata:\tc\n\n", ["a", " b ", "\tc"]),
        (b"data\n\ndata\ndata\n\n", ["", "\n"]),
        (b"data: a: b\n\n", ["a: b"]),
        (b": comment\n\n:\ndata: a\n: data: b\n\n", ["a"]),
        (b"Data: a\n\ndata : b\n\n data: c\n\nretry: 1\n\n", []),
        (b"\n\n\ndata: a\n\n\n\n\ndata: b\n\n", ["a", "b"]),
        (b"data: a\r\rdata: b\r\n\r\ndata: c\n\rdata: d\r\n\n", ["a", "b", "c", "d"]),
        (b"data: a\r\ndata: b\r\r", ["a\nb"]),
        (b"data: a\n\ndata: cut\n", ["a"]),
        (b"data: cut\r\n", []),
        (BOM + b"data: a\n\n" + BOM + b"data: b\n\n", ["a"]),
        (BOM + BOM + b"data: a\n\n", []),
        ("data: a\u2028b\u2029\x85\x0b\x0c\x1c\n\n".encode(), ["a\u2028b\u2029\x85\x0b\x0c\x1c"]),
        (b"data: \xff\x00\n\n", ["\ufffd\x00"]),
    ],
)
def test_data(content, data):
    assert [each[1] for each in dispatched(content)] == data
    assert b"".join(frame.raw for frame in read(content)) == content


def test_a_type_lasts_one_event_and_an_id_until_the_next():
    content = b"event: a\nevent: b\nid: 1\ndata\n\nevent: c\n\nid: 2\0\ndata\n\nid\ndata\n\n"
    assert dispatched(content) == [("b", "", "1"), (None, "", "1"), (None, "", "")]


def by_the_standard(content):
    """Line by line over the whole stream, as the standard describes it."""
    events, kind, data, last_id = [], "", "", None
    for line in re.split("\r\n|\r|\n", content.decode("utf-8-sig", "replace"))[:-1]:
        name, _, value = line.partition(":")
        value = value[1:] if value[:1] == " " else value
        if not line:
            events += [(kind or None, data[:-1], last_id)] if data else []
            kind = data = ""
        elif name == "data":
            data += value + "\n"
        elif name == "event":
            kind = value
        elif name == "id" and "\0" not in value:
            last_id = value
    return events


TOKENS = [b"data", b"event", b"id", b":", b" ", b"\0", b"\xff", BOM, "é\u2028".encode()]
TEXTS = st.lists(st.sampled_from([*TOKENS, *[b"data:", b"\r", b"\n"] * 4]), max_size=60)
MESSAGES = st.builds(aws_message, st.just("e"), st.text(max_size=5))
STREAMS = st.one_of(
    st.tuples(st.sampled_from(["sse", "lines", None]), TEXTS.map(b"".join)),
    st.tuples(st.just("aws"), st.lists(MESSAGES | st.binary(max_size=6), max_size=4).map(b"".join)),
)


@given(TEXTS.map(b"".join))
def test_any_stream_reads_as_the_standard_says(content):
    assert dispatched(content) == by_the_standard(content)


@given(STREAMS, st.lists(st.integers(0, 150)))
def test_any_chunking_gives_the_same_frames(stream, cuts):
    framing, content = stream
    edges = itertools.pairwise([0, *sorted(cuts), None])
    whole = split(framing, content)
    assert b"".join(whole) == content
    assert fed(framing, [content[start:end] for start, end in edges]) == whole
    assert fed(framing, [bytes([byte]) for byte in content]) == whole


@pytest.mark.parametrize("end", [b"\n", b"\r\n", b"\r"])
def test_every_cut_of_a_stream_with_multibyte_text(end):
    content = BOM + ": hi\n\ndata: 日本\u2028語\n\ndata: 😀\n\n".encode().replace(b"\n", end)
    for first, second in itertools.combinations(range(len(content)), 2):
        raws = fed("sse", [content[:first], content[first:second], content[second:]])
        assert [frame.data for frame in parse_frames("sse", raws)] == [None, "日本\u2028語", "😀"]


def test_a_frame_comes_out_as_soon_as_it_is_whole():
    splitter = Splitter("sse")
    assert splitter.feed(b"data: a\n") == []
    assert splitter.feed(b"\ndata") == [b"data: a\n\n"]
    assert splitter.rest() == [b"data"]


@pytest.mark.parametrize("ending", [b"", b"\n\n"], ids=["endless", "whole"])
@pytest.mark.parametrize("framing", ["sse", "lines", "aws"])
def test_a_frame_past_the_limit_is_refused(monkeypatch, framing, ending):
    monkeypatch.setattr(_limits, "FRAME_BYTES", _limits.MB)
    with pytest.raises(CassetteError, match="frame is larger than the limit of 1 MB"):
        fed(framing, [b"x" * 100_000] * 10 + [b"x" + ending])


def test_the_limit_is_on_a_frame_and_not_on_the_stream(monkeypatch):
    monkeypatch.setattr(_limits, "FRAME_BYTES", 10)
    assert len(split("sse", b"data: a\n\n" * 50)) == 50


def test_framing_comes_from_the_media_type():
    assert framing_of(" Text/Event-Stream ; charset=utf-8") == "sse"
    assert framing_of("application/json") is None


def test_json_lines():
    assert [f.data for f in read(b'{"a":1}\r\n\n{"b":2}', "lines")] == ['{"a":1}', None, '{"b":2}']


def test_an_aws_message_is_read_and_any_damage_is_noticed():
    message = aws_message("metadata", {"a": "é"})
    [frame] = read(message, "aws")
    assert (frame.event, frame.data) == ("metadata", '{"a": "\\u00e9"}')
    assert eventstream.encode(*eventstream.decode(message)) == message
    for index in range(len(message)):
        damaged = message[:index] + bytes([message[index] ^ 0x81]) + message[index + 1 :]
        assert eventstream.decode(damaged) is None
        assert [frame.data for frame in read(message[:index], "aws")] in ([], [None])


@pytest.mark.parametrize(
    ("framing", "raw"),
    [
        ("sse", BOM + b"data: 1\r\nevent: e\r\ndata: 2\r\nid: 7\r\n\r\n"),
        ("lines", b"1\n"),
        ("aws", aws_message("metadata", 1)),
        ("aws", aws_message("chunk", {"bytes": "MQ=="})),
    ],
)
def test_a_frame_takes_other_data_and_keeps_the_rest(framing, raw):
    [old] = read(raw, framing)
    [new] = read(with_data(framing, old, '"é"'), framing)
    assert (new.data, new.event, new.id) == ('"é"', old.event, old.id)
