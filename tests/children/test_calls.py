"""A child's calls behave as the parent's do."""

import asyncio
import multiprocessing
import multiprocessing.pool
import os
import signal
import subprocess
import sys
import threading
import time
import traceback
import urllib.parse
import urllib.request
from concurrent.futures import ProcessPoolExecutor

import httpx
import pytest
import requests

from pytest_cassette_llm import Cassette, CassetteMiss, use_cassette
from tests.support.platforms import WINDOWS, marking_trio, needs_busy_pool
from tests.support.replies import Reply
from tests.support.stacks import NO_CERTIFICATES, STACKS, chat

pytestmark = pytest.mark.filterwarnings("ignore:This process .* is multi-threaded")
# A fork is much the quickest to start, but only on Linux is it safe in a process with threads.
CONTEXT = multiprocessing.get_context("fork" if sys.platform == "linux" else "spawn")
EVENTS = {"content-type": "text/event-stream"}


def workers(count=1):
    return ProcessPoolExecutor(count, CONTEXT)


def in_a_child(function, *arguments):
    with workers() as pool:
        return pool.submit(function, *arguments).result(60)


def ask(url, prompt="Hi"):
    return requests.post(url, json=chat(prompt)).json()["choices"][0]["message"]["content"]


def _pieces(stack, url):
    return STACKS[stack](url, chat(stream=True)).pieces


@pytest.mark.parametrize("stack", marking_trio(STACKS))
def test_a_stream_replays_in_the_child_and_in_the_parent(tape, stack):
    pieces = tape.same(lambda: in_a_child(_pieces, stack, tape.url))
    assert len(pieces) > 2
    with tape.replay() as cassette:
        assert _pieces(stack, tape.url) == pieces
    assert cassette.calls[0].text == "Answer 1 to: Hi"


def _until_it_breaks(url):
    got = []
    try:
        with httpx.stream("POST", url, json=chat(), verify=NO_CERTIFICATES) as response:
            got.extend(response.iter_bytes())
    except httpx.TransportError as error:
        return got, type(error).__name__


@pytest.mark.parametrize(
    ("reply", "got"),
    [(None, []), (Reply([b"data: 1\n\n"], headers=EVENTS, drop=True), [b"data: 1\n\n"])],
    ids=["before the head", "in the body"],
)
def test_a_broken_connection(tape, reply, got):
    tape.server.will(reply)
    assert tape.same(lambda: in_a_child(_until_it_breaks, tape.url)) == (got, "RemoteProtocolError")


def _with_a_deadline(url):
    async def app():
        async with httpx.AsyncClient(verify=NO_CERTIFICATES) as client:
            await client.post(url, json=chat("first"))
            try:
                await asyncio.wait_for(client.post(url, json=chat("slow")), 0.5)
            except TimeoutError:
                return (await client.post(url, json=chat("again"))).json()["choices"]

    return asyncio.run(app())


@pytest.mark.parametrize("stalls", ["before the head", "in the body"])
def test_a_call_that_the_child_gave_up_on_stalls_again(tape, stalls):
    over = threading.Event()
    slow = Reply([b"data: 1\n\n", lambda: over.wait(20)], headers=EVENTS)
    tape.server.will(tape.server.usual, slow if "body" in stalls else lambda _: over.wait(20))
    assert tape.same(lambda: in_a_child(_with_a_deadline, tape.url))
    over.set()


@needs_busy_pool
def test_many_workers_share_one_file(tape):
    def app():
        with workers(3) as pool:
            return list(pool.map(ask, [tape.url] * 9, "abcdefghi"))

    assert [answer[-1] for answer in tape.same(app)] == list("abcdefghi")
    assert len(tape.calls) == 9


def _with_its_own(path, url):
    with use_cassette(path, "record"):
        return ask(url, "its own"), in_a_child(ask, url, "its child's")


def test_a_child_that_opens_a_cassette_keeps_it(tape, tmp_path):
    own = tmp_path / "own.llm.json"
    with use_cassette(tape.path) as cassette:
        in_a_child(_with_its_own, own, tape.url)
    assert (len(cassette.calls), len(Cassette.load(own).calls)) == (0, 2)


