"""An agent records and replays beside tools that patch threads, loops, clocks and files."""

import json
import textwrap

import pytest

AGENT = """
    import asyncio, os
    from concurrent.futures import ThreadPoolExecutor, as_completed

    import openai


    def request(prompt, **more):
        return {"model": "gpt-4o-mini", "messages": [{"role": "user", "content": prompt}], **more}


    def with_threads():
        with openai.OpenAI() as client, ThreadPoolExecutor(3) as pool:
            def ask(prompt):
                stream = client.chat.completions.create(**request(prompt, stream=True))
                return "".join(part.delta.content or "" for chunk in stream for part in chunk.choices)

            jobs = [pool.submit(ask, prompt) for prompt in ("draft", "draft", "outline")]
            finished = [job.result() for job in as_completed(jobs)]
            return ask(f"Join {finished} as {[job.result() for job in jobs]}.")


    async def with_tasks():
        async with openai.AsyncOpenAI() as client:
            async def ask(prompt):
                return (await client.chat.completions.create(**request(prompt))).choices[0].message.content

            tasks = [asyncio.create_task(ask(prompt)) for prompt in ("draft", "draft", "outline")]
            finished = [await task for task in asyncio.as_completed(tasks)]
            return await ask(f"Join {finished} as {[task.result() for task in tasks]}.")
"""  # noqa: E501
TESTS = """
    import agent
    from conftest import run

    @pytest.mark.llm_budget(calls=4)
    def test_threads(llm_cassette, tool):
        assert "Join" in agent.with_threads()

    def test_tasks(llm_cassette, tool):
        assert "Join" in run(agent.with_tasks())
        assert llm_cassette.calls[0].estimate
"""
SENTRY = """
    import sentry_sdk, sentry_sdk.transport
    from sentry_sdk.integrations.openai import OpenAIIntegration

    sent = []

    class Kept(sentry_sdk.transport.Transport):
        def capture_envelope(self, envelope):
            sent.append(envelope)

    def start():
        sentry_sdk.init(
            "http://key@127.0.0.1/1", transport=Kept, traces_sample_rate=1,
            auto_enabling_integrations=False, integrations=[OpenAIIntegration()],
        )

    {at_import}

    @pytest.fixture
    def tool():
        {in_a_fixture}
        sent.clear()
        yield
        sentry_sdk.flush()
        assert sent
"""
LIMIT = "-o", "faulthandler_timeout=120", "-o", "faulthandler_exit_on_timeout=true"
# Each conftest defines the fixture `tool`, and may replace `run`.
TOOLS = {
    "sentry at import": SENTRY.format(at_import="start()", in_a_fixture="pass"),
    "sentry in a fixture": SENTRY.format(at_import="", in_a_fixture="start()"),
    "opentelemetry": """
        from opentelemetry.instrumentation.threading import ThreadingInstrumentor
        from opentelemetry.sdk.trace import TracerProvider
        from opentelemetry.trace import get_current_span
        from concurrent.futures import ThreadPoolExecutor

        ThreadingInstrumentor().instrument()

        @pytest.fixture
        def tool():
            tracer = TracerProvider().get_tracer("agent")
            with tracer.start_as_current_span("run") as span, ThreadPoolExecutor(1) as pool:
                yield
                assert pool.submit(get_current_span).result() is span
    """,
    "gevent": """
        from gevent import monkey

        monkey.patch_all(ssl=False)

        @pytest.fixture
        def tool():
            assert monkey.is_module_patched("threading")
    """,
    "uvloop": """
        from uvloop import run

        @pytest.fixture
        def tool(): pass
    """,
    "freezegun": """
        import freezegun

        @pytest.fixture
        def tool():
            with freezegun.freeze_time("2001-01-01"):
                yield
    """,
    "time-machine": """
        @pytest.fixture
        def tool(time_machine):
            time_machine.move_to("2001-01-01", tick=False)
    """,
    **{
        f"pyfakefs's {fixture}": f"""
            import platform

            platform.platform()  # The SDK would run `uname`, but pyfakefs fakes its pipes.

            @pytest.fixture
            def tool({fixture}):
                yield
                assert not {fixture}.exists(__file__)
        """
        for fixture in ("fs", "fs_module")
    },
}


@pytest.mark.parametrize("tool", TOOLS)
def test_an_agent_records_and_replays(project, tool):
    project.load_only("pytest_asyncio.plugin", "pyfakefs.pytest_plugin", "time_machine")
    project.file(
        "conftest.py", "import pytest\nfrom asyncio import run\n" + textwrap.dedent(TOOLS[tool])
    )
    project.file("agent.py", AGENT)
    project.tests(TESTS)
    project.round_trip("--llm-report=report.json", *LIMIT, passed=2, subprocess=True)
    dates = [json.loads(file)["calls"][0]["recorded_at"] for file in project.cassettes().values()]
    assert [date > "2002" for date in dates] == [True, True]
    assert (project.path / "report.json").exists()


def test_a_block_beside_pyfakefs_keeps_its_cassette_on_the_real_disk(project):
    project.load_only("pytest_asyncio.plugin", "pyfakefs.pytest_plugin")
    project.tests("""
        import os, pytest_cassette_llm

        def test_it(fs):
            path = os.path.join(os.path.dirname(__file__), "block.llm.json")
            mode = "record" if "OPENAI_API_KEY" in os.environ else "replay"
            with pytest_cassette_llm.use_cassette(path, mode) as cassette:
                ask()
                assert cassette.calls[0].estimate
            assert not os.path.exists(path)
    """)
    project.round_trip(passed=1, subprocess=True)
    assert list(project.cassettes()) == ["block.llm.json"]


def test_starting_a_child_or_estimating_leaves_pyfakefs_on(project):
    project.load_only("pytest_asyncio.plugin", "pyfakefs.pytest_plugin")
    project.tests("""
        import subprocess
        from unittest import mock

        def test_it(llm_cassette, fs):
            ask()
            with mock.patch.object(fs.patcher, "pause", side_effect=AssertionError):
                with pytest.raises(TypeError, match="bufsize"):
                    subprocess.Popen(["true"], bufsize="none")
                assert llm_cassette.calls[0].estimate
    """)
    project.round_trip(passed=1, subprocess=True)


def test_pyfakefs_stays_paused_until_the_last_thread_is_done(project):
    project.load_only("pytest_asyncio.plugin", "pyfakefs.pytest_plugin")
    project.tests("""
        import os
        from pytest_cassette_llm._real import real_files

        def test_it(fs):
            first, second = real_files(), real_files()
            first.__enter__()
            with second:
                first.__exit__()
                assert os.path.exists(__file__)
            assert not os.path.exists(__file__)
    """)
    project.run(subprocess=True).assert_outcomes(passed=1)


def test_a_miss_beside_pyfakefs_is_explained(project):
    project.load_only("pytest_asyncio.plugin", "pyfakefs.pytest_plugin")
    project.tests("def test_it(llm_cassette, fs): ask('Name a hill.')")
    project.record(subprocess=True).assert_outcomes(passed=1)
    project.tests("def test_it(llm_cassette, fs): ask('Name a river.')")
    result = project.run(subprocess=True)
    result.assert_outcomes(failed=1)
    result.stdout.fnmatch_lines(["*hill*"])
