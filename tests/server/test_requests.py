"""Requests come from `http.client`, which no adapter patches, as they would from any language."""

import contextlib
import gzip
import http.client
import json
import socket
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import urlsplit

import httpx
import openai
import pytest

from pytest_cassette_llm import CassetteMiss, _limits, use_cassette
from pytest_cassette_llm.cassette.redaction.credentials import PLACEHOLDER
from tests.support import replies
from tests.support.project import KEY
from tests.support.server import Server


def body(prompt="Hi", **more):
    return {"model": "gpt-4o-mini", "messages": [{"role": "user", "content": prompt}], **more}


@contextlib.contextmanager
def call(url, value=None, *, method="POST", key=KEY, timeout=10, **headers):
    parts = urlsplit(url)
    connection = http.client.HTTPConnection(parts.netloc, timeout=timeout)
    headers |= {"authorization": f"Bearer {key}", "content-type": "application/json"}
    with contextlib.closing(connection):
        target = url.partition(parts.netloc)[2]
        connection.request(method, target, value and json.dumps(value), headers)
        with connection.getresponse() as response:
            yield response


def post(url, value=None, **options):
    with call(url, value or body(), **options) as response:
        return response.status, response.read()


def raw(url, rest):
    """Send a request's first line and `rest`, and return all that comes back."""
    parts = urlsplit(url)
    with socket.create_connection((parts.hostname, parts.port), timeout=10) as connection:
        connection.sendall(f"POST {parts.path} HTTP/1.1\r\nhost: x\r\n".encode() + rest)
        return b"".join(iter(lambda: connection.recv(65536), b""))


def until(condition):
    deadline = time.monotonic() + 10
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.005)


@pytest.fixture
def url(served, tape):
    return served.url(tape.url)


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("recorded_by", ["server", "process"])
@pytest.mark.parametrize("replayed_by", ["server", "process"])
def test_a_recording_replays_either_way(tape, url, stream, recorded_by, replayed_by):
    def ask(way):
        if way == "server":
            return post(url, body(stream=stream))
        response = httpx.post(tape.url, json=body(stream=stream), verify=False)
        return response.status_code, response.content

    with tape.record():
        live = ask(recorded_by)
    with tape.replay() as cassette:
        assert ask(replayed_by) == live
    assert [each.text for each in cassette.calls] == ["Answer 1 to: Hi"]
    assert len(tape.server.seen) == 1


def test_the_provider_gets_the_key_and_the_file_gets_neither_key_nor_token(tape, url):
    with tape.record():
        post(f"{url}?api-version=1")
    [seen] = tape.server.seen
    assert seen.target == "/v1/chat/completions?api-version=1"
    assert seen.headers["authorization"] == f"Bearer {KEY}"
    assert seen.headers["host"] == urlsplit(tape.url).netloc
    assert KEY not in tape.text
    assert urlsplit(url).path.split("/")[1] not in tape.text


def test_a_patched_client_that_is_pointed_at_the_server_is_recorded_once(tape, served):
    client = openai.OpenAI(base_url=served.url(f"{tape.server.url}/v1"), api_key=KEY)
    with client:
        text = tape.same(
            lambda: client.chat.completions.create(**body()).choices[0].message.content
        )
    assert text == "Answer 1 to: Hi"
    assert len(tape.calls) == 1


def test_a_miss_is_an_error_with_the_diagnosis_that_the_sdk_does_not_retry(tape, served, url):
    with tape.record():
        post(url)
    client = openai.OpenAI(base_url=served.url(f"{tape.server.url}/v1"), api_key=KEY)
    with (
        pytest.raises(CassetteMiss, match="the request changed at") as miss,
        use_cassette(tape.path),
        client,
        pytest.raises(openai.BadRequestError) as error,
    ):
        client.chat.completions.create(**body("Bye"))
    assert error.value.body["message"] == str(miss.value)
    assert error.value.request.headers["x-stainless-retry-count"] == "0"
    assert len(tape.server.seen) == 1


def test_with_no_cassette_on_nothing_is_sent(tape, url):
    status, content = post(url)
    assert (status, tape.server.seen) == (400, [])
    assert b"no cassette is on" in content


def test_a_placeholder_key_is_not_sent_while_recording(tape, url):
    with pytest.raises(CassetteMiss, match=PLACEHOLDER), tape.record():
        assert post(url, key=PLACEHOLDER)[0] == 400
    assert tape.server.seen == []