def _swallow_a_refusal():
    with pytest.raises(CassetteMiss):
        urllib.request.urlopen("http://llm.example.test/")


def test_the_safety_net_of_a_child_fails_the_parent(tape, fake_resolver):
    with (
        pytest.raises(CassetteMiss, match=r"llm\.example\.test:80 was refused"),
        use_cassette(tape.path, proxy=False),
    ):
        in_a_child(_swallow_a_refusal)


def _open_a_socket(url):
    from websockets.sync.client import connect

    connect(url).close()


def test_a_websocket_of_a_child_is_refused_while_recording(tape):
    pytest.importorskip("websockets")
    with pytest.raises(CassetteMiss, match="WebSocket in a child process"), tape.record():
        in_a_child(_open_a_socket, f"ws://127.0.0.1:{tape.server.port}/v1/realtime")
    assert not tape.server.seen


def _after(go, url):
    while not go.exists():
        time.sleep(0.01)
    return ask(url)


def test_a_job_stays_with_its_cassette_though_its_worker_is_older(tape, tmp_path):
    go = tmp_path / "go"
    with workers() as pool:
        assert pool.submit(ask, tape.url).result() == "Answer 1 to: Hi"
        with use_cassette(tape.path):
            late = pool.submit(_after, go, tape.url)
        go.touch()
        with pytest.raises(CassetteMiss, match="its job was queued while"):
            late.result()
        assert pool.submit(ask, tape.url).result() == "Answer 2 to: Hi"


def test_a_child_that_is_killed_in_a_stream_leaves_a_whole_file_and_no_thread(tape):
    child = CONTEXT.Process(target=_pieces, args=("httpx", tape.url))
    with tape.record():
        in_a_child(ask, tape.url, "before")
        tape.server.will(Reply([b"data: 1\n\n", child.kill, child.join], headers=EVENTS))
        child.start()
        while child.exitcode is None:
            time.sleep(0.01)
    assert child.exitcode == -(signal.SIGTERM if WINDOWS else signal.SIGKILL)
    assert Cassette.load(tape.path).calls[0].text == "Answer 1 to: before"
    deadline = time.monotonic() + 20
    while _threads_in("_serve", "_take_steps"):
        assert time.monotonic() < deadline
        time.sleep(0.01)


def _threads_in(*functions):
    stacks = map(traceback.extract_stack, sys._current_frames().values())
    ours = [frame.name for stack in stacks for frame in stack if "remote" in frame.filename]
    return set(ours) & set(functions)


@pytest.mark.parametrize("pool", [CONTEXT.Pool, multiprocessing.pool.ThreadPool])
@pytest.mark.parametrize("method", ["apply", "map", "imap", "starmap"])
def test_a_pool_hands_a_miss_to_whoever_waits_though_it_is_older(tape, pool, method):
    arguments = [[tape.url]] if method == "starmap" else [tape.url]
    with (
        pool(1) as workers,
        pytest.raises(CassetteMiss),
        use_cassette(tape.path),
        pytest.raises(CassetteMiss, match="no cassette"),
    ):
        list(getattr(workers, method)(ask, arguments))
    assert not tape.server.seen


def _tell_of_credentials(url, in_environment, sent):
    os.environ["SHOP_TOKEN"] = in_environment
    requests.get(urllib.parse.urljoin(url, "/health"), headers={"x-api-key": sent})
    ask(url, f"The log has {in_environment} and {sent}.")


def test_a_childs_own_credentials_are_not_stored(tape, server):
    credentials = "madeUp0123456789Zq", "madeUp9876543210Xk"
    with pytest.warns(match="a secret was removed"), use_cassette(tape.path, "record") as cassette:
        in_a_child(_tell_of_credentials, f"{server.url}/v1/chat/completions", *credentials)
    assert len(cassette.calls) == 1
    assert "madeUp" not in tape.path.read_text()


def test_a_child_can_pickle_a_patched_function(tape):
    code = "import pickle, socket; pickle.dumps([socket.getaddrinfo, socket.socket.connect])"
    with use_cassette(tape.path):
        assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0
