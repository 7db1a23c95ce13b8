"""A rates file of each released version gives the estimates that its release gave.

`frozen/estimates-N.json` holds made-up conversations in every protocol, as the release that wrote
version N estimated them. A conversation is sent at each of its `lengths`, and a run lists for each
call the estimate, its source, why it is a lower bound, and the made-up count that is then reported.
The magnified rates give every feature a large rate of its own, so that rounding can't hide a change
to one count. A run with no file had the rates that files of that version extend.
"""

import hashlib
import json
from pathlib import Path

import pytest

from pytest_cassette_llm._real import package_file
from pytest_cassette_llm.tokens._estimators import ReplyFacts, load_estimator
from pytest_cassette_llm.tokens._text import text_table
from pytest_cassette_llm.wire.protocols import find_protocol, read_prompt

FROZEN = Path(__file__).parents[1] / "frozen"
CONVERSATIONS = [
    pytest.param(version, conversation, id=f"{version}: {conversation['name']}")
    for version in (1, 2)
    for conversation in json.loads((FROZEN / f"estimates-{version}.json").read_bytes())
]
TABLES = json.loads((FROZEN / "tables-2.json").read_bytes())


def prompts(conversation, run):
    url = "http://" + run.get("host", "localhost") + conversation["path"]
    body, field = conversation["body"], conversation["field"]
    for number, length in enumerate(conversation["lengths"]):
        sent = {**body, "model": run["model"], field: body[field][:length]}
        if conversation.get("stored") and number:
            sent |= {field: sent[field][-1:], "previous_response_id": f"reply {number - 1}"}
        yield read_prompt(find_protocol("POST", url), url, sent)


def answer(number, run):
    return ReplyFacts(lambda: run.get("answering"), lambda: False, (f"reply {number}",), 150)


@pytest.mark.parametrize(("version", "conversation"), CONVERSATIONS)
def test_an_old_file_gives_the_estimates_that_it_gave(tmp_path, version, conversation):
    unchanged = tmp_path / "rates.json"
    unchanged.write_text(json.dumps({"version": version, "extends": version, "groups": []}))
    for run in conversation["runs"]:
        rates = FROZEN / run["rates"] if run["rates"] else unchanged
        estimator = load_estimator(run["estimator"], rates)()
        calls = zip(prompts(conversation, run), run["calls"], strict=True)
        for number, (prompt, (tokens, _, lower_bound, reported)) in enumerate(calls):
            estimate = estimator.estimate(prompt)
            # The rates are the same, but the engine and the counting tell more things apart.
            expected = pytest.approx(tokens, rel=0.01, abs=1)
            assert (estimate.tokens, estimate.lower_bound) == (expected, lower_bound), run
            estimator.learn(prompt, reported, conversation["reasoning"], answer(number, run))


def test_a_file_of_version_3_gives_the_estimates_that_it_gave():
    """`estimates-3.json` sizes each call of the first run in `estimates-2.json`, with no counts."""
    expected = json.loads((FROZEN / "estimates-3.json").read_bytes())
    estimator = load_estimator("usage-history", FROZEN / "rates-3-magnified.json")()
    for conversation in json.loads((FROZEN / "estimates-2.json").read_bytes()):
        asked = prompts(conversation, conversation["runs"][0])
        assert [estimator.estimate(one).tokens for one in asked] == expected[conversation["name"]]


def test_the_data_that_stored_files_rest_on_never_changes():
    for released_as, digest in TABLES["sha256"].items():
        if released_as.endswith(".json"):
            # A checkout may have other line endings.
            content = b"".join(package_file("tokens/rates/base-of-version-2.json").split())
        else:
            content = package_file(f"tokens/rates/tables/{Path(released_as).name}")
        assert hashlib.sha256(content).hexdigest() == digest, released_as
    for path in FROZEN.glob("tables-3*.json"):
        for name, digest in json.loads(path.read_bytes()).items():
            content = package_file(f"tokens/rates/tables/{name}")
            assert hashlib.sha256(content).hexdigest() == digest, name


@pytest.mark.parametrize("name", TABLES["tokens"])
def test_a_table_gives_the_same_fractions_of_a_token(name):
    texts = [text * times for text, times in TABLES["texts"]]
    assert [text_table(name).tokens([text]) for text in texts] == TABLES["tokens"][name]
