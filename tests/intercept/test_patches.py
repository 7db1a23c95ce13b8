"""A patched function is still what mocks, pickle and other tools take it for."""

import asyncio
import importlib
import inspect
import multiprocessing
import os
import pickle
import pkgutil
import queue
import re
import signal
import socket
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from types import ModuleType
from unittest import mock

import httpx
import pytest

from pytest_cassette_llm import use_cassette
from pytest_cassette_llm._real import real_now, start_real_thread
from pytest_cassette_llm.intercept import activation
from pytest_cassette_llm.intercept.patches import Patches, UnsupportedLibrary, unfaked
from pytest_cassette_llm.recorder.clock import new_waiter
from tests.support.platforms import needs_fork, needs_signals
from tests.support.stacks import STACKS, chat


@pytest.fixture
def patches():
    patches = Patches()
    yield patches
    patches.undo()


def doubled(original, *args):
    return 2 * original(*args)


def test_an_async_method_stays_async(tape):
    target = httpx.AsyncHTTPTransport, "handle_async_request"
    original = getattr(*target)
    with use_cassette(tape.path):
        assert getattr(*target) is not original
        assert inspect.signature(getattr(*target)) == inspect.signature(original)
        with mock.patch.object(*target) as mocked:
            assert isinstance(mocked, mock.AsyncMock)


def test_static_and_class_methods_keep_their_kind(patches):
    class Library:
        static = staticmethod(lambda number: number)
        of_class = classmethod(lambda cls: cls.__name__)

    patches.wrap(Library, "static", doubled)
    patches.wrap(Library, "of_class", doubled)
    assert (Library().static(2), Library().of_class()) == (4, "LibraryLibrary")


def test_a_builtin_can_be_pickled_and_does_not_become_a_method(patches):
    cores = os.cpu_count()
    patches.wrap(os, "cpu_count", doubled)

    class Holder:
        function = os.cpu_count

    assert Holder().function() == pickle.loads(pickle.dumps(os.cpu_count))() == 2 * cores


def test_a_mock_is_left_in_its_place(tape):
    with mock.patch("socket.getaddrinfo") as mocked, use_cassette(tape.path):
        assert socket.getaddrinfo is mocked


def test_a_native_method_can_be_pickled(patches):
    patches.wrap(socket.socket, "fileno", doubled)
    assert pickle.loads(pickle.dumps(socket.socket.fileno)) is socket.socket.fileno


@pytest.mark.parametrize("name", ["socket.socket", "ssl.SSLContext", "aiohttp.ClientSession"])
def test_a_function_may_stand_for_a_class(tape, name):
    def fake():
        return "fake"

    with mock.patch(name, fake), use_cassette(tape.path):
        assert pkgutil.resolve_name(name)() == "fake"


@pytest.mark.parametrize(
    "name",
    ["httpx.Client", "httpx.AsyncClient", "httpx.HTTPTransport", "httpx.Response"],
)
def test_a_real_client_is_recorded_while_a_class_is_faked(tape, name):
    def ask():
        with mock.patch(name):
            return client.post(tape.url, json=chat()).text

    with httpx.Client(verify=False) as client:
        tape.same(ask)
    assert len(tape.calls) == 1


def test_the_date_is_real_while_its_class_is_faked():
    with mock.patch("datetime.datetime"):
        now = real_now()
    assert now.timestamp() == pytest.approx(time.time(), abs=3600)


def test_a_package_gives_its_own_class_though_it_is_faked_from_the_start():
    real = httpx.Client
    with mock.patch("httpx.Client", type("Client", (real,), {})):
        assert unfaked.__wrapped__(httpx).Client is real


def test_a_job_may_raise_anything_for_an_attribute(tape):
    class Tool(dict):
        __getattr__ = dict.__getitem__
        __call__ = dict.__len__

    with use_cassette(tape.path), ThreadPoolExecutor(1) as pool:
        assert pool.submit(Tool()).result() == 0


