"""The rule for secrets, on single strings and bodies. Every secret here is made up."""

import base64
import json
import random
import runpy
import socket
from pathlib import Path
from urllib.parse import quote

import httpx
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pytest_cassette_llm import CassetteMiss, use_cassette
from pytest_cassette_llm.cassette.matching.fingerprint import differ_only_in_secrets
from pytest_cassette_llm.cassette.model import Exchange, Request, Response
from pytest_cassette_llm.cassette.redaction import credentials
from pytest_cassette_llm.cassette.redaction.credentials import PLACEHOLDER
from pytest_cassette_llm.cassette.redaction.scrubber import Scrubber, notices, scrubber_for
from pytest_cassette_llm.cassette.redaction.secrets import Secrets
from pytest_cassette_llm.cassette.rewriting import edit_text
from pytest_cassette_llm.wire import eventstream
from pytest_cassette_llm.wire.frames import framing_of, split
from pytest_cassette_llm.wire.parts import Body
from tests.support.stacks import chat, send

KEY = "madeUp0123456789Zq"
URL = "https://api.example.test/v1/chat/completions"
SSE = "text/event-stream"


def scrubbed(body, chunks, content_type="application/json", headers=()):
    secrets = Secrets()
    secrets.learn_sent(URL, headers)
    response = Response(200, {"content-type": content_type}, tuple(chunks))
    [clean] = Scrubber(secrets).exchanges([Exchange(Request("POST", URL, "json", body), response)])
    return clean.request.body, clean.response.chunks


@pytest.mark.parametrize(
    ("name", "is_secret"),
    [
        *[(name, True) for name in ("X-Api-Key", "apikey", "Helicone-Auth", "x-litellm-key")],
        *[(name, True) for name in ("x-portkey-virtual-key", "Ocp-Apim-Subscription-Key")],
        *[(name, False) for name in ("x-portkey-azure-model-name", "x-litellm-key-spend")],
        *[(name, False) for name in ("idempotency-key", "x-ms-continuation-token", "x-author")],
        *[(name, False) for name in ("x-ratelimit-remaining-tokens", "mcp-session-id")],
    ],
)
def test_a_header_is_known_by_its_last_words(name, is_secret):
    assert credentials.is_secret_header(name) == is_secret


@pytest.mark.parametrize(
    "text",
    [
        "See https://example.com/?post=sk-learn-pipelines-guide-2024",
        "curl 'https://api.example.com/v1?key=YOUR_API_KEY&pageToken=Abc123Def456'",
        'requests.get(f"https://example.com/?api_key={key}")',
        "postgres://user:password@localhost/db",
        'Send {"api_key": "<your key>", "password": "string"} to log in.',
        "Deploy gpt-4o-mini to us-east-1 for 0.000135",
    ],
)
def test_ordinary_text_stays(text):
    headers = [
        ("x-portkey-azure-model-name", "gpt-4o-mini"),
        ("x-litellm-key-spend", "0.000135"),
        ("set-cookie", "region=us-east-1; Path=/"),
    ]
    answer = json.dumps({"text": text}).encode()
    assert scrubbed({"text": text}, [answer], headers=headers) == ({"text": text}, (answer,))


def test_a_number_stays_a_number_even_in_json_inside_a_string():
    body = {"n": 123456789012, "result": '{"n": 123456789012, "s": "123456789012"}'}
    clean, _ = scrubbed(body, [], headers=[("api-key", "123456789012")])
    assert clean == {"n": 123456789012, "result": f'{{"n": 123456789012, "s": "{PLACEHOLDER}"}}'}


def test_a_secret_that_is_itself_json_goes_whole():
    assert scrubbed({"client_secret": '{"a": "b"}'}, [])[0] == {"client_secret": PLACEHOLDER}


def test_only_the_secrets_own_bytes_change():
    frame = 'id: 1\r\ndata:{ "a" : 1.50,\r\ndata: "b":"caf\\u00e9 \\/ %s \\ud83d\\ude00"}\r\n\r\n'
    _, chunks = scrubbed({}, [(frame % KEY).encode()], SSE, [("api-key", KEY)])
    assert chunks == ((frame % PLACEHOLDER).encode(),)


def test_a_secret_over_the_messages_of_an_aws_stream():
    def message(text):
        payload = json.dumps({"delta": {"text": text}}).encode()
        return eventstream.encode({":event-type": "contentBlockDelta"}, payload)

    kind = "application/vnd.amazon.eventstream"
    _, chunks = scrubbed({}, map(message, [KEY[:5], KEY[5:] + "!"]), kind, [("api-key", KEY)])
    assert chunks == (message(PLACEHOLDER), message("!"))


