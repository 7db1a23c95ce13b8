"""Variables, through sessions on files and the stand-in provider."""

import json
import re
import tempfile
import uuid
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pytest_cassette_llm import CassetteError, CassetteMiss
from pytest_cassette_llm.cassette.matching.rules import PRESETS, parse_variable_lines
from pytest_cassette_llm.cassette.model import Exchange, Request, Response
from pytest_cassette_llm.cassette.redaction.scrubber import Scrubber
from pytest_cassette_llm.cassette.redaction.secrets import Secrets
from pytest_cassette_llm.cassette.variables.bindings import Bindings
from pytest_cassette_llm.cassette.variables.finder import Finder, Occurrence
from pytest_cassette_llm.cassette.variables.made_up import made_up
from pytest_cassette_llm.cassette.variables.numbering import with_stand_ins
from pytest_cassette_llm.intercept.activation import switched_on
from pytest_cassette_llm.recorder.session import Session
from pytest_cassette_llm.settings import Mode, Settings
from pytest_cassette_llm.settings.values import Given
from tests.support import replies
from tests.support.replies import SSE, Reply
from tests.support.stacks import chat, send


def new_id():
    return str(uuid.uuid4())


def parse_variables(value):
    return Settings().overlaid([Given("variables", value, "a test")]).variables


def run(path, mode, app, variables=("uuid", "email"), passed=True, owner=None, **rules):
    variables = parse_variable_lines(variables, PRESETS)
    session = Session.open(path, Settings(Mode(mode), variables=variables, owner=owner, **rules))
    with switched_on(session):
        result = app()
    session.finish(passed=passed)
    return result


def asking(tape, *prompts):
    """An app that sends each prompt, and gives what was said without the answer's number."""
    return lambda: [send(tape.url, chat(each)).text.partition(": ")[2] for each in prompts]


def streamed(text, size, field):
    pieces = [text[start : start + size] for start in range(0, len(text), size)]
    if field == "content":
        deltas = [{"content": piece} for piece in pieces]
    else:
        deltas = [{"tool_calls": [{"index": 0, "function": {"arguments": p}}]} for p in pieces]
    return Reply(replies.frames([{"choices": [{"delta": d}]} for d in deltas]), headers=SSE)


def joined(content):
    pieces = re.findall(r'"(?:content|arguments)": ?("(?:[^"\\]|\\.)*")', content.decode())
    return len(pieces), "".join(map(json.loads, pieces))


VALUES = st.tuples(st.uuids().map(str), st.from_regex(r"[a-z]{5}@[a-z]{5}\.org", fullmatch=True))


@pytest.mark.parametrize("field", ["content", "arguments"])
def test_a_replay_says_what_the_server_would_for_any_split(server, field):
    @settings(max_examples=15)
    @given(old=VALUES, new=VALUES, size=st.integers(1, 50))
    def check(old, new, size):
        def said(values):
            return json.dumps({"é": values[1], "ids": [values[0], f"order_{values[0]}"]})

        def app(values):
            return lambda: joined(send(url, chat(" ".join(values))).content)

        url = f"{server.url}/v1/chat/completions"
        server.will(streamed(said(old), size, field))
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, "it.llm.json")
            frames, _ = run(path, "record", app(old))
            assert not any(value in path.read_text("utf-8") for value in old)
            assert run(path, "replay", app(new)) == (frames, said(new))

    check()


def test_values_must_repeat_just_as_they_did(server):
    @settings(max_examples=25)
    @given(st.lists(st.integers(0, 2), min_size=6, max_size=6))
    def check(choices):
        def app(chosen):
            ids = [new_id() for _ in range(3)]
            prompts = f"{ids[chosen[0]]} and {ids[chosen[1]]}", f"then {ids[chosen[2]]}"
            return lambda: [send(f"{server.url}/v1/chat/completions", chat(p)) for p in prompts]

        old, new = choices[:3], choices[3:]
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, "it.llm.json")
            run(path, "record", app(old))
            if [old.index(each) for each in old] == [new.index(each) for each in new]:
                run(path, "replay", app(new))
            else:
                with pytest.raises(CassetteMiss, match="repeat in another way"):
                    run(path, "replay", app(new))

    check()


def test_recording_again_changes_no_request_whatever_the_model_adds(tape):
    stored = []
    for extra in ([], [new_id(), new_id()]):
        tape.server.will(replies.as_json({"ids": extra}))
        prompts = new_id(), new_id()
        run(tape.path, "all", lambda: [send(tape.url, chat(each)) for each in prompts])  # noqa: B023
        stored.append([call["request"] for call in tape.calls])
    assert stored[0] == stored[1]


