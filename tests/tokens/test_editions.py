"""Each edition's counting code and rates give the estimates that its first release gave.

`frozen/estimates-N.json` holds made-up conversations in every protocol. A conversation is sent at
each of its `lengths`, and a run lists for each call the estimate, its source, why it is a lower
bound, and the made-up count that is then reported. The magnified rates give everything that is
counted a large rate of its own, so that rounding can't hide a change to one count.
"""

import hashlib
import json
from pathlib import Path

import pytest

from pytest_cassette_llm.tokens._estimators import ReplyFacts, load_estimator
from pytest_cassette_llm.tokens._rates import FOLDER
from pytest_cassette_llm.tokens._text import text_table
from pytest_cassette_llm.wire.protocols import find_protocol, read_prompt

FROZEN = Path(__file__).parents[1] / "frozen"
CONVERSATIONS = [
    pytest.param(edition, conversation, id=f"{edition}: {conversation['name']}")
    for edition in (2,)
    for conversation in json.loads((FROZEN / f"estimates-{edition}.json").read_bytes())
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


@pytest.mark.parametrize(("edition", "conversation"), CONVERSATIONS)
def test_the_estimates_never_change(edition, conversation):
    for run in conversation["runs"]:
        rates = FROZEN / run["rates"] if run["rates"] else None
        estimator = load_estimator(run["estimator"], rates)()
        calls = zip(prompts(conversation, run), run["calls"], strict=True)
        for number, (prompt, (*expected, reported)) in enumerate(calls):
            estimate = estimator.estimate(prompt)
            source = estimate.source.removeprefix("usage-history, ")
            assert [estimate.tokens, source, estimate.lower_bound] == expected, run
            estimator.learn(prompt, reported, conversation["reasoning"], answer(number, run))


def test_the_data_of_edition_2_never_changes():
    for name, digest in TABLES["sha256"].items():
        content = (FOLDER / name).read_bytes()
        if name.endswith(".json"):
            # A checkout may have other line endings.
            content = b"".join(content.split())
        assert hashlib.sha256(content).hexdigest() == digest, name


@pytest.mark.parametrize("name", TABLES["tokens"])
def test_a_table_gives_the_same_fractions_of_a_token(name):
    texts = [text * times for text, times in TABLES["texts"]]
    assert [text_table(name).tokens([text]) for text in texts] == TABLES["tokens"][name]