def events(*documents):
    return tuple(f"data: {json.dumps(each)}\n\n".encode() for each in documents)


def test_a_secret_in_one_frame_of_a_run_is_found_under_its_own_name():
    def stream(secret, password):
        ordinary = [{"note": "a"}, {"note": "b"}, {"note": 1}, {"note": 2}]
        return events(*ordinary, {"note": secret}, {"password": password}, {"note": "c"})

    _, chunks = scrubbed({}, stream(KEY, "plain"), SSE, [("api-key", KEY)])
    assert chunks == stream(PLACEHOLDER, PLACEHOLDER)


def test_a_secret_is_found_in_one_of_two_choices_that_take_turns():
    def stream(*texts):
        return events(*({"index": n % 2, "text": text} for n, text in enumerate(texts)))

    _, chunks = scrubbed({}, stream(KEY[:5], "a", KEY[5:9], "b", KEY[9:]), SSE, [("api-key", KEY)])
    assert chunks == stream(PLACEHOLDER, "a", "", "b", "")


def test_a_secret_beside_the_data_of_a_frame_is_found():
    frame = "id: {0}\ndata: {{}}\n: {0}\n\n".format
    _, chunks = scrubbed({}, [frame(KEY).encode()], SSE, [("api-key", KEY)])
    assert chunks == (frame(PLACEHOLDER).encode(),)


@pytest.mark.parametrize(("password", "stored"), [("mellon", "mellon"), (KEY, PLACEHOLDER)])
def test_a_tool_calls_arguments_keep_only_a_plain_word(password, stored):
    def body(password):
        return {"messages": [{"function": {"arguments": json.dumps({"password": password})}}]}

    assert scrubbed(body(password), [])[0] == body(stored)


PLANTINGS = [
    lambda key: f"https://example.test/mcp?a=1&api_key={quote(key, safe='')}",
    lambda key: f"Open (https://example.test/a.png?X-Amz-Signature={quote(key, safe='')}).",
    lambda key: f"postgres://bob:{quote(key, safe='')}@db.example.test/app",
    lambda key: json.dumps({"user": {"password": key}}),
    lambda key: f"The tool said: {json.dumps({'accessToken': key})}",
    lambda key: str({"api_key": key}),
]


@settings(max_examples=150, derandomize=True, deadline=None)
@given(
    key=st.from_regex(r"Zq[0-9][A-Za-z0-9+/=_.-]{8,30}[a-z]", fullmatch=True),
    plant=st.sampled_from(PLANTINGS),
    depth=st.integers(0, 3),
    size=st.integers(1, 40),
)
def test_a_secret_inside_a_string_is_never_stored(key, plant, depth, size):
    text = plant(key)
    for _ in range(depth):
        text = json.dumps({"result": [text]})
    pieces = [text[start : start + size] for start in range(0, len(text), size)]
    frames = [f"data: {json.dumps({'delta': {'content': each}})}\n\n".encode() for each in pieces]
    body, _ = scrubbed({"content": text}, [])
    _, chunks = scrubbed({}, frames, SSE)
    streamed = "".join(json.loads(chunk[5:])["delta"]["content"] for chunk in chunks)
    assert len(chunks) == len(frames)
    assert streamed == body["content"]
    for _ in range(depth):
        [streamed] = json.loads(streamed)["result"]
    assert streamed == plant(PLACEHOLDER)
    assert edit_text(streamed, Secrets().find) == streamed


@settings(max_examples=150, derandomize=True, deadline=None)
@given(
    value=st.recursive(
        st.text() | st.integers(-(2**40), 2**40) | st.none(),
        lambda inner: st.lists(inner) | st.dictionaries(st.text(max_size=5), inner),
        max_leaves=8,
    ),
    indent=st.sampled_from([None, 2]),
    ascii_only=st.booleans(),
)
def test_text_with_no_secret_is_stored_unchanged(value, indent, ascii_only):
    text = json.dumps(value, indent=indent, ensure_ascii=ascii_only)
    body = {"value": value, "text": text}
    assert scrubbed(body, [text.encode()], headers=[("api-key", KEY)]) == (body, (text.encode(),))


def test_a_cookie_that_rotates_leaves_cleaned_messages_alone_and_is_still_found(monkeypatch):
    secrets, searched = Secrets(), []
    find = secrets.find
    monkeypatch.setattr(secrets, "find", lambda *given: searched.append(given[0]) or find(*given))
    scrubber = Scrubber(secrets)
    cookies = [f"{number:03}a{KEY}" for number in range(50)]
    for cookie in cookies:
        secrets.learn_sent("", [("set-cookie", f"AWSALB={cookie}")])
        scrubber.body(Body.of({"messages": ["the first message"]}))
    assert searched.count("the first message") == 1
    for offset, cookie in enumerate(cookies):
        assert secrets.text(" " * offset + cookie) == " " * offset + PLACEHOLDER


