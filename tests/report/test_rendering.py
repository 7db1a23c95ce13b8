"""Transcripts, the table and Markdown, from made-up recordings."""

import re
import unicodedata

import pytest
from hypothesis import given
from hypothesis import strategies as st

from pytest_cassette_llm.cassette.model import Exchange, Failure, Request, Response
from pytest_cassette_llm.cassette.redaction.scrubber import Scrubber
from pytest_cassette_llm.cassette.redaction.secrets import Secrets
from pytest_cassette_llm.report.markdown import markdown
from pytest_cassette_llm.report.schema import report_of
from pytest_cassette_llm.report.transcript import transcripts
from pytest_cassette_llm.report.usage_table import usage_table
from tests.support import replies
from tests.support.calls import CHAT, MARKUP, MESSAGES, assistant, chat, exchange, row, user

CITY = {"city": "Oslo"}
ASKED = [
    ("tools", "definition", "weather"),
    ("system", "text", "Be brief."),
    ("user", "text", "Weather?"),
    ("assistant", "thinking", "Hm."),
    ("assistant", "tool call", '{"city": "Oslo"}'),
    ("tool", "tool result", "grey"),
]
PROMPTS = {
    CHAT: {
        "tools": [{"type": "function", "function": {"name": "weather"}}],
        "messages": [
            {"role": "system", "content": "Be brief."},
            user("Weather?"),
            {
                "role": "assistant",
                "reasoning_content": "Hm.",
                "tool_calls": [{"function": {"name": "weather", "arguments": '{"city":"Oslo"}'}}],
            },
            {"role": "tool", "content": "grey"},
        ],
    },
    MESSAGES: {
        "tools": [{"name": "weather"}],
        "system": [{"type": "text", "text": "Be brief."}],
        "messages": [
            user([{"type": "text", "text": "Weather?"}]),
            assistant(
                [
                    {"type": "redacted_thinking", "data": "abc"},
                    {"type": "thinking", "thinking": "Hm.", "signature": "abc"},
                    {"type": "tool_use", "name": "weather", "input": CITY},
                ]
            ),
            user([{"type": "tool_result", "content": [{"type": "text", "text": "grey"}]}]),
        ],
    },
    "https://x.example/v1/responses": {
        "tools": [{"type": "function", "name": "weather"}],
        "instructions": "Be brief.",
        "input": [
            user([{"type": "input_text", "text": "Weather?"}]),
            {"type": "reasoning", "summary": [{"text": "Hm."}]},
            {"type": "function_call", "name": "weather", "arguments": '{"city":"Oslo"}'},
            {"type": "function_call_output", "output": "grey"},
        ],
    },
    "https://x.example/models/m:generateContent": {
        "tools": [{"functionDeclarations": [{"name": "weather"}]}],
        "systemInstruction": {"parts": [{"text": "Be brief."}]},
        "contents": [
            {"parts": [{"text": "Weather?"}]},
            {
                "role": "model",
                "parts": [
                    {"thought": True, "text": "Hm."},
                    {"functionCall": {"name": "weather", "args": CITY}},
                ],
            },
            {"role": "user", "parts": [{"functionResponse": {"response": "grey"}}]},
        ],
    },
    "https://x.example/model/m/converse": {
        "toolConfig": {"tools": [{"toolSpec": {"name": "weather"}}]},
        "system": [{"text": "Be brief."}],
        "messages": [
            user([{"text": "Weather?"}, {"cachePoint": {"type": "default"}}]),
            assistant(
                [
                    {"reasoningContent": {"reasoningText": {"text": "Hm."}}},
                    {"toolUse": {"name": "weather", "input": CITY}},
                ]
            ),
            user([{"toolResult": {"content": [{"text": "grey"}]}}]),
        ],
    },
}


def read(*exchanges):
    return list(transcripts(exchanges, Scrubber(Secrets())))


def brief(blocks):
    return [
        (b["role"], b["kind"], b["name"] if b["role"] == "tools" else b["text"]) for b in blocks
    ]


@pytest.mark.parametrize("url", PROMPTS)
def test_every_protocol_reads_alike(url):
    [shown] = read(exchange(PROMPTS[url], {}, url=url))
    assert brief(shown["sent"]) == ASKED


def test_a_turn_shows_only_what_it_adds():
    answer = {"choices": [{"message": {"content": "Yes.", "reasoning": "Hm."}}]}
    later = chat([user("One?"), assistant("Yes."), user("Two?")], seed=1)
    first, second = read(exchange(chat("One?"), answer), exchange(later))
    assert [block["text"] for block in first["answer"]] == ["Hm.", "Yes."]
    assert (second["repeats_call"], second["repeated_blocks"]) == (1, 2)
    assert (brief(second["sent"]), second["settings"]) == ([("user", "text", "Two?")], "seed=1")


def test_an_empty_function_call_is_no_tool_call():
    message = {"content": "4", "function_call": {"name": "", "arguments": ""}}
    [shown] = read(exchange(answer={"choices": [{"message": message}]}))
    assert brief(shown["answer"]) == [("assistant", "text", "4")]


def test_a_tool_call_that_comes_back_with_its_keys_in_another_order_is_shown_once():
    def calling(arguments):
        call = {"id": "a", "function": {"name": "find", "arguments": arguments}}
        return {"role": "assistant", "tool_calls": [call]}

    asked = exchange(answer={"choices": [{"message": calling('{"b": {"y": 1, "x": 2}, "a": 3}')}]})
    result = {"role": "tool", "tool_call_id": "a", "content": "found"}
    later = exchange(chat([user("Hi"), calling('{"a":3,"b":{"x":2,"y":1}}'), result]))
    assert brief(read(asked, later)[1]["sent"]) == [("tool", "tool result", "found")]


