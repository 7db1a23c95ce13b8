"""A request field or an endpoint whose cost is not known makes the estimate a lower bound."""

import dataclasses

import pytest

from tests.support.histories import assistant, estimator, first_estimate, prompt, user

ASKED = [user("Name a hill in Wales.")]


@pytest.mark.parametrize(
    ("fields", "reason"),
    [
        ({"persona": "pirate"}, "unknown field persona"),
        ({"persona": False}, "unknown field persona"),
        ({"persona": {}}, "unknown field persona"),
        ({"reasoning": {"effort": "low", "mode": "pro"}}, "unknown field reasoning.mode"),
        ({"thinking": {"type": "deep"}}, "unknown field thinking.type"),
        ({"thinking": True}, "unknown field thinking"),
        ({"safe_prompt": True}, "unknown field safe_prompt"),
        (
            {"generationConfig": {"topK": 1, "thinkingConfig": {"thinkingStyle": "x"}}},
            "unknown field generationConfig.thinkingConfig.thinkingStyle",
        ),
        ({"b": 1, "a": 1, "conversation": "c"}, "unknown field a, unknown field b"),
    ],
)
def test_the_field_is_named_and_the_rest_is_still_sized(fields, reason):
    estimate = first_estimate(ASKED, **fields)
    assert estimate.lower_bound == reason
    assert estimate.tokens == pytest.approx(first_estimate(ASKED).tokens, abs=1)


@pytest.mark.parametrize(
    "fields",
    [
        {"temperature": 0, "max_tokens": 9, "stream": True, "metadata": {"any": "thing"}},
        {"persona": None, "skills": [], "template": ""},
        {"reasoning": {"mode": "standard"}, "safe_prompt": False},
        {"generationConfig": {"maxOutputTokens": 9}},
        {"generation_config": {"max_output_tokens": 9}},
    ],
)
def test_a_known_or_unset_field_leaves_the_estimate_whole(fields):
    assert first_estimate(ASKED, **fields).lower_bound is None


def test_an_unknown_endpoint_is_named():
    elsewhere = dataclasses.replace(prompt(ASKED), path="/v1/responses/refine")
    assert estimator().estimate(elsewhere).lower_bound == "unknown endpoint /v1/responses/refine"


def test_what_an_unknown_field_added_is_not_carried_to_later_calls():
    history = estimator()
    history.learn(prompt(ASKED, reasoning={"mode": "pro"}), 1500)
    later = [*ASKED, assistant("Snowdon."), user("Another?")]
    assert history.estimate(prompt(later)) == first_estimate(later)


BUDGET = {"output_config": {"task_budget": {"type": "tokens", "total": 30000}}}


@pytest.mark.parametrize(
    ("model", "fields", "added"),
    [
        ("claude-opus-4-6", {"thinking": {"type": "adaptive"}}, 17),
        ("claude-sonnet-4-6", {"thinking": {"type": "adaptive"}}, 0),
        ("claude-opus-4-7", BUDGET, 35),
    ],
)
def test_a_setting_whose_prompt_was_measured_is_sized(model, fields, added):
    estimate = first_estimate(ASKED, model, "anthropic", **fields)
    assert estimate.tokens - first_estimate(ASKED, model).tokens == pytest.approx(added, abs=2)
    assert estimate.lower_bound is None


def test_compaction_by_the_provider_is_sized():
    plain = prompt(ASKED, path="responses")
    estimate = estimator().estimate(dataclasses.replace(plain, path="/v1/responses/compact"))
    assert (estimate.tokens - estimator().estimate(plain).tokens, estimate.lower_bound) == (
        93,
        None,
    )


def test_the_same_setting_is_a_lower_bound_for_a_model_on_which_it_was_not_measured():
    assert first_estimate(ASKED, "glm-5", **BUDGET).lower_bound == "unknown cost of task budget"


def test_a_block_that_shows_no_text_is_named():
    asked = [user([{"type": "hologram", "ref": "h1"}])]
    assert first_estimate(asked).lower_bound == "unknown block hologram"