def test_calls_in_another_order_bind_by_their_recordings(tape):
    run(tape.path, "record", asking(tape, f"a {new_id()}", f"b {new_id()}"))
    prompts = [f"b {new_id()}", f"a {new_id()}"]
    assert run(tape.path, "replay", asking(tape, *prompts)) == prompts


@pytest.mark.parametrize("passed", [True, False])
@pytest.mark.parametrize("declared", [("uuid",), ()])
def test_a_run_that_mixes_old_and_new_calls(tape, passed, declared):
    def prompts():
        first, second = new_id(), new_id()
        return [f"new {second}", f"old {first}", f"again {first}", f"last {second}"]

    run(tape.path, "record", asking(tape, prompts()[1]), declared)
    run(tape.path, "record", asking(tape, *prompts()), passed=passed)
    assert len(tape.server.seen) == 4
    assert not re.search(PRESETS["uuid"], tape.text)
    sent = prompts()
    assert run(tape.path, "replay", asking(tape, *sent)) == sent


def test_each_test_of_a_shared_file_has_its_own_numbers(tape):
    def prompts(*words):
        return [f"{word} {new_id()}" for word in words]

    run(tape.path, "record", asking(tape, *prompts("shared")), owner="one")
    run(tape.path, "record", asking(tape, *prompts("own", "shared")), owner="two")
    for owner, words in ("one", ["shared"]), ("two", ["own", "shared"]):
        sent = prompts(*words)
        assert run(tape.path, "replay", asking(tape, *sent), owner=owner) == sent


def test_a_value_that_only_an_answer_holds_is_made_up_and_can_be_sent_back(tape):
    def app():
        address = json.loads(send(tape.url).content)["to"]
        url = f"{tape.server.url}/v1/files/{address.replace('@', '%40')}?id={new_id()}"
        return address, json.loads(send(url, chat()).content)["found"]

    tape.server.will(*(replies.as_json({name: "ana@corp.org"}) for name in ("to", "found")))
    with pytest.warns(UserWarning, match="the answer in call 1 holds"):
        assert run(tape.path, "record", app) == ("ana@corp.org",) * 2
    assert "corp" not in tape.text
    assert run(tape.path, "replay", app) == ("person1@example.com",) * 2


def test_a_name_that_is_found_by_its_label_is_hidden_without_it_too(tape):
    def app(name):
        def talk():
            answer = json.loads(send(tape.url, chat(f"Customer: {name}")).content)["text"]
            send(tape.url, chat(f"You said {answer}"))
            return answer

        return talk

    by_label = [r"(?<=Customer: )\w+ \w+"]
    tape.server.will(replies.as_json({"text": "Hello Ana López"}))
    run(tape.path, "record", app("Ana López"), by_label)
    assert "Ana" not in tape.text
    assert run(tape.path, "replay", app("Bo Chen"), by_label) == "Hello Bo Chen"


def test_a_name_is_hidden_in_a_call_from_before_its_label(tape):
    prompts = "Write to Ana Lopez.", "Customer: Ana Lopez"
    run(tape.path, "record", asking(tape, *prompts), [r"(?<=Customer: )\w+ \w+"])
    assert "Ana" not in tape.text


def test_a_value_in_an_ignored_field_is_still_filled_in(tape):
    def app(request_id):
        return lambda: json.loads(send(tape.url, chat(id=request_id)).content)["id"]

    tape.server.will(lambda seen: replies.as_json({"id": seen.json["id"]}))
    for mode in "record", "replay":
        request_id = new_id()
        assert run(tape.path, mode, app(request_id), ignore_fields=(("id",),)) == request_id


def test_fields_that_are_named_by_values_all_count(tape):
    def app(first):
        return lambda: send(tape.url, chat(stock={new_id(): first, new_id(): 2}))

    run(tape.path, "record", app(1))
    run(tape.path, "replay", app(1))
    with pytest.raises(CassetteMiss):
        run(tape.path, "replay", app(3))


@pytest.mark.parametrize(
    ("variable", "real", "expected"),
    [
        ("uuid", "f" * 32, "00000000000040008000000000000002"),
        ("date", "Friday, March 23rd, 2026", "Tuesday, January 1st, 2002"),
        ("date", "2026-03-23", "2002-01-01"),
        ("time", "23:59:58.5Z", "01:02:00.0Z"),
        (r"ORD-[1-9]\d{3}", "ORD-7431", "ORD-9997"),
        (r"[A-Z]\w+ [A-Z]\w+", "Ana López", "Aaa Aaaac"),
        ("Ana|Bo", "Ana", "Aac"),
    ],
)
def test_a_made_up_value_has_the_form_of_the_real_one(variable, real, expected):
    variables = parse_variables(variable)
    assert made_up(Occurrence(variables[0].kind, real), 2, variables) == expected


