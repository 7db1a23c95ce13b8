"""Every secret here is made up."""

import base64
import html
import json
import tempfile
from pathlib import Path
from urllib.parse import quote, quote_plus

import httpx
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from pytest_cassette_llm import CassetteMiss, use_cassette
from tests.support import replies
from tests.support.replies import SSE, Reply
from tests.support.stacks import chat, send

pytestmark = pytest.mark.filterwarnings("ignore:.*a secret was removed")
KEY, OTHER = "Made/up+Key=0123456789", "Other/made+up=Key98765"
PLACES = {
    "authorization": lambda key: {"headers": {"Authorization": f"Bearer {key}"}},
    "basic": lambda key: {
        "headers": {"Authorization": "Basic " + base64.b64encode(f"me:{key}".encode()).decode()}
    },
    "api-key": lambda key: {"headers": {"api-key": key}},
    "x-goog-api-key": lambda key: {"headers": {"x-goog-api-key": key}},
    "gateway": lambda key: {"headers": {"Helicone-Auth": f"Bearer {key}"}},
    "cookie": lambda key: {"headers": {"Cookie": f"theme=dark; sid={key}"}},
    "organisation": lambda key: {"headers": {"OpenAI-Organization": key}},
    "aws": lambda key: {"headers": {"x-amz-security-token": key}},
    "query": lambda key: {"query": f"?key={quote(key, safe='')}"},
    "userinfo": lambda key: {"userinfo": f"me:{quote(key, safe='')}@"},
    "body field": lambda key: {"body": chat(api_key=key)},
    "nested field": lambda key: {"body": chat(tools=[{"type": "mcp", "authorization": key}])},
    "nested header": lambda key: {"body": chat(extra_headers={"X-Auth": key})},
}


def sent_with(tape, query="", userinfo="", **options):
    return send(tape.url.replace("//", f"//{userinfo}") + query, **options)


def is_clean(text):
    return "0123456789" not in text


@pytest.mark.parametrize("place", PLACES)
def test_a_key_is_not_stored_though_it_is_echoed_and_another_key_replays(tape, place):
    echo = f"Bad key {KEY}, or {quote(KEY, safe='')}"
    stream = Reply(replies.frames([{"echo": echo}]), headers={**SSE, "x-request-id": KEY})
    tape.server.will(replies.error(401, echo, set_cookie=f"sid={KEY}"), stream)
    with tape.record():
        assert KEY.encode() in sent_with(tape, **PLACES[place](KEY)).content
        sent_with(tape, **PLACES[place](KEY))
    assert is_clean(tape.text)
    with tape.replay():
        assert [sent_with(tape, **PLACES[place](OTHER)).status for _ in "12"] == [401, 200]


@pytest.mark.parametrize("place", PLACES)
def test_a_miss_shows_no_key(tape, place):
    with tape.record():
        sent_with(tape, **PLACES[place](KEY))
    options = PLACES[place](KEY)
    options["body"] = {**options.get("body", {}), **chat("padding " * 9 + KEY)}
    with pytest.raises(CassetteMiss) as caught, tape.replay():
        sent_with(tape, **options)
    assert "Made" not in str(caught.value)
    assert is_clean(str(caught.value))


def test_a_key_from_the_environment_in_a_prompt_replays_where_it_is_unknown(tape, monkeypatch):
    monkeypatch.setenv("GROQ_API_KEY", KEY)
    with tape.record():
        send(tape.url, chat(f"Is {KEY} valid?"))
    assert is_clean(tape.text)
    monkeypatch.delenv("GROQ_API_KEY")
    with tape.replay():
        assert send(tape.url, chat(f"Is {OTHER} valid?")).status == 200
    with pytest.raises(CassetteMiss), tape.replay():
        send(tape.url, chat(f"Was {OTHER} valid?"))


def test_a_key_that_only_its_shape_gives_away(tape):
    body = chat("Use sk-proj-madeUp0123456789madeUp0123456789")
    assert tape.same(lambda: send(tape.url, body).status) == 200
    assert is_clean(tape.text)