@pytest.mark.parametrize(
    ("word", "matches"), [(KEY, True), ("hello_world", False), ("claude-sonnet-4-5", False)]
)
def test_a_redacted_span_matches_only_a_key_unless_format_1_stored_it(word, matches):
    recorded, sent = f"x = {PLACEHOLDER}", f"x = {word}"
    assert differ_only_in_secrets(recorded, sent, any_word=False) == matches
    assert differ_only_in_secrets(recorded, sent, any_word=True)


@pytest.mark.filterwarnings("ignore:.*a secret was removed")
def test_an_edited_prompt_does_not_get_the_answer_for_a_redacted_key(tape):
    with tape.record():
        send(tape.url, chat("x = AKIA" + "MADEUP0123456789"))
    with pytest.raises(CassetteMiss), tape.replay():
        send(tape.url, chat("x = hello_world"))


def test_a_request_that_format_1_redacted_too_widely_still_replays(tape):
    call = {
        "request": {"method": "POST", "url": URL, "json": chat(f"Deploy to {PLACEHOLDER}")},
        "response": {"status": 200, "json": {}},
    }
    tape.path.write_text(json.dumps({"version": 1, "rates": 1, "calls": [call]}))
    with tape.replay():
        assert send(URL, chat("Deploy to us-east-1")).status == 200


def test_recording_warns_of_a_changed_answer(tape):
    with pytest.warns(UserWarning, match="from the answer in call 1"), tape.record():
        send(tape.url, chat(KEY), headers={"api-key": KEY})


def test_a_value_that_is_too_short_to_search_for_is_named():
    secrets = Secrets(["X-Tenant", "pin"])
    secrets.learn_sent(URL, [("x-tenant", "acme"), ("pin", KEY), ("api-key", "test")])
    [notice] = notices([], secrets)
    assert "X-Tenant" in notice
    assert "acme" not in notice


@pytest.mark.parametrize("name", ["first.py", "second.py"])
def test_a_set_of_the_benchmark(name):
    """Each text is tried as a tool's output and as a streamed answer."""
    root = Path(__file__).parents[2] / "benchmarks"
    if not root.exists():
        pytest.skip("not in a checkout")
    score = runpy.run_path(str(root / "redaction.py"))["score"]
    secrets, harmless = score(root / "redaction_sets" / name, seeds=[0])
    assert len(secrets) > 600
    assert [case for case in secrets + harmless if case[1]] == []


@pytest.mark.parametrize(
    "text",
    [
        "DB_PASSWORD=%s\nLANG=C",
        "client_secret: &shared %s",
        'echo "%s" | docker login -u ci --password-stdin',
        "api_keys:\n  maps: none\n  stripe: %s\nbuild: Hq27xTr9bLm5Xw3cK8",
        '[secrets]\nkey_id = "Hq27xTr9bLm5Xw3cK8"\nstripe = "%s"\n',
        "Config(api_keys={'maps': 'none', 'stripe': '%s'}, build='Hq27xTr9bLm5Xw3cK8')",
        '{"secrets": {"id": "Hq27xTr9bLm5Xw3cK8", "stripe": "%s"}}',
        "Server=db;Password=%s;Encrypt=true",
        'level=warn msg="retry" api_key=%s, attempt=2',
        "\x1b[1mapi_key\x1b[0m=\x1b[32m%s\x1b[0m",
        "&quot;api_key&quot;: &quot;%s&quot;",
        'variable "db_password" {\n  default = "%s"\n}',
        "INSERT INTO users (name, password) VALUES ('ana', '%s');",
        "next=https%%3A%%2F%%2Fa.test%%3Ftoken%%3D%s%%26page%%3D2",
        'It said {\\"out\\": \\"caf\\u00e9\\ntoken: %s\\n\\"} and stopped',
        '{"Name": "/prod/db/password", "Type": "SecureString", "Value": "%s"}',
        "cmake -DVENDOR_KEY=%s ..",
        '{"api_key": {"value": "%s", "name": "production"}}',
        '{"api_key": {"name": "production", "value": "%s"}}',
    ],
)
def test_only_the_value_goes(text):
    value = "Zq81hTr0" + "pLm4Xw7cK2"
    assert edit_text(text % value, Secrets().find) == text % PLACEHOLDER


