import pytest

from pytest_cassette_llm.cassette.redaction.scrubber import Scrubber
from pytest_cassette_llm.cassette.redaction.secrets import Secrets
from pytest_cassette_llm.checks.prefix import describe_moved, moved_prefixes
from tests.support import replies
from tests.support.calls import CHAT, MESSAGES, assistant, chat, exchange, measured, system, user

S, U1, A1, U2 = system("Be brief."), user("One?"), assistant("Yes."), user("Two?")
A2, U3 = assistant("No."), user("Three?")
BREAKPOINT = {"cache_control": {"type": "ephemeral"}}
F, G = ({"type": "function", "function": {"name": name}} for name in "fg")


def text(words, **more):
    return {"type": "text", "text": words, **more}


def moved(*bodies, url=CHAT, tokens=31):
    bodies = [body if isinstance(body, dict) else chat(body) for body in bodies]
    calls = (exchange(body, {"usage": {"prompt_tokens": tokens}}, url=url) for body in bodies)
    return list(moved_prefixes(measured(*calls)))


STABLE = {
    "OpenAI's breakpoint moves on": (
        [user([text("a", prompt_cache_breakpoint={"mode": "explicit"})])],
        [user([text("a")]), assistant("b"), user("c")],
    ),
    "one call": [[S, U1]],
    "appending": [[S, U1], [S, U1, A1, U2], [S, U1, A1, U2, A2, U3]],
    "going back": [[U1, A1, U2, A2, U3], [U1, A1, U2]],
    "a deferred tool": [[U1], chat([U1, A1, U2], tools=[{**G, "defer_loading": True}])],
    "a retry": [[S, U1], [S, U1]],
    "separate questions": [[S, U1], [S, U2]],
    "few-shot": [[S, U1, A1, U2], [S, U1, A1, U3]],
    "interleaved": [[S, U1], [S, U3], [S, U1, A1, U2], [S, U3, A2, user("Four?")]],
    "two agents, one question": [[system("Route."), U1], [S, U1], [S, U1, A1, U2]],
    "another model": [[S, U1], chat([system("Judge."), U1, A1, U2], model="o3")],
    "other settings": [[U1], chat([U1, A1, U2], temperature=1)],
    "key order": [[U1], [dict(reversed(U1.items())), A1, U2]],
    "a block added to the last message": [[U1], [user([text("One?"), text("More")]), A1, U2]],
}
MOVED = {
    "time": ([[system("At 10:01"), U1], [system("At 10:02"), U1, A1, U2]], "messages[0]"),
    "time, first turns": ([[system("At 10:01"), U1], [system("At 10:02"), U2]], "messages[0]"),
    "system added": ([[U1], [S, U1, A1, U2]], "messages[0]"),
    "system dropped": ([[S, U1], [U1, A1, U2]], "messages[0]"),
    "first message edited": ([[S, U1], [S, user("Uno?"), A1, U2]], "messages[1]"),
    "pruned": ([[U1], [U1, A1, U2], [U1, A1, user(""), A2, U3]], "messages[2]"),
    "sliding window": ([[S, U1, A1, U2], [S, U2, A2, U3]], "messages[1]"),
    "summarised": ([[S, U1, A1, U2], [S, user("So far..."), A2, U3]], "messages[1]"),
    "tools shuffled": ([chat([U1], tools=[F, G]), chat([U1, A1, U2], tools=[G, F])], "tools[0]"),
    "tool added": ([chat([U1], tools=[F]), chat([U1, A1, U2], tools=[F, G])], "tools[1]"),
}


@pytest.mark.parametrize("bodies", STABLE.values(), ids=STABLE)
def test_stable(bodies):
    assert moved(*bodies) == []


@pytest.mark.parametrize(("bodies", "path"), MOVED.values(), ids=MOVED)
def test_moved(bodies, path):
    [found] = moved(*bodies)
    assert (found.call._number, found.earlier._number) == (len(bodies), len(bodies) - 1)
    assert found.old.path == path
    assert path in describe_moved([found], Scrubber(Secrets()))