def test_only_an_address_that_was_given_out_is_served(tape, url):
    root, _, path = url.partition("/0/")
    origin = root.rpartition("/")[0]
    wrong_token = root[:-1] + ("0" if root[-1] != "0" else "1")
    others = f"{origin}/{path}", f"{wrong_token}/0/{path}", f"{root}/1/{path}", f"{root}/0@x/{path}"
    with tape.record():
        assert [post(other)[0] for other in others] == [403] * 4
        as_to_a_proxy = f"POST {tape.url} HTTP/1.1\r\nhost: x\r\n\r\n".encode()
        with socket.create_connection(("127.0.0.1", urlsplit(url).port)) as connection:
            connection.sendall(as_to_a_proxy)
            assert connection.recv(12) == b"HTTP/1.1 403"
    assert tape.server.seen == []


@pytest.mark.parametrize(
    ("rest", "status"),
    [
        (b"x-long: " + b"a" * 70_000, b"431"),
        (b"x-long: " + b"a" * 70_000 + b"\r\n\r\n", b"431"),
        (b"no header " + KEY.encode() + b"\r\n\r\n", b"400"),
    ],
    ids=["unfinished", "finished", "malformed"],
)
def test_a_bad_head_is_refused(url, rest, status):
    answer = raw(url, rest)
    assert answer.startswith(b"HTTP/1.1 " + status)
    assert KEY.encode() not in answer


@pytest.mark.parametrize(
    "rest",
    [b"content-length: 1001\r\n\r\n", b"transfer-encoding: chunked\r\n\r\nffff\r\n" + b"a" * 1001],
    ids=["declared", "chunked"],
)
def test_a_large_body_is_refused_before_its_end_and_fails_the_test(tape, url, monkeypatch, rest):
    monkeypatch.setattr(_limits, "BODY_BYTES", 1000)
    with pytest.raises(CassetteMiss, match="larger than the limit"), tape.record():
        assert raw(url, rest).startswith(b"HTTP/1.1 413")
    assert tape.server.seen == []


def test_a_websocket_is_turned_down_so_that_the_client_can_fall_back(tape, url):
    with tape.record():
        assert post(url, method="GET", upgrade="websocket", connection="upgrade")[0] == 426
        assert post(url)[0] == 200
    assert [seen.method for seen in tape.server.seen] == ["POST"]


def test_one_connection_takes_continue_chunks_and_pipelined_requests(tape, url):
    content = json.dumps(body()).encode()
    first = b"expect: 100-continue\r\ntransfer-encoding: chunked\r\n\r\n"
    first += b"%x\r\n%s\r\n0\r\n\r\n" % (len(content), content)
    second = f"POST {urlsplit(url).path} HTTP/1.1\r\nhost: x\r\nconnection: close\r\n".encode()
    second += b"content-length: %d\r\n\r\n%s" % (len(content), content)
    for use in tape.record, tape.replay:
        with use():
            answer = raw(url, first + second)
        assert answer.startswith(b"HTTP/1.1 100")
        assert answer.index(b"Answer 1") < answer.index(b"Answer 2")


def test_a_large_request_and_a_compressed_answer(tape, url):
    headers = {**replies.JSON, "content-encoding": "gzip"}
    tape.server.will(replies.Reply(gzip.compress(b'{"ok": true}'), headers=headers))
    assert tape.same(lambda: post(url, body("word " * 200_000))) == (200, b'{"ok": true}')


def test_a_frame_is_passed_on_at_once_and_a_hang_up_is_recorded(tape, url):
    over = threading.Event()
    tape.server.will(replies.Reply([b"data: 1\n\n", over.wait, b"data: 2\n\n"], 200, replies.SSE))

    def first_line():
        with call(url, body(stream=True)) as response:
            return response.readline()

    with tape.record() as cassette:
        assert first_line() == b"data: 1\n"
        until(lambda: cassette._session.calls()[0].source.done)
    over.set()
    assert cassette.calls[0].response.cut
    with tape.replay():
        assert first_line() == b"data: 1\n"


def test_a_client_that_timed_out_does_so_again(tape, url):
    over = threading.Event()
    tape.server.will(lambda seen: over.wait() and None)
    with tape.record() as cassette:
        with pytest.raises(TimeoutError):
            post(url, timeout=0.2)
        until(lambda: cassette.calls)
    over.set()
    with tape.replay(), pytest.raises(TimeoutError):
        post(url, timeout=0.2)


def test_a_connection_that_broke_breaks_again(tape, url):
    tape.server.will(replies.Reply([b"data: 1\n\n"], headers=replies.SSE, drop=True))

    def app():
        with pytest.raises(http.client.IncompleteRead) as error:
            post(url, body(stream=True))
        return error.value.partial

    assert tape.same(app) == b"data: 1\n\n"


