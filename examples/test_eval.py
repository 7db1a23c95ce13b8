"""An eval: each case asks the assistant, and a second call judges the topic of the answer."""

import openai
import pytest
import travel

CASES = {
    "japan": ("Which currency is used in Japan?", "money"),
    "italy": ("Which dish should I try in Naples?", "food"),
    "london": ("Which river flows through London?", "water"),
}
# A model this small says yes to any question, so the judge is asked to choose.
JUDGE = 'Choose the topic of this text: money, food or water.\n"{answer}"\nReply with one word.'


def topic_of(answer):
    messages = [{"role": "user", "content": JUDGE.format(answer=answer)}]
    with openai.OpenAI(base_url=f"{travel.SERVER}/v1") as client:
        verdict = client.chat.completions.create(
            model=travel.MODEL, messages=messages, temperature=0, max_tokens=3
        )
    return verdict.choices[0].message.content.strip(' ".').lower()


@pytest.mark.exploratory
@pytest.mark.llm_budget(calls=2)
@pytest.mark.parametrize(("question", "topic"), CASES.values(), ids=CASES)
def test_the_answer_is_on_topic(question, topic):
    assert topic_of(travel.answer(question)) == topic