@pytest.mark.parametrize("given", [["emails"], "uuid e-mail", ["("], 5, [re.compile(b"a")]])
def test_a_variable_that_cannot_be_used_is_refused(given):
    with pytest.raises(CassetteError):
        parse_variables(given)


def test_a_miss_suggests_a_variable_that_then_needs_no_recording(tape):
    run(tape.path, "record", asking(tape, "ana@corp.org pyd_ai_" + uuid.uuid4().hex), ())
    prompt = "bo@corp.org pyd_ai_" + uuid.uuid4().hex
    with pytest.raises(CassetteMiss, match="llm_variables = uuid email"):
        run(tape.path, "replay", asking(tape, prompt), ())
    assert run(tape.path, "replay", asking(tape, prompt)) == [prompt]


def test_the_values_are_in_no_cassette_report_or_miss(project):
    project.ini("llm_variables =", "  Email  # customers")
    source = """
        WHO, ORDER = "ana@" + "corp.org", "ORD-" + "4711"
        @pytest.mark.llm_cassette(variables=[r"ORD-\\d+"])
        def test_it():
            assert ask(f"{WHO} %s {ORDER}").endswith(ORDER)
            post({}, URL.replace("chat/completions", "files/%s/" + WHO))
    """
    project.tests(source % ("wants", "a"))
    project.record("--llm-report=r.html", "--llm-report=r.json").assert_outcomes(passed=1)
    shown = [(project.path / name).read_text("utf-8") for name in ("r.html", "r.json")]
    assert "wants" in shown[0]
    for changed in ("needs", "a"), ("wants", "b"):
        project.tests(source % changed)
        result = project.run()
        result.assert_outcomes(failed=1)
        shown.append(result.stdout.str())
    for text in [*shown, json.dumps(project.stored())]:
        assert "ana@corp" not in text
        assert "ORD-4711" not in text


def answered(tape, prompt, **fields):
    return lambda: json.loads(send(tape.url, chat(prompt, **fields)).content)


@pytest.mark.parametrize("today", ["2027-02-02", "2027-01-15"])
def test_a_date_that_only_the_answer_holds_replays_as_recorded(tape, today):
    def app(today):
        due = answered(tape, f"It is {today}.")()["due"]
        return answered(tape, f"It is {today}. You said {due}.")()

    tape.server.will(
        replies.as_json({"due": "2027-01-15"}), replies.as_json(["2027-01-01", "2027-01-15"])
    )
    run(tape.path, "record", lambda: app("2027-01-01"), ["date"])
    assert run(tape.path, "replay", lambda: app(today), ["date"]) == [today, "2027-01-15"]


def test_a_date_that_another_variable_matches_is_hidden_with_a_warning(tape):
    tape.server.will(replies.as_json("1984-05-06"))
    with pytest.warns(UserWarning, match="call 1 holds a variable's value that no request"):
        run(tape.path, "record", answered(tape, "Born when?"), ["date", r"19\d\d-\d\d-\d\d"])
    assert "1984" not in tape.text


@pytest.mark.filterwarnings("ignore:.*holds a variable's value")
@pytest.mark.parametrize(
    ("variables", "sent", "replayed"),
    [
        ([r"ORD-\d{4}"], "ORD-9997", "ORD-9996"),
        (["Ana|ORD-0007"], "Ana", "AAA-9997"),
        ([], "Hi", ""),
    ],
    ids=["this run has the made-up value", "the pattern allows no other", "no longer declared"],
)
def test_the_app_never_sees_a_stand_in(tape, variables, sent, replayed):
    def app(first):
        value = answered(tape, first)()
        return value, answered(tape, value if variables else "Bye")()

    first = "ORD-0001" if sent.startswith("ORD") else sent
    tape.server.will(replies.as_json("ORD-0007"), replies.as_json("ORD-0007"))
    run(tape.path, "record", lambda: app(first), variables or [r"ORD-\d{4}"])
    assert "0007" not in tape.text
    assert run(tape.path, "replay", lambda: app(sent), variables) == (replayed or "ORD-9998",) * 2


def test_a_value_behind_escapes_in_a_text_that_is_no_json(tape):
    def app(name):
        return asking(tape, f"Result: {json.dumps({'note': f'Customer: {name}'})} and more")

    by_label = [r"(?<=Customer: )\w+ \w+"]
    run(tape.path, "record", app("Ana López"), by_label)
    assert "Ana" not in tape.text
    assert "pez" not in tape.text
    assert "Customer: Bo Chen" in run(tape.path, "replay", app("Bo Chen"), by_label)[0]


