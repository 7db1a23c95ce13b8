"""The options of `use_cassette`, and its use as a decorator."""

import asyncio
import sys
import unittest
import uuid

import pytest
import requests

from pytest_cassette_llm import CassetteError, CassetteMiss, use_cassette
from pytest_cassette_llm.cassette.storage import path_to_show
from tests.support.stacks import chat


def ask(tape, prompt="Hi", **more):
    answer = requests.post(tape.url, json=chat(prompt, **more)).json()
    return answer["choices"][0]["message"]["content"]


@pytest.mark.parametrize(
    ("options", "change"),
    [
        ({"match": "sequence"}, {"prompt": "Bye"}),
        ({"match": ["model"]}, {"prompt": "Bye"}),
        ({"ignore_fields": ["user"]}, {"user": "ana"}),
        ({"ignore_patterns": "Hi|Bye"}, {"prompt": "Bye"}),
    ],
)
def test_an_option_lets_a_changed_request_match(tape, options, change):
    with tape.record():
        ask(tape)
    with pytest.raises(CassetteMiss), tape.replay():
        ask(tape, **change)
    with use_cassette(tape.path, **options):
        assert ask(tape, **change) == "Answer 1 to: Hi"


def test_variables_secrets_and_repeats(tape):
    old, new = str(uuid.uuid4()), str(uuid.uuid4())
    options = {"variables": ["uuid"], "secrets": ["badge"], "allow_repeats": True}
    with use_cassette(tape.path, "record", **options):
        ask(tape, old, badge="made-up-badge-123")
    assert old not in tape.text
    assert "made-up-badge" not in tape.text
    with use_cassette(tape.path, **options):
        answers = [ask(tape, new, badge="made-up-badge-456") for _ in range(2)]
    assert answers == [f"Answer 1 to: {new}"] * 2


def test_an_ignored_host_passes_through(tape):
    with use_cassette(tape.path, ignore_hosts=["127.0.0.*"]):
        assert ask(tape) == "Answer 1 to: Hi"


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"match": "fuzzy"}, "is unknown"),
        ({"pace": -1}, "pace is -1"),
        ({"secrets": 3}, "secrets is 3"),
        ({"ignore_hosts": ["http://x.test/"]}, "is not a host"),
    ],
)
def test_a_bad_option(tape, options, message):
    with pytest.raises(CassetteError, match=message), use_cassette(tape.path, **options):
        pass


def _plain(decorate, tape):
    return decorate(lambda: ask(tape))()


def _coroutine(decorate, tape):
    @decorate
    async def app():
        await asyncio.sleep(0)
        return ask(tape)

    return asyncio.run(app())


def _generator(decorate, tape):
    @decorate
    def app():
        yield ask(tape)

    return "".join(app())


def _async_generator(decorate, tape):
    @decorate
    async def app():
        yield ask(tape)

    async def read():
        return "".join([each async for each in app()])

    return asyncio.run(read())


@pytest.mark.parametrize("run", [_plain, _coroutine, _generator, _async_generator])
def test_a_decorated_function_runs_in_the_cassette_each_time(tape, run):
    answers = [run(tape.record(), tape)]
    decorate = tape.replay()
    answers += [run(decorate, tape), run(decorate, tape)]
    assert answers == ["Answer 1 to: Hi"] * 3


def test_the_body_of_an_async_unittest_runs(tape):
    class Case(unittest.IsolatedAsyncioTestCase):
        @use_cassette(tape.path)
        async def test_it(self):
            self.fail("the body ran")

    [(_, text)] = Case("test_it").run().failures
    assert "the body ran" in text


@pytest.mark.skipif(sys.platform == "win32", reason="Windows can't delete the working directory")
def test_a_path_is_shown_though_the_working_directory_is_gone(tmp_path, monkeypatch):
    (tmp_path / "gone").mkdir()
    monkeypatch.chdir(tmp_path / "gone")
    (tmp_path / "gone").rmdir()
    assert path_to_show(tmp_path / "a.llm.json") == str(tmp_path / "a.llm.json")