@pytest.mark.parametrize("password", ["swordfish", "my_dog_rex", "Oak-Tiger4-Lamp"])
@pytest.mark.parametrize(
    "text",
    [
        "db:\n  password: %s\n  port: 5432",
        "password: >-\n  %s\n",
        "spring.datasource.password=%s\n",
        "<password>%s</password>",
        "psql --password %s --quiet",
        "ENV DB_PASSWORD %s\n",
        "${DB_PASSWORD:=%s}",
        'os.getenv("DB_PASSWORD", "%s")',
        'source.setPassword("%s");',
        '<add value="%s" key="DbPassword"/>',
        "<entry>\n  <value>%s</value>\n  <name>db.password</name>\n</entry>",
        "env:\n  - value: %s\n    name: DB_PASSWORD\n  - value: production\n    name: MODE",
        "[Variable(value='%s', masked=False, key='DB_PASSWORD')]",
        '     3\t  "value": "%s",\n     4\t  "name": "DB_PASSWORD"\n',
        '[{"value": "%s", "tags": {"name": "a"}, "name": "DB_PASSWORD"}, {"value": "marmalade"}]',
        "-DB_PASS=%s\n",
        "\x1b[36mpass\x1b[Kword\x1b[0m: \x1b[35m%s\x1b[0m",
    ],
)
def test_a_password_made_of_words_goes(text, password):
    assert edit_text(text % password, Secrets().find) == text % PLACEHOLDER


@pytest.mark.parametrize(
    "text",
    [
        "echo ${DB_PASSWORD:?missing}",
        "password: |\n  Choose carefully\n",
        "connect(\n    password=first_try\n)",
        f"a=1\\nnext_token={KEY}",
        f"java -Dpublic.key={KEY}",
        f"cmake -DPUBLIC_KEY={KEY}",
        f"-DEDUP_KEY={KEY}",
        "password = value2",
        "connect(password=arg1)",
        "    password: optional database login password\n",
        "DB_PASSWORD=changeme now",
        f'<add value="{KEY}" key="BuildId"/><add key="ApiKey"/>',
        f"name=BUILD value={KEY} name=API_KEY",
        f"- value: {KEY}\n- name: API_KEY",
        f"build:\n  value: {KEY}\nname: API_KEY",
        f'[{{"name": "BUILD", "value": "{KEY}", "key": "password"}}]',
        f'[{{"value": "{KEY}"}}, {{"name": "API_KEY"}}]',
        "To see more, pass `verbosity=1` to it.",
        "private_key = ed25519.Ed25519PrivateKey.from_private_bytes(data)",
        '"ClientSecrets",\n    "AsyncClientSecretsWithStreamingResponse",',
        "password: z.string().min(8),",
        "pytest test_app.py::TestPassword::test_reset2[a-1]",
        "socks5://<username>:<password>@proxy-host",
        '{"logprobs": {"content": [{"token": "abcdefghijklmnopqrstuvwxyz"}]}}',
    ],
)
def test_source_code_stays(text):
    assert edit_text(text, Secrets().find) == text


@pytest.mark.parametrize("password", ["correct horse battery staple", "hunter2 x9!", f"{KEY} b"])
@pytest.mark.parametrize(
    "text",
    [
        "A=1\r\nDB_PASSWORD=%s\r\nB=2",
        "export DB_PASSWORD=%s # rotated",
        "     7\t      - DB_PASSWORD=%s\n",
        "db:\n  password: %s\n  port: 5432",
        "-spring.datasource.password=%s\n",
    ],
)
def test_a_password_with_spaces_goes_to_the_end_of_its_line(text, password):
    assert edit_text(text % password, Secrets().find) == text % PLACEHOLDER
    # So an older cassette, which lacks only the first word, matches what is sent now.
    stored = text % f"{PLACEHOLDER} {password.partition(' ')[2]}"
    assert edit_text(stored, Secrets().find) == text % PLACEHOLDER


@pytest.mark.parametrize(
    "text",
    [
        "PGPASSWORD=%s psql shop",
        "DB_PASSWORD=%s ./deploy --yes",
        "DB_PASSWORD=%s DB_USER=ana",
        "  --password=%s shop",
        "password: %s (rotated)",
        "Password: %s is what you need",
    ],
)
def test_what_follows_a_password_stays(text):
    assert edit_text(text % KEY, Secrets().find) == text % PLACEHOLDER


def test_a_name_at_the_end_of_one_string_says_nothing_about_the_next_field():
    answer = json.dumps(
        [{"text": "Try again with the passphrase:"}, {"id": f"call_{KEY}"}]
    ).encode()
    assert scrubbed({}, [answer])[1] == (answer,)


