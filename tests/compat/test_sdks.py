"""Each suite records against the stand-in provider, then replays with no server and no key."""

from pathlib import Path

import pytest

from pytest_cassette_llm.cassette.key_variables import PROVIDER_CREDENTIALS, SHARED_CREDENTIALS
from tests.support.project import KEY

SUITES = sorted((Path(__file__).parent / "suites").glob("with_*.py"))


@pytest.mark.parametrize("suite", SUITES, ids=lambda path: path.stem.removeprefix("with_"))
def test_a_suite_records_and_replays(project, monkeypatch, suite):
    project.file("test_it.py", suite.read_text("utf-8"))
    with monkeypatch.context() as patch:
        for name in PROVIDER_CREDENTIALS | SHARED_CREDENTIALS:
            if name.endswith(("_API_KEY", "_ACCESS_KEY", "_KEY_ID")):
                patch.setenv(name, KEY)
        recorded = project.record(subprocess=True)
    calls = len(project.server.seen)
    assert calls > 1
    recorded.assert_outcomes(passed=calls)
    cassettes = project.cassettes()
    assert len(cassettes) == calls
    assert not any(KEY.encode() in content for content in cassettes.values())
    project.server.stop()
    replayed = project.run(subprocess=True)
    replayed.assert_outcomes(passed=calls)
    replayed.stdout.fnmatch_lines([f"*{calls} calls replayed*"])


def test_a_miss_under_langchain_s_ainvoke_is_the_headline(project):
    project.tests("""
        from langchain_openai import ChatOpenAI

        async def test_it(llm_cassette):
            await ChatOpenAI(model="gpt-4o-mini").ainvoke("Hi")
    """)
    result = project.run("-rf", subprocess=True)
    result.assert_outcomes(failed=1)
    result.stdout.fnmatch_lines(["*--llm-record*", "FAILED test_it.py::test_it - *Cassette miss*"])
    assert project.server.seen == []
