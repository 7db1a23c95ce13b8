"""An app that compacts its history, checked against what the model's server counted."""

import openai
import travel

from pytest_cassette_llm.tokens import Conversation, EstimateSource

LIMIT, RETAINED = 150, 70
QUESTIONS = [
    f"I have two days in {city}. What is the one thing that I should see there?"
    for city in ("Lisbon", "Madrid", "Paris", "Berlin", "Prague", "Athens")
]


def ask(conversation, question):
    """The app: it drops old turns when its estimate comes within 10% of the limit."""
    conversation.append({"role": "user", "content": question})
    if conversation.total_tokens().tokens > 0.9 * LIMIT:
        conversation.compact(RETAINED)
    with openai.OpenAI(base_url=f"{travel.SERVER}/v1") as client:
        reply = client.chat.completions.create(
            model=travel.MODEL, messages=conversation.history, temperature=0, max_tokens=30
        )
    conversation.record_usage(reply.usage.prompt_tokens)
    conversation.append({"role": "assistant", "content": reply.choices[0].message.content})


def test_compaction_keeps_requests_under_the_limit(llm_cassette):
    system = {"role": "system", "content": travel.SYSTEM}
    conversation = Conversation([system], model=travel.MODEL)
    for question in QUESTIONS:
        ask(conversation, question)

    counts = [call.usage.input_tokens for call in llm_cassette.calls]
    assert counts != sorted(counts), "the history was never compacted"
    assert max(counts) <= LIMIT

    # The last request, with the server's counts for it and for the turns that it continues.
    sent = llm_cassette.conversation()
    assert sent.total_tokens() == (counts[-1], EstimateSource.MEASURED)
    assert (sent.history[0], sent.history[-1]["content"]) == (system, QUESTIONS[-1])