def hidden(chunks, content_type="text/event-stream", cut=False):
    """Return an answer to a prompt with an address as it is stored, and as another run gets it."""
    finder = Finder(parse_variables("email"))
    recorded, sent = (
        Request("POST", "https://a.test/", "json", [address])
        for address in ("ana.lopez@corp.org", "bo.chen@other.org")
    )
    response = Response(200, {"content-type": content_type}, tuple(chunks), cut)
    [stored] = with_stand_ins([Exchange(recorded, response)], finder, {})
    played = Bindings(finder, Scrubber(Secrets()), lambda body: body).play(stored, sent)
    return stored.response.content.decode(), played.response.chunks


@pytest.mark.parametrize("field", ["content", "summary"])
@pytest.mark.parametrize(
    ("pieces", "cut", "replayed"),
    [
        (["To ana.lopez", "@corp", ".org"], False, ["To bo.chen@other.org", "", ""]),
        (["To ana.lopez", "@corp"], True, ["To bo.chen@other.", ""]),
        (["To cy.lopez", "@corp"], True, ["To person2@example.com", ""]),
    ],
)
def test_a_value_in_the_pieces_of_a_stream(field, pieces, cut, replayed):
    stored, chunks = hidden(replies.frames({field: piece} for piece in pieces), cut=cut)
    assert "lopez" not in stored
    assert [json.loads(chunk[5:])[field] for chunk in chunks] == replayed


def openai_tokens(tokens, alternatives):
    entries = [{"token": token, "bytes": list(token.encode())} for token in tokens]
    return {"content": [entry | {"top_logprobs": [entry] * alternatives} for entry in entries]}


def gemini_tokens(tokens, alternatives):
    chosen = [{"token": token, "tokenId": alternatives} for token in tokens]
    top = [{"candidates": [token]} if alternatives else {} for token in chosen]
    return {"chosenCandidates": chosen, "topCandidates": top}


def completion_tokens(tokens, alternatives):
    return {
        "tokens": tokens,
        "top_logprobs": [{token: -1} if alternatives else {} for token in tokens],
    }


@pytest.mark.parametrize("logprobs", [openai_tokens, gemini_tokens, completion_tokens])
def test_a_value_that_logprobs_spell_out(logprobs):
    answer = {"choices": [{"logprobs": logprobs(["ana.", "lopez", "@corp.org"], 1)}]}
    stored, [replayed] = hidden([json.dumps(answer).encode()], "application/json")
    assert "lopez" not in stored
    assert "108,111,112" not in stored.replace(" ", "")
    expected = logprobs(["bo.chen@other.org", "", ""], 0)
    assert json.loads(replayed) == {"choices": [{"logprobs": expected}]}


@pytest.mark.parametrize("variable", ["date", r"\d{4}-\d\d-\d\d"])
@pytest.mark.parametrize("place", ["body", "path"])
def test_a_variable_leaves_a_models_name_alone(tape, variable, place):
    def app(model):
        if place == "body":
            return lambda: send(tape.url, chat(model=model))
        url = f"{tape.server.url}/openai/deployments/{model}/chat/completions"
        return lambda: send(url, chat())

    run(tape.path, "record", app("gpt-4o-2024-08-06"), [variable])
    assert "<llm:" not in tape.text
    with pytest.raises(CassetteMiss):
        run(tape.path, "replay", app("gpt-4o-2024-05-13"), [variable])


def test_a_value_in_a_header_that_counts(tape):
    def app(address):
        return lambda: send(tape.url, headers={"x-user": address}).status

    run(tape.path, "record", app("ana@corp.org"), match_headers=("x-user",))
    assert "ana@" not in tape.text
    assert run(tape.path, "replay", app("bo@corp.org"), match_headers=("x-user",)) == 200


def test_a_value_stays_out_of_a_fixtures_cassette_and_of_file_names(project):
    project.tests("""
        @pytest.fixture(scope="module")
        def intro():
            return ask("I am ana@corp.org, with the order ORD-4711.")
        @pytest.mark.llm_cassette(variables=["email", r"ORD-\\d+"])
        @pytest.mark.parametrize("to", ["bo@corp.org", "cy@corp.org"])
        def test_private(intro, to):
            assert ask(to).endswith(to)
        @pytest.mark.llm_cassette("shared", variables=["email"])
        @pytest.mark.parametrize("to", ["bo@corp.org"])
        def test_shared(to):
            ask(to)
    """)
    project.record().assert_outcomes(passed=3)
    files = list(project.path.rglob("*.llm.json"))
    assert len(files) == 4
    assert not any(re.search("corp|4711", path.name + path.read_text("utf-8")) for path in files)
    project.run().assert_outcomes(passed=3)
    # The fixture replays in a run that has no test which declares its variables.
    project.tests("""
        @pytest.fixture(scope="module")
        def intro():
            return ask("I am ana@corp.org, with the order ORD-4711.")
        def test_other(llm_cassette, intro):
            assert intro.endswith("ana@corp.org, with the order ORD-4711.")
    """)
    project.run().assert_outcomes(passed=1)