def test_media_is_named_and_a_long_text_is_cut():
    image = {"type": "image_url", "image_url": {"url": "data:image/png;base64," + "A" * 4000}}
    message = {**user([image, "x" * 20_005]), "images": ["A" * 4000]}
    [call] = row("a", exchange(chat([message])))["calls"]
    picture, words, other = (block["text"] for block in call["transcript"]["sent"])
    assert "<media image/png 3000 bytes" in picture
    assert "<media" in other
    assert words.endswith("x\n[5 more characters]")


@pytest.mark.parametrize(
    ("url", "response", "text"),
    [
        (CHAT, exchange(answer=replies.error(429, "Slow")).response, "HTTP 429: Slow"),
        (CHAT, Response(None, failure=Failure("ReadTimeout", "late")), "ReadTimeout: late"),
        (CHAT, Response(200, chunks=(b"{",), cut=True), "The client stopped reading here."),
        ("https://x.example/", Response(200, chunks=(b'{"a":1}',)), '{"a": 1}'),
        ("https://x.example/", Response(200, chunks=(b"<p>",)), "<p>"),
        ("https://x.example/", Response(200, chunks=(b"\xff",)), "<media unknown 1 bytes"),
    ],
)
def test_answers_that_are_no_prose(url, response, text):
    [shown] = read(Exchange(Request("POST", url), response))
    assert shown["answer"][-1]["text"].startswith(text)


FIELDS = st.sampled_from(
    [
        "type",
        "role",
        "content",
        "parts",
        "text",
        "name",
        "tool_calls",
        "function",
        "arguments",
        "thinking",
        "toolUse",
        "summary",
        "functionResponse",
        "functionDeclarations",
        "tool_use",
        "tool_result",
        "reasoning",
        "images",
    ]
)
ANYTHING = st.recursive(
    st.none() | st.booleans() | st.integers(0, 9) | FIELDS,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(FIELDS, inner, max_size=4),
    max_leaves=12,
)


@given(st.lists(st.dictionaries(FIELDS, ANYTHING, max_size=4), max_size=3))
def test_any_prompt_becomes_text(messages):
    [shown] = read(exchange(chat(messages, tools=messages), {}))
    assert all(isinstance(value, str) for block in shown["sent"] for value in block.values())


@pytest.mark.parametrize("name", ["x" * 300, "試験" * 60, "a\nb\x1b[2Jc", "e\u0301" * 90])
def test_the_table_fits_80_columns(name):
    calls = exchange(chat(model=name), tokens=9_876_543_210), exchange(chat(stream=True))
    report = report_of([row(f"{name}.py::{name}", *calls), row("a.py::test_short", exchange())])
    table = usage_table(report, 80, "llm_prices")
    assert "9,876,543,241" in table
    for line in table.splitlines():
        text = unicodedata.normalize("NFC", line)
        assert sum(1 + (unicodedata.east_asian_width(char) == "W") for char in text) <= 80
        assert text.isprintable()


def test_a_long_name_stays_whole_on_a_line_of_its_own():
    name = "test_" + "x" * 60
    lines = usage_table(report_of([row(f"a.py::{name}", exchange())]), 80, "").splitlines()
    assert lines[1:3] == ["a.py", f"  {name}"]
    assert lines[3].split()[:2] == ["1", "31"]


def test_in_the_table_names_are_never_markup():
    name = "test_it[bold red]:smile:[/x] [link=https://example.com]"
    report = report_of([row(name, exchange(chat(model="[/]"), tokens=1))])
    assert name in usage_table(report, 200, "llm_prices", colour=True)
    assert "no known price: [/]." in usage_table(report, 200, "llm_prices")


def test_a_note_names_the_part_of_a_call_that_has_no_price():
    usage = {"input_tokens": 9, "output_tokens": 1}
    search = {"type": "web_search_call", "status": "completed", "action": {"type": "search"}}
    answer = {"status": "completed", "output": [search], "usage": usage}
    body = {"model": "gpt-4o-mini", "input": "Hi"}
    searched = row("a", exchange(body, answer, url="https://api.openai.com/v1/responses"))
    assert searched["calls"][0]["unpriced"].startswith("web searches")
    table = usage_table(report_of([searched]), 200, "llm_prices")
    assert "1 call with no known price: web searches" in table
    assert "llm_prices" not in table


def test_in_markdown_names_are_only_ever_code():
    report = report_of([row(f"`{MARKUP}\n# heading", exchange(chat(model=MARKUP)))])
    text = markdown(report)
    assert text.count("window.ran") == 6
    outside_code = re.sub(r"(?<!`)(`+)(?!`).*?(?<!`)\1(?!`)", "", text)
    assert not re.search("window|<|link|heading", outside_code)
    assert {len(re.findall(r"(?<!\\)\|", line)) for line in text.splitlines()} <= {0, 1, 8}
    assert "\x1b" not in text


def test_markdown_is_short_and_leads_with_failures():
    rows = [row(f"test_{n}", exchange(tokens=100 + n)) for n in range(150)]
    rows[0]["outcome"] = "failed"
    text = markdown(report_of(rows))
    assert re.findall(r"`test_(\d+)`", text)[:2] == ["0", "149"]
    assert "50 more are in the total" in text