def test_a_key_that_a_model_spells_over_several_frames(tape):
    deltas = ["It is Made/", "up+Key=0123", "456789, I think"]
    events = [{"choices": [{"index": 0, "delta": {"content": delta}}]} for delta in deltas]
    tape.server.will(Reply(replies.frames(events), headers=SSE))
    with tape.record():
        send(tape.url, headers={"api-key": KEY})
    with tape.replay() as cassette:
        send(tape.url)
    assert cassette.calls[0].text == "It is llm-cassette-redacted, I think"


def test_an_account_id_and_transport_noise_are_not_stored(tape):
    tape.server.will(replies.as_json({}, openai_organization="acme", x_request_id="req_1"))
    with tape.record():
        send(tape.url)
    assert list(tape.calls[0]["response"]["headers"]) == [
        "content-length",
        "content-type",
        "x-request-id",
    ]


def test_a_key_in_the_message_of_a_connection_error(tape):
    class Broken(httpx.BaseTransport):
        def handle_request(self, request):
            raise httpx.ConnectError(f"no route for {request.headers['api-key']}")

    with tape.record(), pytest.raises(httpx.ConnectError):
        httpx.Client(transport=Broken()).post(tape.url, json=chat(), headers={"api-key": KEY})
    assert tape.calls[0]["response"]["error"]["message"] == "no route for llm-cassette-redacted"


def test_a_later_answer_shows_that_an_earlier_prompt_held_a_secret(tape):
    tape.server.will(tape.server.usual, replies.as_json({"access_token": KEY}))
    with tape.record():
        send(tape.url, chat(KEY))
        send(tape.url)
    assert is_clean(tape.text)


def test_a_later_answer_shows_that_a_removed_secret_was_part_of_a_longer_one(tape):
    longer = f"7fQx92!{KEY}"
    tape.server.will(replies.as_json({}), replies.as_json({"note": f"password={longer}"}))
    with tape.record():
        send(tape.url, chat(f"Try {longer} now"), headers={"api-key": KEY})
        send(tape.url)
    assert "7fQx92" not in tape.text


def test_a_miss_hides_a_key_in_the_path_that_only_the_body_names(tape):
    key = "made-up-0123456789"
    with pytest.raises(CassetteMiss) as caught, tape.replay():
        send(f"{tape.server.url}/{key}/chat/completions", chat(api_key=key))
    assert is_clean(str(caught.value))


def test_a_key_in_a_redirect(tape):
    tape.store_everything()
    link = f"/v1/files/1?sig={quote(KEY)}"
    tape.server.will(Reply(status=302, headers={"location": link}))
    url = f"{tape.server.url}/v1/files/0"
    assert tape.same(lambda: send(url, b"", method="GET", follow=True).status) == 200
    assert is_clean(tape.text)


@pytest.mark.parametrize("key", ["test", "ollama"])
def test_what_only_looks_like_a_secret_is_untouched(tape, key):
    schema = {"properties": {"password": {"type": "string"}, "api_key": {"default": "none"}}}
    signature = "EqQBCkYIAxgC+sk-Ab0123456789Ab0123456789Ab/sk-Zz0123456789Zz0123456789=="
    body = chat(
        f"A {key} of {key}",
        max_tokens=50,
        tools=[{"type": "function", "function": {"name": "log_in", "parameters": schema}}],
        signature=signature,
    )
    answer = {"content": [{"name": "log_in", "input": {"password": "the model's words"}}]}
    tape.server.will(replies.as_json(answer))
    with tape.record():
        send(tape.url, body, headers={"authorization": f"Bearer {key}"})
    [call] = tape.calls
    assert (call["request"]["json"], call["response"]["json"]) == (body, answer)