@needs_signals
def test_our_threads_take_no_signals():
    masks, own = queue.SimpleQueue(), signal.pthread_sigmask(signal.SIG_BLOCK, [])
    start_real_thread(lambda: masks.put(signal.pthread_sigmask(signal.SIG_BLOCK, [])))
    assert masks.get(timeout=30) >= {signal.SIGTERM, signal.SIGINT, signal.SIGUSR1}
    assert signal.pthread_sigmask(signal.SIG_BLOCK, []) == own


@needs_fork
@pytest.mark.filterwarnings("ignore:This process .* is multi-threaded")
def test_sigterm_ends_a_fork_of_a_recording(tape):
    with tape.record():
        child = multiprocessing.get_context("fork").Process(target=sum, args=(range(10**12),))
        child.start()
        child.terminate()
        child.join(30)
        child.kill()
        assert child.exitcode == -signal.SIGTERM
        assert signal.SIGTERM not in signal.pthread_sigmask(signal.SIG_BLOCK, [])


@pytest.mark.parametrize("stub", [mock.MagicMock, ModuleType, lambda name: None])
def test_a_stub_in_sys_modules_is_no_library(tape, monkeypatch, stub):
    for library in "grpc", "trio", "uvloop", "respx", "mcp", "anthropic", "msal_extensions":
        assert library in activation._ADAPTERS
        monkeypatch.setitem(
            sys.modules, library, stub(library) if stub is ModuleType else stub(None)
        )
    tape.same(lambda: STACKS["aiohttp"](tape.url).text)
    assert len(tape.calls) == 1


@pytest.mark.parametrize(
    ("library", "owner", "method"),
    [
        ("anthropic", "CredentialsFile", "_atomic_write_credentials"),
        ("botocore.credentials", "JSONFileCache", "__setitem__"),
    ],
)
def test_a_replay_stops_if_it_cannot_protect_a_saved_login(
    tape, monkeypatch, library, owner, method
):
    module = pytest.importorskip(library)
    monkeypatch.delattr(getattr(module, owner), method)
    with pytest.raises(UnsupportedLibrary, match=f"{method}.*real login"), use_cassette(tape.path):
        pass
    monkeypatch.delattr(module, owner)
    with pytest.raises(UnsupportedLibrary, match=owner), use_cassette(tape.path):
        pass


def test_a_wait_ends_though_the_loops_clock_stands_still(monkeypatch):
    async def wait():
        monkeypatch.setattr(asyncio.get_running_loop(), "time", lambda: 0)
        waiter = new_waiter(sync=False)
        timed_out = await waiter.wait(0.01)
        waiter.wake()
        return timed_out, await waiter.wait(60)

    assert asyncio.run(wait()) == (False, True)


def test_a_library_that_another_thread_is_importing_is_waited_for(tape, tmp_path, monkeypatch):
    source = "import sys, time\nsys.begun.set()\ntime.sleep(0.1)\nclass Loop(sys.loop): pass"
    (tmp_path / "uvloop.py").write_text(source)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "begun", threading.Event(), raising=False)
    monkeypatch.setattr(sys, "loop", asyncio.BaseEventLoop, raising=False)
    with mock.patch.dict(sys.modules), ThreadPoolExecutor(1) as pool:
        sys.modules.pop("uvloop", None)
        importing = pool.submit(importlib.import_module, "uvloop")
        sys.begun.wait(10)
        with use_cassette(tape.path):
            assert "create_task" in vars(importing.result().Loop)


def test_the_manual_names_every_patch(tape):
    for library in "aiohttp", "urllib3", "websockets.sync.client", "multiprocessing.pool":
        importlib.import_module(library)
    page = (Path(__file__).parents[2] / "docs" / "how-it-works.md").read_text("utf-8")
    with use_cassette(tape.path):
        names = {name for _, name in activation._patches._made} - {"__wrapped__"}
    assert len(names) > 20
    assert [name for name in names if not re.search(rf"[`.]{name}`", page)] == []
