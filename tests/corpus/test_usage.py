"""Usage and events of real providers' traffic, against readers that are not ours."""

import json
import re
from collections import Counter

import genai_prices
import pytest

# Our protocol: genai-prices' provider and flavour.
EXTRACTORS = {
    "bedrock-converse": ("aws", "default"),
    "cohere": ("cohere", "default"),
    "openai-completions": ("openai", "chat"),
    "openai-embeddings": ("openai", "embeddings"),
}


def counts(usage):
    return (usage.input_tokens, usage.output_tokens) if usage else (None, None)


def bills_more(row):
    """The separate reader misses advisors and thinking in a total, and takes zeros as counts."""
    content = row.call.response.content
    total = re.search(rb'"total_tokens": ?(\d+)', content) if not row.call.frames else None
    expected = (row.expected["input_tokens"] or 0) + (row.expected["output_tokens"] or 0)
    is_filler = not row.expected["input_tokens"] and row.expected["output_tokens"] is not None
    is_filler |= bool(row.call.text and expected and not row.expected["output_tokens"])
    return is_filler or b"advisor_message" in content or (total and int(total[1]) > expected)


def test_every_file_loads_with_all_of_its_calls(cassettes, rows):
    expected = Counter(row.expected["file"] for row in rows)
    assert expected
    assert {name: len(each.calls) for name, each in cassettes.items()} == expected


def test_every_scored_call_has_the_expected_protocol_and_usage(rows):
    scored = [row for row in rows if row.expected["scored"] and not bills_more(row)]
    print(f"{len(scored)} compared")
    assert scored
    assert {row.name: (row.call.protocol, *counts(row.call.usage)) for row in scored} == {
        row.name: tuple(row.expected[key] for key in ("protocol", "input_tokens", "output_tokens"))
        for row in scored
    }


def test_every_call_has_one_start_and_one_end_that_carries_its_usage(rows):
    for row in rows:
        *before, last = row.call.events
        kinds = [event.type for event in before]
        assert kinds[:1] == ["start"] or (not kinds and last.type == "error"), row.name
        assert set(kinds[1:]) <= {"text", "reasoning", "tool_call"}, row.name
        if last.type != "error":
            assert (last.type, last.usage) == ("end", row.call.usage), row.name
            assert row.call.response.status < 400, row.name


def test_every_call_with_usage_has_a_prompt_to_estimate(rows):
    counted = [row for row in rows if row.call.usage and row.call.request.json]
    assert counted
    assert [row.name for row in counted if row.call.estimate is None] == []


@pytest.mark.parametrize("protocol", EXTRACTORS)
def test_usage_agrees_with_genai_prices(rows, protocol):
    provider, flavor = EXTRACTORS[protocol]
    ours, theirs = {}, {}
    for row in rows:
        if row.call.protocol != protocol or row.call.frames:
            continue
        body = {**json.loads(row.call.response.content), "model": None}
        try:
            found = genai_prices.extract_usage(body, provider_id=provider, api_flavor=flavor).usage
        except ValueError:  # it can't read this body
            continue
        names = "input_tokens", "output_tokens", "cache_read_tokens", "cache_write_tokens"
        theirs[row.name] = [getattr(found, name) or 0 for name in names]
        ours[row.name] = [getattr(row.call.usage, name, 0) for name in names]
    print(f"{protocol}: {len(theirs)} compared")
    assert theirs
    assert ours == theirs
