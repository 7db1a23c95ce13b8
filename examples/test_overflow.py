"""A context overflow, scripted: the app compacts its history and asks again."""

import openai
import travel

from pytest_cassette_llm.tokens import Conversation

RETAINED = 60


def ask(conversation, question):
    """The app: when the provider says that the history is too long, it drops the old turns."""
    conversation.append({"role": "user", "content": question})
    with openai.OpenAI(base_url=f"{travel.SERVER}/v1") as client:
        create = client.chat.completions.create
        try:
            reply = create(model=travel.MODEL, messages=conversation.history)
        except openai.BadRequestError as error:
            if error.code != "context_length_exceeded":
                raise
            conversation.compact(RETAINED)
            reply = create(model=travel.MODEL, messages=conversation.history)
    return reply.choices[0].message.content


def test_an_overflow_makes_the_app_compact_and_try_again(llm_cassette):
    history = [{"role": "system", "content": travel.SYSTEM}]
    for day in range(1, 21):
        history.append({"role": "user", "content": f"What shall I see on day {day}?"})
        history.append({"role": "assistant", "content": "A museum, and then the old town."})

    llm_cassette.fail(400, code="context_length_exceeded", message="The context is 256 tokens.")
    llm_cassette.reply("Rest.", when=lambda request: len(request.json["messages"]) < 10)
    assert ask(Conversation(history, model=travel.MODEL), "And on the last day?") == "Rest."

    refused, retried = (call.request.json["messages"] for call in llm_cassette.calls)
    assert len(retried) < len(refused)
    assert (retried[0], retried[-1]) == (refused[0], refused[-1])