def test_a_stream_that_outlives_its_test_can_be_read_to_its_end(tape, url):
    over = threading.Event()
    tape.server.will(replies.Reply([b"data: 1\n\n", over.wait, b"data: 2\n\n"], 200, replies.SSE))
    with contextlib.ExitStack() as stack:
        with tape.record():
            response = stack.enter_context(call(url, body(stream=True)))
            response.readline()
        over.set()
        assert response.read() == b"\ndata: 2\n\n"


def test_a_replay_keeps_the_recorded_pace(tape, url):
    tape.server.will(lambda seen: time.sleep(0.2) or tape.server.usual(seen))
    with tape.record():
        post(url)
    with use_cassette(tape.path, pace=1):
        start = time.monotonic()
        post(url)
        assert time.monotonic() - start > 0.15


def test_concurrent_calls_end_in_their_recorded_order(tape, url):
    ended = []

    def late(seen):
        until(lambda: len(tape.server.seen) == 2)
        if seen.json == body("slow"):
            until(lambda: ended)
        return tape.server.usual(seen)

    def ask(prompt):
        post(url, body(prompt))
        ended.append(prompt)

    tape.server.will(late, late)
    with tape.record(), ThreadPoolExecutor() as pool:
        list(pool.map(ask, ["slow", "quick"]))
    with tape.replay() as cassette:
        slow = http.client.HTTPConnection(urlsplit(url).netloc)
        with contextlib.closing(slow):
            slow.request("POST", urlsplit(url).path, json.dumps(body("slow")))
            until(lambda: cassette.calls)
            slow.sock.settimeout(0.05)
            with pytest.raises(TimeoutError):
                slow.sock.recv(1, socket.MSG_PEEK)
            slow.sock.settimeout(10)
            assert b"to: quick" in post(url, body("quick"))[1]
            assert b"to: slow" in slow.getresponse().read()


def test_calls_made_one_after_another_are_stored_in_that_order(tape, url):
    prompts = [f"prompt {number}" for number in (5, 3, 9, 1, 7, 2)]
    with tape.record():
        for prompt in prompts:
            post(url, body(prompt))
    assert sorted(prompts, key=tape.text.index) == prompts
    assert '"caller"' not in tape.text


def test_a_redirect_stays_on_the_server_and_gives_no_key_to_another_origin(tape, url):
    other = Server()
    tape.server.will(replies.as_json({}, 307, location=f"{other.url}/v1/chat/completions"))

    def app():
        with call(url, body()) as response:
            response.read()
        location = response.getheader("location")
        assert urlsplit(location).netloc == urlsplit(url).netloc
        return post(location)

    try:
        assert tape.same(app)[0] == 200
    finally:
        other.stop()
    [seen] = other.seen
    assert "authorization" not in seen.headers


def test_what_is_no_model_call_on_loopback_passes_through(tape, served):
    with use_cassette(tape.path) as cassette:
        assert post(served.url(f"{tape.server.url}/health"), {"a": 1}) == (200, b'{"ok": true}')
    assert cassette.calls == []


def test_an_answer_with_no_body_leaves_the_connection_usable(tape, served):
    tape.store_everything()
    tape.server.will(replies.Reply(b"", 204))
    url = urlsplit(served.url(f"{tape.server.url}/v1/files/1"))

    def app():
        with contextlib.closing(http.client.HTTPConnection(url.netloc, timeout=10)) as connection:
            answers = []
            for method in "DELETE", "GET":
                connection.request(method, url.path)
                response = connection.getresponse()
                answers.append((response.status, response.read()))
            return answers

    assert tape.same(app) == [(204, b""), (200, b'{"ok": true}')]


def test_an_http_1_0_client_gets_no_chunks(tape, url):
    content = json.dumps(body()).encode()
    head = f"POST {urlsplit(url).path} HTTP/1.0\r\ncontent-length: {len(content)}\r\n\r\n"
    with tape.record(), socket.create_connection(("127.0.0.1", urlsplit(url).port)) as connection:
        connection.sendall(head.encode() + content)
        answer = b"".join(iter(lambda: connection.recv(65536), b""))
    assert json.loads(answer.partition(b"\r\n\r\n")[2])["object"] == "chat.completion"


def test_a_call_for_azure_is_not_sent_to_openai(served, tape):
    url = served.url("https://api.openai.com/v1/deployments/m/chat/completions?api-version=1")
    with (
        pytest.raises(CassetteMiss, match="client of Azure has read OPENAI_BASE_URL"),
        tape.record(),
    ):
        assert post(url)[0] == 400
