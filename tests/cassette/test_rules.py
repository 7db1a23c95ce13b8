"""Paths and presets that leave something out of a fingerprint."""

import pytest

from pytest_cassette_llm import CassetteError
from pytest_cassette_llm.cassette.matching.fingerprint import Matcher
from pytest_cassette_llm.cassette.matching.rules import PRESETS, Rules, parse_path, parse_patterns
from pytest_cassette_llm.cassette.model import Contents, Request
from pytest_cassette_llm.cassette.redaction.scrubber import scrubber_for
from pytest_cassette_llm.recorder.recordings import Recordings
from pytest_cassette_llm.settings import Settings
from tests.support.calls import CHAT, chat, exchange, user


def same(rules, *requests):
    matcher = Matcher(rules, scrubber_for([]))
    return len({matcher.key(Request("POST", url, "json", body)) for url, body in requests}) == 1


def turn(said="Hi", result="1", title="A", done=True):
    schema = {"title": title, "properties": {"city": {"title": title, "type": "string"}}}
    messages = [user(said), {"role": "tool", "content": result, "done": done}]
    return CHAT, chat(messages, tools=[{"function": {"parameters": schema}}])


@pytest.mark.parametrize(
    ("path", "ignored", "counted"),
    [
        ("messages[role=tool].content", {"result": "2"}, {"said": "Ho"}),
        ('messages[ role = "tool" ]', {"result": "2", "done": False}, {"said": "Ho"}),
        ("messages[done=true].content", {"result": "2"}, {"said": "Ho"}),
        ("**.title", {"title": "B"}, {"result": "2"}),
        ("tools.**.title", {"title": "B"}, {"said": "Ho"}),
        ("**[role=user].content", {"said": "Ho"}, {"result": "2"}),
    ],
)
def test_a_path_names_only_what_it_says(path, ignored, counted):
    without, only = Rules(ignore_fields=(parse_path(path),)), Rules(match=(parse_path(path),))
    assert same(without, turn(), turn(**ignored))
    assert not same(without, turn(), turn(**counted))
    assert same(only, turn(), turn(**counted))
    assert not same(only, turn(), turn(**ignored))


@pytest.mark.parametrize(
    "path",
    ["**", "a.**", "a.b_*", "a.***", "a[role]", "a[role=]", "a[b==c]", "a[b!=c]", "/a/0", ""],
)
def test_a_path_that_can_never_work_is_refused(path):
    with pytest.raises(CassetteError, match="Write it like"):
        parse_path(path)


def preset(name):
    return Rules(ignore_patterns=tuple(parse_patterns([name], PRESETS)))


def test_whitespace_hides_line_ends_and_indentation_and_nothing_else():
    texts = ["One.\n\nTwo.", "\n    One.\n    \n    Two.\n    ", "One. \r\n\r\n\tTwo.\r\n"]
    assert same(preset("whitespace"), *[turn(text) for text in texts])
    for other in "One. Two.", "One.\nTwo.", "On e.\n\nTwo.":
        assert not same(preset("whitespace"), turn(texts[0]), turn(other))


@pytest.mark.parametrize(
    ("url", "one", "other"),
    [
        (
            "https://{}.openai.azure.com/openai/deployments/{}/chat/completions?api-version={}",
            ("team", "gpt4", "2024-10-21"),
            ("ci", "main", "2025-04-01-preview"),
        ),
        (
            "https://{}aiplatform.googleapis.com/v1/projects/{}/locations/{}/models/MODEL:predict",
            ("us-central1-", "mine", "us-central1"),
            ("", "ci-123", "global"),
        ),
        (
            "https://bedrock-runtime.{}.amazonaws.com/model/{}.anthropic.MODEL/converse",
            ("us-east-1", "us"),
            ("eu-central-1", "eu"),
        ),
    ],
    ids=["azure", "vertex", "bedrock"],
)
def test_cloud_hides_where_a_model_runs_but_not_which(url, one, other):
    requests = [(url.format(*values), chat()) for values in (one, other)]
    assert same(preset("cloud"), *requests)
    assert not same(Rules(), *requests)
    elsewhere = requests[0][0].replace("MODEL", "other").replace("chat/completions", "embeddings")
    assert not same(preset("cloud"), requests[0], (elsewhere, chat()))


def test_sequence_prefers_the_recording_of_the_very_request():
    stored = [exchange(chat(prompt), prompt) for prompt in "abc"]
    recordings = Recordings(
        Contents(stored), Matcher(Rules("sequence"), scrubber_for([])), Settings()
    )
    asked = [Request("POST", CHAT, "json", chat(prompt)) for prompt in ("c", "new", "b")]
    assert [recordings.take(each, "main", repeat=False).reply.text for each in asked] == [*"cab"]


@pytest.mark.parametrize(
    ("name", "old", "new"),
    [("date", "gpt-4o-2024-05-13", "gpt-4o-2024-11-20"), ("time", "llama3:70b", "llama3:13b")],
)
def test_a_preset_leaves_the_name_of_a_model_alone(name, old, new):
    gemini = "https://generativelanguage.googleapis.com/v1beta/models/{}:generateContent"
    assert not same(preset(name), *((CHAT, chat(model=model)) for model in (old, new)))
    batches = ({"requests": [{"params": chat(model=model)}]} for model in (old, new))
    assert not same(preset(name), *((CHAT, batch) for batch in batches))
    assert same(preset(name), *((CHAT, chat(f"Use {model}")) for model in (old, new)))
    if name == "date":
        assert not same(preset(name), *((gemini.format(model), {}) for model in (old, new)))