def test_a_token_from_one_call_that_the_next_sends(tape):
    tape.server.will(replies.as_json({"client_secret": {"value": KEY}}))

    def app():
        session = send(f"{tape.server.url}/v1/realtime/sessions").content
        token = json.loads(session)["client_secret"]["value"]
        headers = {"authorization": f"Bearer {token}"}
        return token, send(tape.url, chat(session=token), headers=headers).text

    assert tape.both(app) == (
        (KEY, "Answer 2 to: Hi"),
        ("llm-cassette-redacted", "Answer 2 to: Hi"),
    )
    assert is_clean(tape.text)


def test_llm_secrets_names_headers_fields_and_variables(project, monkeypatch):
    monkeypatch.setenv("TENANT_PASS", "env-0123456789")
    project.ini("llm_secrets = X-Tenant, tenant_pass", "  customerId")
    project.tests("""
        from app import client
        def test_it(llm_cassette):
            sent = body("hdr-0123456789 env-0123456789", customer_id="fld-0123456789")
            sent["schema"] = {"properties": {"customer_id": {"type": "string"}}}
            client.post(URL, json=sent, headers={"x-tenant": "hdr-0123456789"})
    """)
    project.round_trip(passed=1)
    assert is_clean(stored := json.dumps(project.stored()))
    assert '"customer_id": {"type": "string"}' in stored


def test_llm_secrets_blanks_all_the_text_under_a_field(project):
    project.ini("llm_secrets = vault")
    project.tests("""
        def test_it(llm_cassette):
            vault = {"keys": ["one-0123456789", {"old": "two-0123456789"}], "count": 2}
            ask("It is two-0123456789", vault=vault)
    """)
    project.round_trip(passed=1)
    assert is_clean(stored := json.dumps(project.stored()))
    assert '"count": 2' in stored


ENCODINGS = [
    str,
    quote,
    quote_plus,
    html.escape,
    lambda key: quote(key, safe="").lower() if key.islower() else quote(key, safe=""),
    lambda key: json.dumps({"k": key}),
    lambda key: key.encode().hex(),
    *(
        lambda key, n=n, encode=encode: encode(b"x" * n + key.encode() + b"!").decode()
        for n in range(3)
        for encode in (base64.b64encode, base64.urlsafe_b64encode)
    ),
]


@settings(max_examples=120, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(
    key=st.from_regex(r"[A-Z][0-9]Zq[A-Za-z0-9+/=&<'_.-]{12,40}[0-9]", fullmatch=True),
    encode=st.sampled_from(ENCODINGS),
    nesting=st.lists(st.sampled_from(["list", "value", "key", "text"]), max_size=5),
    frame=st.integers(0, 3),
)
def test_a_planted_secret_is_never_written_and_still_replays(server, key, encode, nesting, frame):
    spelled = encode(key)
    planted = f"see {spelled} here"
    for step in nesting:
        as_key = {planted: 1} if isinstance(planted, str) else planted
        as_text = json.dumps(planted) if nesting.count("text") == 1 else planted
        planted = {"list": [0, planted], "value": {"a": planted}, "key": as_key, "text": as_text}
        planted = planted[step]
    events = [{"n": n, "extra": planted if n == frame else None} for n in range(3)]
    server.will(
        Reply(replies.frames(events), headers=SSE) if frame < 3 else replies.as_json([planted])
    )
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "it.llm.json")
        for mode in "record", "replay":
            with use_cassette(path, mode):
                url = f"{server.url}/v1/chat/completions"
                assert send(url, chat(extra=planted), headers={"api-key": key}).status == 200
        stored = path.read_text("utf-8")
    assert spelled not in stored
    assert key[:10] not in stored


