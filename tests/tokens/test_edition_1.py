"""Edition 1's counting code gives the estimates that its first release gave.

`frozen/estimates-1.json` holds made-up conversations in every protocol. A conversation is sent at
each of its `lengths`, and a run lists for each call the estimate, its source, why it is a lower
bound, and the made-up count that is then reported. The magnified rates give everything that is
counted a large rate of its own, so that rounding can't hide a change to one count.
"""

import json
from pathlib import Path

import pytest

from pytest_cassette_llm.tokens._estimators import load_estimator
from pytest_cassette_llm.wire.protocols import find_protocol, read_prompt

FROZEN = Path(__file__).parents[1] / "frozen"
CONVERSATIONS = json.loads((FROZEN / "estimates-1.json").read_bytes())


def prompts(conversation, model):
    url = "http://localhost" + conversation["path"]
    body, field = conversation["body"], conversation["field"]
    for length in conversation["lengths"]:
        sent = {**body, "model": model, field: body[field][:length]}
        yield read_prompt(find_protocol("POST", url), url, sent)


@pytest.mark.parametrize("conversation", CONVERSATIONS, ids=lambda each: each["name"])
def test_the_estimates_never_change(conversation):
    for run in conversation["runs"]:
        rates = FROZEN / run["rates"] if run["rates"] else None
        estimator = load_estimator(run["estimator"], rates)(1)
        calls = zip(prompts(conversation, run["model"]), run["calls"], strict=True)
        for prompt, (*expected, reported) in calls:
            estimate = estimator.estimate(prompt)
            source = estimate.source.removeprefix("usage-history, ")
            assert [estimate.tokens, source, estimate.lower_bound] == expected, run
            estimator.learn(prompt, reported, conversation["reasoning"])
