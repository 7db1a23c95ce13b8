"""The token API reads and edits pydantic-ai's own messages."""

import json

import pytest

from pytest_cassette_llm.tokens import Conversation, total_tokens
from tests.support.histories import words

pydantic_ai = pytest.importorskip("pydantic_ai")


@pytest.fixture
def agent():
    agent = pydantic_ai.Agent("test", system_prompt=words(100), instructions=words(50))

    @agent.tool_plain
    def weather(city: str) -> dict[str, str]:
        return {"report": words(300)}

    return agent


@pytest.fixture
def history(agent):
    first = agent.run_sync("How is it in Paris?")
    return agent.run_sync("And in Rome?", message_history=first.all_messages()).all_messages()


def test_the_objects_and_their_json_have_the_size_of_what_is_sent(history):
    # The test model repeats the tool's result in both of its answers.
    tokens = total_tokens(history, [], model="gpt-4o").tokens
    assert tokens == pytest.approx(100 + 50 + 3 * 300, rel=0.08)
    stored = json.loads(json.dumps(Conversation(history, model="gpt-4o").to_dict()))
    assert Conversation.from_dict(stored).total_tokens().tokens == tokens
    assert pydantic_ai.ModelMessagesTypeAdapter.validate_python(stored["history"]) == history


def test_an_agent_goes_on_from_a_compacted_history_with_its_system_prompt(agent, history):
    chat = Conversation(history, [(1, 170)], model="gpt-4o")
    summary = pydantic_ai.ModelRequest.user_text_prompt("We spoke of Paris.")
    assert chat.compact(400, summary) == pytest.approx(620, rel=0.1)
    assert chat.history[0].parts == history[0].parts[:1]
    assert chat.history[1:] == [summary, *history[-2:]]
    assert agent.run_sync("And in Oslo?", message_history=chat.history).output


def test_pruning_keeps_the_objects(history):
    chat = Conversation(history, model="gpt-4o")
    assert chat.prune(1) == pytest.approx(300, rel=0.05)
    [before], [after] = history[2].parts, chat.history[2].parts
    assert (type(after), after.tool_call_id, after.content) == (
        type(before),
        before.tool_call_id,
        "",
    )
    assert before.content


def test_files_and_tool_definitions_are_sized():
    header = b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR" + (512).to_bytes(4) * 2 + b"\x08\x02\0\0\0"
    image = pydantic_ai.BinaryContent(header, media_type="image/png")
    asked = [pydantic_ai.ModelRequest([pydantic_ai.UserPromptPart(["What is it?", image])])]
    alone = total_tokens(asked, [], model="gpt-4o").tokens
    assert alone == pytest.approx(255 + 11, abs=2)
    tool = pydantic_ai.ToolDefinition(name="weather", description=words(100))
    assert total_tokens(asked, [], model="gpt-4o", tools=[tool]).tokens > alone + 100
