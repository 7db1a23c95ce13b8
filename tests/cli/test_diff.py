import pytest

from tests.support import replies
from tests.support.calls import MARKUP, assistant, chat, exchange, save, save_as_vcr, user


def tool_loop(id, city="Oslo", record=7):
    call = {"id": id, "function": {"name": "weather", "arguments": f'{{"city": "{city}"}}'}}
    message = {"role": "assistant", "tool_calls": [call]}
    result = {"role": "tool", "tool_call_id": id, "content": f'{{"id": {record}}}'}
    answer = {"id": id, "created": len(id), "choices": [{"message": message}]}
    return [exchange(answer=answer), exchange(chat([user("Hi"), message, result]), tokens=len(id))]


def other(answer, url="https://x.example/v1/embeddings"):
    return [exchange({"input": "Hi"}, answer, url=url)]


def raw(body, **more):
    return other(replies.Reply(body, **more), "https://x.example/other")


@pytest.fixture
def diff(cli, tmp_path):
    def run(old, new, *more):
        paths = save(tmp_path / "a.llm.json", *old), save(tmp_path / "b.llm.json", *new)
        ran = cli("diff", *paths, "--json", *more)
        found = [each for file in ran.json["files"] for each in file["changes"]]
        requests = [path for file in ran.json["files"] for path in file.get("changed_requests", ())]
        assert ran.code == bool(found or requests)
        return [(each["change"], each["call"], each.get("path")) for each in found] + requests

    return run


def test_ids_timestamps_and_order_are_no_change(diff):
    assert diff(tool_loop("call_1"), tool_loop("call_abc")) == []
    assert diff(tool_loop("call_1"), tool_loop("call_1")[::-1]) == []
    assert diff(other({"id": "a", "data": [1]}), other({"id": "b", "data": [1]})) == []
    assert diff(other(replies.error(429, "req_1")), other(replies.error(429, "req_2"))) == []
    stored = [[exchange({"input": "Hi", "previous_response_id": id}, {})] for id in "ab"]
    assert diff(*stored) == []
    frames = ([f'data: {{"id": {n}, "a": 1}}\n\n'.encode()] for n in (1, 2))
    assert diff(*(raw(each, headers=replies.SSE) for each in frames)) == []


def test_another_answer_is_a_change(diff):
    assert diff(tool_loop("a"), tool_loop("a", "Rome")) == [
        ("changed", 1, "tool_calls[0].arguments.city"),
        "messages[1].tool_calls[0].function.arguments",
    ]
    assert diff([exchange()], [exchange(answer=replies.error(500))]) == [("changed", 1, "status")]
    assert diff(other({"data": [1]}), other({"data": [2]})) == [("changed", 1, "body.data[0]")]
    assert diff(raw(b"\xff"), raw(b"\xfe")) == [("changed", 1, "body")]


def test_an_id_of_the_apps_own_counts(diff):
    assert diff(tool_loop("a"), tool_loop("a", record=8)) == ["messages[2].content"]


def test_equal_requests_are_paired_in_order(diff):
    one, two = exchange(answer="One"), exchange(answer="Two")
    assert diff([one, two, two], [one, one]) == [("changed", 2, "text"), ("removed", 3, None)]


def talk(model, *answers):
    history, calls = [], []
    for turn, answer in enumerate(answers):
        history = [*history, user(f"Question {turn}")]
        calls.append(exchange(chat(history, model=model), answer))
        history = [*history, assistant(answer)]
    return calls


def test_a_new_model_shows_old_against_new_turn_by_turn(diff):
    old, new = talk("old", "A long first answer", "Two", "Six"), talk("new", "One", "Two", "Ten")
    assert diff(old, new) == [("changed", 1, "text"), ("changed", 3, "text"), "model"]
    assert diff(old, new[:1])[1:] == [("removed", 2, None), ("removed", 3, None), "model"]


def test_an_unchanged_request_keeps_its_own_recording(diff):
    lake = exchange(chat("Name a lake"), "Chad")
    old, new = [exchange(chat("Name a river")), lake], [exchange(chat("Name a big lake")), lake]
    assert diff(old, new) == [("added", 1, None), ("removed", 1, None)]


def test_a_retry_is_no_changed_answer(diff):
    assert diff([exchange()], [exchange(answer=replies.error(429)), exchange()]) == [
        ("added", 1, None)
    ]


def test_markdown_shows_each_part_that_differs_as_text(cli, tmp_path):
    save(tmp_path / "a.llm.json", tool_loop("a")[0])
    save(tmp_path / "b.llm.json", exchange(chat(model="new"), "a|b <i>"), exchange(chat(MARKUP)))
    ran = cli("diff", "a.llm.json", "b.llm.json", "--markdown")
    assert ran.code == 1
    assert "- 1 request changed at `model`" in ran.out
    assert '| `b.llm.json` | 1: `"Hi"` | `text` | `""` | `"a\\|b <i>"` |' in ran.out
    assert "| `tool_calls[0]` |" in ran.out
    assert '| 2: `"</script>' in ran.out
    assert cli("diff", "a.llm.json", "b.llm.json", "--markdown", "--json").code == 2


def test_ignore_rules(diff):
    old, new = ([exchange(chat(f"On 2025-01-0{n}", user=str(n)))] for n in (1, 2))
    assert diff(old, new, "--ignore-field=user")
    assert diff(old, new, "--ignore-field=user", "--ignore-pattern=date") == []


def test_folders(cli, tmp_path):
    save_as_vcr(tmp_path / "old/m/test_imported.yaml", exchange())
    save(tmp_path / "new/m/test_imported.llm.json", exchange())
    save(tmp_path / "old/gone.llm.json", exchange(chat("Bye")))
    save(tmp_path / "new/fresh.llm.json", exchange(chat("long " * 30)))
    save(tmp_path / "old/both.llm.json", exchange(answer="Paris"))
    save(tmp_path / "new/both.llm.json", exchange(answer="Lyon"))
    ran = cli("diff", "old", "new")
    assert ran.code == 1
    assert ran.out.splitlines() == [
        "both.llm.json",
        '  changed call 1: "Hi"',
        '    - text: "Paris"',
        '    + text: "Lyon"',
        "fresh.llm.json",
        f'  added call 1: "{"long " * 11}lo..."',
        "gone.llm.json",
        '  removed call 1: "Bye"',
        "1 answer changed, 1 the same; 1 call added, 1 removed",
    ]
    assert cli("diff", "old", "old").code == 0
    (tmp_path / "empty").mkdir()
    assert cli("diff", "empty", "empty").code == 2