def test_a_decoded_value_before_its_name():
    def body(secret):
        return {"env": [{"value": secret, "name": "API_KEY"}, {"value": "a1" * 9, "name": "ID"}]}

    assert scrubbed(body(KEY), [])[0] == body(PLACEHOLDER)


@pytest.mark.parametrize("size", [0, 70])
def test_the_last_secret_of_a_dump_is_known_without_its_name(size):
    values = [f"{'Qz7' * size}{KEY}{number:03}" for number in range(300)]

    def body(values):
        dump = "".join(f"token={value}\n" for value in values)
        return {"messages": [f"Was it x{values[-2]}x?", f"{dump}password=swordfish\n{values[-1]}"]}

    secrets = Secrets()
    stored = Scrubber(secrets).body(Body.of(body(values))).value
    expected = json.dumps(body([PLACEHOLDER] * 300)).replace("swordfish", PLACEHOLDER)
    assert stored == json.loads(expected)
    assert secrets.text("A swordfish swims.") == "A swordfish swims."
    assert secrets.find_cut_short(f"It is {values[-1][:-1]}").start == len("It is ")


@pytest.mark.parametrize("content_type", ["text/plain", "application/x-ndjson", SSE])
@pytest.mark.parametrize(
    ("opening", "frame"),
    [
        (": ping\n\n", 'data: {"text": "%s"}\n\n'),
        ("", 'data: "%s"\n\n'),
        ("\ufeff", '{"text": "%s"}\n'),
        ("", '\x1e{"text": "%s"}\n'),
        ("", '{"text": "%s"}'),
        ("", '0:"%s"\n'),
        ("", 'data: {"text": "%s"}\n'),
    ],
)
def test_a_secret_over_json_values_in_a_row(opening, frame, content_type):
    def stream(*texts):
        content = opening + "".join(frame % text for text in texts)
        return tuple(split(framing_of(content_type), content.encode()))

    _, chunks = scrubbed({}, stream(KEY[:5], KEY[5:9], KEY[9:]), content_type, [("api-key", KEY)])
    assert chunks == stream(PLACEHOLDER, "", "")


@pytest.mark.parametrize("filler", ["plain", 'a "]" b', {"a": [1, {"b": "}"}]}, [[[[["deep"]]]]]])
def test_secrets_among_the_many_items_of_a_list(filler):
    def body(secret, password):
        many = [filler] * 60
        items = [*many, {"password": password}, *many, "--password", password, *many]
        return {"text": json.dumps({"rows": items, "tokens": ["a", *["b"] * 60, secret]})}

    assert scrubbed(body(KEY, "swordfish"), [])[0] == body(PLACEHOLDER, PLACEHOLDER)


@pytest.mark.parametrize("how", ["json", "data", "environment"])
def test_a_credential_that_no_stored_request_holds_is_known(how, tmp_path, monkeypatch):
    value = f"{KEY}{how}7"
    with use_cassette(tmp_path / "tape.llm.json", "replay") as cassette:
        if how == "environment":
            with monkeypatch.context() as patch:
                patch.setenv("SHOP_TOKEN", value)
        else:
            with socket.socket() as closed:
                closed.bind(("127.0.0.1", 0))
                url = f"http://127.0.0.1:{closed.getsockname()[1]}/login"
                with pytest.raises(httpx.ConnectError):
                    httpx.post(url, trust_env=False, **{how: {"client_secret": value}})
    assert not cassette.calls
    assert scrubber_for([]).secrets.text(f"saw {value}") == f"saw {PLACEHOLDER}"


def test_a_known_key_in_a_stream_that_was_cut_short():
    secrets = Secrets()
    secrets.learn_sent(URL, [("api-key", KEY)])
    chunks = events({"text": f"It is {KEY[:6]}"}, {"text": KEY[6:12]})
    response = Response(200, {"content-type": SSE}, chunks, cut=True)
    [clean] = Scrubber(secrets).exchanges([Exchange(Request("GET", URL), response)])
    assert clean.response.chunks == events({"text": f"It is {PLACEHOLDER}"}, {"text": ""})


def test_a_private_key_that_a_log_prefixes_and_cuts_short_loses_every_line():
    rng = random.Random(0)
    lines = [base64.b64encode(rng.randbytes(48)).decode() for _ in range(8)]
    log = "".join(f"worker says {line}\n" for line in ["-----BEGIN PRIVATE" + " KEY-----", *lines])
    body, _ = scrubbed(chat(log), [])
    assert body["messages"][-1]["content"].splitlines()[1:] == [f"worker says {PLACEHOLDER}"] * 8
