import copy
import json

import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from pytest_cassette_llm.cassette.bodies import read_body
from pytest_cassette_llm.cassette.matching.fingerprint import Matcher
from pytest_cassette_llm.cassette.matching.rules import Rules
from pytest_cassette_llm.cassette.model import Request
from pytest_cassette_llm.cassette.redaction.scrubber import Scrubber
from pytest_cassette_llm.cassette.redaction.secrets import Secrets
from tests.support.values import json_objects, json_values

URL = "https://llm.example.test/v1/chat?a=1&b=2"


def key(text="{}", url=URL, method="POST"):
    body = read_body(text.encode(), "application/json")
    return Matcher(Rules(), Scrubber(Secrets())).key(Request(method, url, *body))


def places(value):
    if isinstance(value, dict | list):
        for name in value if isinstance(value, dict) else range(len(value)):
            yield value, name
            yield from places(value[name])


def meaning(value):
    """Equal for equal JSON values, where Python takes `True` for `1`."""
    if isinstance(value, dict):
        return {name: meaning(item) for name, item in value.items()}
    return list(map(meaning, value)) if isinstance(value, list) else (value, type(value) is bool)


def respelled(value):
    if isinstance(value, dict):
        return {name: respelled(value[name]) for name in reversed(value)}
    if isinstance(value, list):
        return list(map(respelled, value))
    return float(value) if type(value) is int and abs(value) < 2**53 else value


@settings(max_examples=300)
@given(json_objects.filter(bool), json_values, st.data())
def test_any_change_to_a_value_changes_it(body, new, data):
    changed = copy.deepcopy(body)
    parent, name = data.draw(st.sampled_from(list(places(changed))))
    edit = data.draw(st.sampled_from(["set", "delete", "wrap"]))
    if edit == "delete":
        del parent[name]
    else:
        parent[name] = new if edit == "set" else [parent[name]]
    assume(meaning(changed) != meaning(body))
    assert key(json.dumps(changed)) != key(json.dumps(body))


@given(json_objects)
def test_order_spacing_escapes_and_number_form_do_not(body):
    assert key(json.dumps(respelled(body), indent=3)) == key(json.dumps(body, ensure_ascii=False))


@pytest.mark.parametrize(
    ("url", "same"),
    [
        ("https://LLM.example.test:443/v1/chat?b=2&a=1", True),
        ("https://me:pw@llm.example.test/v1/%63hat?a=1&key=dummy&b=2#top", True),
        ("http://llm.example.test/v1/chat?a=1&b=2", False),
        ("https://llm.example.test:8443/v1/chat?a=1&b=2", False),
        ("https://other.example.test/v1/chat?a=1&b=2", False),
        ("https://llm.example.test/v2/chat?a=1&b=2", False),
        ("https://llm.example.test/v1/chat?a=1&b=3", False),
        ("https://llm.example.test/v1/chat?a=1%26b=2", False),
    ],
)
def test_what_counts_in_a_url(url, same):
    assert (key(url=url) == key()) is same


def test_the_method_counts_and_a_loopback_port_does_not():
    assert key(method="PUT") != key()
    assert key(url="http://127.0.0.1:1/x") == key(url="http://localhost:2/x")