@pytest.mark.parametrize("content_type", ["application/json", "text/plain", "application/x-ndjson"])
@pytest.mark.parametrize(
    "body",
    [
        lambda pieces: "".join(f"data: {json.dumps({'text': piece})}\n\n" for piece in pieces),
        lambda pieces: "".join(f"data: {piece}\n\n" for piece in pieces),
        lambda pieces: "".join(f"{json.dumps({'new_field': piece})}\n" for piece in pieces),
        lambda pieces: json.dumps([{"candidates": [{"text": piece}]} for piece in pieces]),
    ],
    ids=["events", "plain events", "lines", "list"],
)
def test_a_stream_is_known_by_its_bytes(tape, body, content_type):
    pieces = [KEY[:6], KEY[6:15], KEY[15:]]
    tape.server.will(Reply(body(pieces).encode(), headers={"content-type": content_type}))
    with pytest.warns(UserWarning, match="from the answer in call 1"), tape.record():
        send(tape.url, headers={"api-key": KEY})
    with tape.replay():
        assert send(tape.url).content == body(["llm-cassette-redacted", "", ""]).encode()


def test_what_one_cassette_sent_or_let_through_is_known_to_the_next(tape):
    with tape.record():
        send(tape.url, headers={"api-key": KEY})
        send(f"{tape.server.url}/health", b"", method="GET", headers={"x-auth": OTHER})
        send(tape.url, chat("password=Example2024"))
    tape.path.unlink()
    with tape.record():
        send(tape.url, chat(f"{KEY} {OTHER} Example2024"))
    [message] = tape.calls[0]["request"]["json"]["messages"]
    assert message["content"] == "llm-cassette-redacted llm-cassette-redacted Example2024"


@pytest.mark.parametrize(
    ("name", "value"),
    [("TENANT", "{}"), ("DESK_API_TOKEN", "{}"), ("DATABASE_URL", "postgres://me:{}@db/app")],
)
def test_a_variable_that_is_set_only_during_the_call(tape, monkeypatch, name, value):
    password = "Falcon!0123456789"
    with use_cassette(tape.path, "record", secrets=["tenant"]), monkeypatch.context() as patch:
        patch.setenv(name, value.format(password))
        send(tape.url, chat(f"Try {password} now"))
    assert is_clean(tape.text)
    with tape.replay():
        assert send(tape.url, chat(f"Try {password} now")).status == 200


@pytest.mark.parametrize(
    "options",
    [
        lambda word: {"body": chat(json.dumps({"authorization": word}))},
        lambda word: {"body": chat(result={"secret": word})},
        lambda word: {"query": f"/../../issues?key={word}"},
    ],
)
def test_a_plain_word_under_a_credentials_name_counts(tape, options):
    tape.store_everything()
    tape.server.will(replies.as_json({}))
    with tape.record():
        sent_with(tape, **options("approved"))
    with pytest.raises(CassetteMiss), tape.replay():
        sent_with(tape, **options("declined"))


@pytest.mark.parametrize("place", ["query", "body field", "nested field", "nested header"])
@pytest.mark.parametrize("keys", [(KEY, "test-key"), ("dummy", KEY)])
def test_a_dummy_key_and_a_real_one_replay_each_other(tape, place, keys):
    with tape.record():
        sent_with(tape, **PLACES[place](keys[0]))
    with tape.replay():
        assert sent_with(tape, **PLACES[place](keys[1])).status == 200


@pytest.mark.parametrize("place", PLACES)
def test_a_key_that_is_sent_goes_even_if_it_is_made_of_words(tape, place):
    tape.server.will(replies.error(401, "our-Gateway-key-7 is wrong"))
    with tape.record():
        sent_with(tape, **PLACES[place]("our-Gateway-key-7"))
    assert "Gateway" not in tape.text


@pytest.mark.parametrize("stored", [KEY, "v2.llm-cassette-redacted"])
def test_a_cassette_that_an_earlier_rule_left_a_secret_in_still_replays(tape, stored):
    with tape.record():
        send(tape.url, chat("DB_PASSWORD=none"))
    tape.path.write_text(tape.text.replace("=none", f"={stored}"), "utf-8")
    with tape.replay():
        assert send(tape.url, chat(f"DB_PASSWORD={KEY}")).status == 200
