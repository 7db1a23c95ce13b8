"""The default estimator: how earlier calls bear on an estimate."""

import pytest

from pytest_cassette_llm.tokens import _outline
from tests.support.histories import (
    TOOL,
    assistant,
    estimator,
    first_estimate,
    prompt,
    tool_use,
    user,
    words,
)

ASKED = [user("What is the capital of France?")]
LONGER = [*ASKED, assistant(words(46)), user(words(46))]
IMAGE = user([{"type": "image_url", "image_url": {"url": "https://example.com/a.png"}}])


def after(*learned):
    made = estimator()
    for call in learned:
        made.learn(*call)
    return made


def test_a_first_estimate_is_broken_down():
    estimate = first_estimate([{"role": "system", "content": words(20)}, *ASKED], tools=[TOOL])
    assert [name for name, _ in estimate.parts] == ["system", "tools", "framing", "new messages"]
    assert (estimate.source, estimate.note) == ("usage-history, no data", None)


def test_a_measured_prefix_wins_however_far_off_the_rates_are():
    learner = after((prompt(ASKED), 4000), (prompt(ASKED), 5000))
    same, longer = learner.estimate(prompt(ASKED)), learner.estimate(prompt(LONGER))
    assert (same.tokens, same.source) == (5000, "usage-history, measured")
    assert longer.source == "usage-history, extrapolated"
    assert dict(longer.parts) == {
        "measured prefix": 5000,
        "new messages": pytest.approx(100, abs=5),
    }


def test_a_prefix_is_known_however_it_is_spelled():
    block = {"type": "text", "text": ASKED[0]["content"], "cache_control": {"type": "ephemeral"}}
    assert after((prompt([user([block])]), 77)).estimate(prompt(ASKED)).tokens == 77


def test_interleaved_conversations_and_other_models_are_kept_apart():
    other = [user("And of Spain?")]
    learner = after((prompt(ASKED), 500), (prompt(other), 900), (prompt(ASKED, "gpt-4"), 700))
    assert learner.estimate(prompt(LONGER)).parts[0] == ("measured prefix", 500)


def test_new_messages_are_corrected_by_the_earlier_turns():
    learner = after((prompt(ASKED), 14), (prompt(LONGER), 214))
    parts = dict(learner.estimate(prompt([*LONGER, *LONGER[1:]])).parts)
    assert 150 < parts["new messages"] < 200


def test_changed_tools_are_added_to_the_prefix_or_taken_from_it():
    bare, tooled = prompt(ASKED), prompt(ASKED, tools=[TOOL])
    cost = estimator().estimate(tooled).tokens - estimator().estimate(bare).tokens
    assert after((bare, 14)).estimate(tooled).tokens == pytest.approx(14 + cost, abs=1)
    assert 0 < after((tooled, 20)).estimate(bare).tokens < 14
    assert after((bare, 14), (tooled, 99)).estimate(bare).tokens == 14


def test_a_call_with_the_same_system_prompt_shows_its_error():
    system = {"role": "system", "content": words(500)}
    estimate = after((prompt([system, *ASKED]), 700)).estimate(prompt([system, user("And Peru?")]))
    assert estimate.tokens == pytest.approx(700, abs=10)
    assert estimate.parts[-1][0] == "correction from a similar call"


def test_an_unknown_model_is_named():
    assert "no rates for the model home-made, so generic" in first_estimate(ASKED, "home-made").note


def test_thinking_is_dropped_when_the_user_speaks_again():
    call, result = tool_use("anthropic", "Sun")
    call["content"].insert(0, {"type": "thinking", "thinking": words(300)})
    loop = [*ASKED, call, result]

    def next_turn(model):
        learner = after((prompt(loop, model, "anthropic"), 420))
        later = prompt([*loop, assistant("Sunny."), user("Thanks")], model, "anthropic")
        return learner.estimate(later).tokens

    assert next_turn("claude-sonnet-4-5") < 150
    assert next_turn("claude-opus-4-6") > 420


@pytest.mark.parametrize(
    ("reasoning", "least", "most"), [(700, 700, 700), (640, 640, 704), (3, 400, 650), (0, 400, 650)]
)
def test_sealed_thinking_costs_what_its_reply_reported(reasoning, least, most):
    sealed = {"type": "reasoning", "encrypted_content": "g" * 4000, "summary": []}
    learner = after((prompt(ASKED, "gpt-5", "responses"), 13, reasoning))
    later = prompt([*ASKED, sealed, *tool_use("responses", "Sun")], "gpt-5", "responses")
    assert least <= dict(learner.estimate(later).parts)["thinking sent back"] <= most


def test_an_image_that_was_counted_no_longer_makes_a_lower_bound():
    learner = after((prompt([IMAGE]), 800))
    assert learner.estimate(prompt([IMAGE, *LONGER[1:]])).lower_bound is None
    assert learner.estimate(prompt([IMAGE, LONGER[1], IMAGE])).lower_bound == "media"
    other = user([{"type": "image_url", "image_url": {"url": "https://example.com/b.png"}}])
    assert learner.estimate(prompt([other])).tokens < 20


def test_what_a_server_tool_added_is_not_carried_on():
    search = {"tools": [{"type": "web_search"}]}
    estimate = after((prompt(ASKED, **search), 9000)).estimate(prompt(LONGER, **search))
    assert (estimate.lower_bound, estimate.tokens < 200) == ("server tools", True)


def test_a_turn_sizes_only_what_it_adds(monkeypatch):
    sized = []
    for name in "tally_message", "tally_tool":
        real = getattr(_outline, name)

        def noting(value, style, real=real):
            sized.append(value.source)
            return real(value, style)

        monkeypatch.setattr(_outline, name, noting)
    learner, history = estimator(), [user(f"Message {n}") for n in range(30)]
    for length in range(1, 31):
        request = prompt(history[:length], tools=[TOOL])
        learner.estimate(request)
        learner.learn(request, 50 + 7 * length)
    assert sized == [history[0], TOOL, *history[1:]]
