"""A patched function is still what mocks, pickle and other tools take it for."""

import asyncio
import importlib
import inspect
import os
import pickle
import re
import socket
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from types import ModuleType
from unittest import mock

import httpx
import pytest

from pytest_cassette_llm import use_cassette
from pytest_cassette_llm.intercept import activation
from pytest_cassette_llm.intercept.patches import Patches, UnsupportedLibrary
from pytest_cassette_llm.recorder.clock import new_waiter
from tests.support.stacks import STACKS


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
    process = os.getppid()
    patches.wrap(os, "getppid", doubled)

    class Holder:
        function = os.getppid

    assert Holder().function() == pickle.loads(pickle.dumps(os.getppid))() == 2 * process


def test_a_mock_is_left_in_its_place(tape):
    with mock.patch("socket.getaddrinfo") as mocked, use_cassette(tape.path):
        assert socket.getaddrinfo is mocked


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
