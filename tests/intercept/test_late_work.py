"""Work that outlives its test, and what the safety net does beside other traffic."""

import contextlib
import queue
import socket
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from importlib.machinery import ModuleSpec
from types import ModuleType, SimpleNamespace

import pytest
import requests
import urllib3

from pytest_cassette_llm import CassetteMiss, use_cassette
from tests.support.stacks import STACKS, chat


@pytest.mark.parametrize("mode", ["replay", "record"])
@pytest.mark.parametrize("then", ["nothing", "another cassette"])
def test_a_queued_job_is_refused_once_its_cassette_has_ended(tape, tmp_path, mode, then):
    original, go = urllib3.HTTPConnectionPool._make_request, threading.Event()
    with ThreadPoolExecutor(1) as pool, contextlib.ExitStack() as stack:
        with use_cassette(tape.path, mode):
            pool.submit(go.wait, 20)
            late = pool.submit(requests.post, tape.url, json=chat())
            own_server = pool.submit(requests.get, f"{tape.server.url}/orders")
            assert pool.submit(print).cancel()
        if then == "another cassette":
            stack.enter_context(use_cassette(tmp_path / "next.llm.json", "record"))
        go.set()
        with pytest.raises(CassetteMiss, match=r"queued while it\.llm\.json was in use"):
            late.result()
        assert own_server.result().ok
        # The worker itself belongs to no test.
        assert pool.submit(requests.post, tape.url, json=chat()).result().ok
    assert [seen.path for seen in tape.server.seen] == ["/orders", "/v1/chat/completions"]
    assert urllib3.HTTPConnectionPool._make_request is original


def test_a_thread_of_an_earlier_test_serves_the_running_one(tape, tmp_path):
    urls = queue.Queue()
    with use_cassette(tmp_path / "earlier.llm.json"):
        thread = threading.Thread(target=lambda: requests.post(urls.get(), json=chat()))
        thread.start()
    with tape.record():
        urls.put(tape.url)
        thread.join()
    assert len(tape.calls) == 1


def test_work_that_a_finished_test_s_thread_hands_on_is_still_left_over(project):
    project.load_only()
    project.tests(
        """
        import asyncio, threading, anyio.to_thread, pytest
        from app import ask

        ways = {
            "anyio": lambda: anyio.run(anyio.to_thread.run_sync, ask),
            "asyncio": lambda: asyncio.run(asyncio.to_thread(ask)),
        }
        threads = {}

        def work(way, go):
            go.wait(20)
            try:
                ways[way]()
            except BaseException:
                pass

        def finish(way):
            go, thread = threads[way]
            go.set()
            thread.join()

        def test_first(llm_cassette):
            for way in ways:
                go = threading.Event()
                threads[way] = go, threading.Thread(target=work, args=(way, go))
                threads[way][1].start()

        def test_plain(): finish("anyio")
        def test_taped(llm_cassette): finish("asyncio")
        """
    )
    result = project.run("--llm-record")
    result.stdout.fnmatch_lines(["*test_taped has a call from a thread that *test_first*"])
    assert len(project.server.seen) == 1


def test_no_model_call_leaves_between_tests_or_at_exit(project):
    project.load_only()
    project.file(
        "conftest.py",
        f"""
        import atexit, contextlib
        from app import ask, post

        def stray(when):
            post({{}}, "{project.server.url}/results")
            with contextlib.suppress(BaseException):
                ask(when)

        atexit.register(stray, "at exit")

        def pytest_runtest_logfinish(nodeid):
            if "taped" in nodeid:
                stray("between tests")
        """,
    )
    project.tests("""
        def test_taped(llm_cassette): pass
        def test_plain(): ask("left alone")
    """)
    result = project.run(subprocess=True)
    result.assert_outcomes(passed=2)
    result.stdout.fnmatch_lines(["*refused outside any test's cassette: 1. POST *no test was run*"])
    sent = [seen.json for seen in project.server.seen]
    assert sent == [{}, chat("left alone"), {}]


def test_a_program_is_left_alone_after_it_has_run_pytest(project, tape):
    project.tests("def test_taped(llm_cassette): pass")
    project.run().assert_outcomes(passed=1)
    assert requests.post(tape.url, json=chat()).ok


@pytest.mark.parametrize("stack", ["httpx", "requests", "aiohttp"])
def test_a_request_that_passes_through_opens_the_net_for_itself_only(tape, fake_resolver, stack):
    send, refused = STACKS[stack], []

    def connect():
        try:
            socket.create_connection(("llm.example.test", 443)).close()
        except CassetteMiss as miss:
            refused.append(miss)

    # The server's thread tries its connection while the request is still being sent.
    tape.server.will(lambda seen: connect() or tape.server.usual(seen))
    block = use_cassette(tape.path, ignore_hosts=["ours.example.test"], proxy=False)
    with pytest.raises(CassetteMiss, match=r"llm\.example\.test:443"), block:
        send("http://ours.example.test/v1/chat/completions", proxy="http://proxy.example.test:3128")
    assert len(refused) == 1
    assert set(fake_resolver) == {"proxy.example.test"}


@pytest.fixture
def grpc(monkeypatch):
    """A module that only notes the channels that it is asked for."""
    fake = ModuleType("grpc")
    fake.__spec__ = ModuleSpec("grpc", loader=object())
    fake.opened = []
    fake.secure_channel = lambda target, credentials=None: fake.opened.append(target)
    fake.aio = SimpleNamespace(insecure_channel=lambda target: fake.opened.append(target))
    monkeypatch.setitem(sys.modules, "grpc", fake)
    return fake


@pytest.mark.parametrize(
    "target",
    ["generativelanguage.googleapis.com", "dns:///us-east5-aiplatform.googleapis.com:443"],
)
def test_a_replay_refuses_a_grpc_channel_to_a_provider(tape, grpc, target):
    with pytest.raises(CassetteMiss, match="gRPC channel"), use_cassette(tape.path):
        grpc.secure_channel(target, None)
    with pytest.raises(CassetteMiss, match="gRPC channel"), use_cassette(tape.path):
        grpc.aio.insecure_channel(target=target)
    assert not grpc.opened


def test_other_grpc_channels_are_left_alone(tape, grpc):
    with use_cassette(tape.path, ignore_hosts=["api.x.ai"]):
        grpc.secure_channel("firestore.googleapis.com:443")
        grpc.secure_channel("api.x.ai:443")
    with tape.record():
        grpc.secure_channel("aiplatform.googleapis.com:443")
    assert len(grpc.opened) == 3
