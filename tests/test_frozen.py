"""A cassette of each released format version. Its answers are made up, and it is never edited."""

import base64
from pathlib import Path

import httpx
import pytest

from pytest_cassette_llm import Cassette, use_cassette
from pytest_cassette_llm.cassette.formats.writer import digest_of
from pytest_cassette_llm.cassette.storage import read_file
from tests.support import every_field
from tests.support.stacks import chat, send

VERSION_1 = Path(__file__).parent / "frozen" / "cassette-1.llm.json"
VERSION_2 = VERSION_1.with_name("cassette-2.llm.json")
EVERY_BYTE = bytes(range(256))


def app(base):
    url = f"{base}/v1/chat/completions"
    tools = [{"type": "function", "function": {"name": "weather", "description": "In a city"}}]
    first = chat("What is the weather in Lisbon, and should I pack a coat?", tools=tools)
    second = {**first, "messages": [*first["messages"], {"role": "user", "content": "Grüße"}]}
    image = "data:image/png;base64," + base64.b64encode(EVERY_BYTE * 4).decode()
    odd = chat([{"type": "image_url", "image_url": {"url": image}}], user="<same as call 1>")
    seen = [
        send(url, first).text,
        send(url, second | {"stream": True, "stream_options": {"include_usage": True}}).content[
            -8:
        ],
        send(url, odd | {"api_key": "made-up-Key-0123"}).answer_headers["retry-after"],
        httpx.post(f"{base}/v1/files", files={"file": ("a.bin", EVERY_BYTE)}).status_code,
        send(f"{base}/v1/uploads", EVERY_BYTE).status,
        send(f"{base}/v1/audio/speech", b"some text").content == EVERY_BYTE,
        send(f"{base}/v1/files/1/content", b"", method="GET").content,
        send(f"{base}/model/m/converse-stream", {"messages": []}).status,
    ]
    with pytest.raises(httpx.RemoteProtocolError) as dropped:
        send(url, chat("Drop"))
    cut = send(url, chat("Cut"), each=lambda _: True)
    return [*seen, dropped.value.sending.content, cut.content]


def test_version_1_replays():
    with use_cassette(VERSION_1):
        assert app("http://127.0.0.1:9") == [
            "Answer 1 to: What is the weather in Lisbon, and should I pack a coat?",
            b"[DONE]\n\n",
            "20",
            200,
            200,
            True,
            b"plain text",
            200,
            b"data: \xff\n\n",
            b"data: 1\n\n",
        ]


def test_version_1_keeps_its_meaning_and_counts_as_unedited():
    calls = Cassette.load(VERSION_1).calls
    assert [(call.text, call.usage.input_tokens) for call in calls if call.usage][1:] == [
        ("Answer 2 to: Grüße", 31),
        ("Hi", 5),
    ]
    assert all(each.digest == digest_of(each) for each in read_file(VERSION_1).exchanges)


def test_version_2_holds_every_field_and_counts_as_unedited():
    contents = read_file(VERSION_2)
    stored = list(map(every_field.values, contents.exchanges))
    assert stored == list(map(every_field.values, every_field.EXCHANGES))
    assert contents.imported_from == "made-up.yaml"
    assert all(each.digest == digest_of(each) for each in contents.exchanges)


def test_version_2_replays():
    plain, streamed = (each.request for each in every_field.EXCHANGES[:2])
    with use_cassette(VERSION_2):
        assert httpx.post(plain.url, json=plain.json).content.endswith(b'"p": 0.50\n}\n')
        assert b'" 20\\u00b0"}}] }' in httpx.post(streamed.url, json=streamed.json).content


def test_version_3_holds_every_field_and_counts_as_unedited():
    stored = read_file(VERSION_1.with_name("cassette-3.llm.json")).exchanges
    expected = every_field.EXCHANGES_3
    assert list(map(every_field.values, stored)) == list(map(every_field.values, expected))
    assert all(exchange.digest == digest_of(exchange) for exchange in stored)