def test_a_moving_breakpoint_moves_nothing():
    first = chat([user([text("One?", **BREAKPOINT)])], system=[text("Rules", **BREAKPOINT)])
    second = chat([U1, A1, user([text("Two?", **BREAKPOINT)])], system="Rules")
    first["tools"], second["tools"] = [{"name": "f", **BREAKPOINT}], [{"name": "f"}]
    assert moved(first, second, url=MESSAGES) == []
    [found] = moved(first, {**second, "system": "Other rules"}, url=MESSAGES)
    assert (found.old.path, found.lost < found.of) == ("system", True)


def test_nor_does_a_bedrock_cache_point():
    point, url = {"cachePoint": {"type": "default"}}, "https://x.example/model/m/converse"
    tools = [{"toolSpec": {"name": "f"}}]
    first = {
        "messages": [user([{"text": "One?"}, point])],
        "toolConfig": {"tools": [*tools, point]},
    }
    second = {"messages": [user([{"text": "One?"}]), A1, U2], "toolConfig": {"tools": tools}}
    assert moved(first, second, url=url) == []


def test_with_stored_history_only_the_instructions_and_tools_are_compared():
    first = {"model": "m", "instructions": "Rules", "input": "One?"}
    second = {**first, "input": "Two?", "previous_response_id": "resp_1"}
    url = "https://x.example/v1/responses"
    assert moved(first, second, url=url) == []
    assert moved(first, {**second, "instructions": "Others"}, url=url)[0].old.path == "system"


def test_a_refused_request_cached_nothing():
    refused = exchange(chat([S, U1, A1, U2]), replies.error(400, "too long"))
    assert not list(moved_prefixes(measured(refused, exchange(chat([S, U2, A2, U3])))))


def test_the_loss_is_what_lies_at_and_after_the_block():
    half = "word " * 1000
    first = [system(half), user(half)]
    [late] = moved(first, [first[0], U1, A1, U2], tokens=5000)
    [early] = moved(first, [S, first[1], A1, U2], tokens=5000)
    assert (late.lost, early.lost, early.of) == (pytest.approx(2500, rel=0.02), 5000, 5000)


def test_the_marker_sees_what_the_fingerprint_ignores(project):
    project.ini("llm_ignore_patterns = time")
    project.tests("""
        import os

        def talk(*times):
            history = []
            for time in times:
                history.append({"role": "user", "content": f"Turn {len(history)}"})
                rules = f"It is {time} for {os.environ['OPENAI_API_KEY']}"
                answer = ask([{"role": "system", "content": rules}, *history])
                history.append({"role": "assistant", "content": answer})

        pytestmark = pytest.mark.llm_stable_prefix
        def test_stable(): talk("10:01", "10:01", "10:01")
        def test_moving(): talk("10:01", "10:02", "10:03", "10:04", "10:05")
    """)
    recording = project.record()
    recording.assert_outcomes(passed=1, failed=1)
    assert "made-up" not in recording.stdout.str()
    project.run().stdout.fnmatch_lines(
        [
            "The prompt prefix moved at messages[[]0] in call 2: about 124 tokens would no longer*",
            "  call 2 against call 1, messages[[]0].content",
            '    - before  "It is 10:01 *',
            '    + now     "It is 10:02 *',
            "  and 1 more",
        ]
    )


@pytest.mark.parametrize("host", ["embedded.test", "a.test/deployments/embed-and-chat"])
def test_a_chat_is_checked_whatever_words_its_url_holds(host):
    turns = [system("At 10:01"), U1], [system("At 10:02"), U1, A1, U2]
    [found] = moved(*turns, url=f"https://{host}/chat/completions")
    assert found.old.path == "messages[0]"


@pytest.mark.parametrize(("path", "count"), [("/api/embed", 0), ("/api/generate", 1)])
def test_only_the_embeddings_of_a_protocol_are_passed_over(path, count):
    bodies = {"input": ["a", "b"]}, {"input": ["b", "a", "c"]}
    assert len(moved(*bodies, url=f"https://a.test{path}")) == count
