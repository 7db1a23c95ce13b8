"""Beside tools that patch the same things. Each runs in a process of its own."""

import pytest

OTEL = """
    import httpx
    import app
    from opentelemetry.instrumentation.httpx import HTTPXClientInstrumentor
    from opentelemetry.sdk.trace import TracerProvider
    from opentelemetry.sdk.trace.export import SimpleSpanProcessor
    from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

    spans, provider = InMemorySpanExporter(), TracerProvider()
    provider.add_span_processor(SimpleSpanProcessor(spans))
    instrumentor = HTTPXClientInstrumentor()

    def instrument():
        instrumentor.instrument(tracer_provider=provider)

    def one_client():
        instrumentor.instrument_client(app.client, tracer_provider=provider)

    {at_import}

    @pytest.fixture(scope="{scope}")
    def traced():
        {in_a_fixture}
        yield
        if "{scope}" == "function":
            instrumentor.uninstrument()

    @pytest.mark.parametrize("turn", range(3))
    def test_it(llm_cassette, traced, turn):
        spans.clear()
        ask()
        assert len(spans.get_finished_spans()) == len(llm_cassette.calls) == 1
"""


@pytest.mark.parametrize(
    ("at_import", "scope", "in_a_fixture"),
    [
        ("instrument()", "module", "pass"),
        ("one_client()", "module", "pass"),
        ("", "module", "instrument()"),
        ("", "module", "one_client()"),
        ("", "function", "instrument()"),
    ],
)
def test_opentelemetry_gives_the_same_spans_whenever_it_was_installed(
    project, at_import, scope, in_a_fixture
):
    project.tests(OTEL.format(at_import=at_import, scope=scope, in_a_fixture=in_a_fixture))
    project.round_trip(passed=3, subprocess=True)


def test_greenlets_finish_in_their_recorded_order(project):
    project.file("conftest.py", "from gevent import monkey\nmonkey.patch_all(ssl=False)")
    project.tests("""
        import gevent

        def test_it(llm_cassette):
            done = gevent.iwait([gevent.spawn(ask, prompt) for prompt in "abcdef"])
            ask(" ".join(each.get()[-1] for each in done))
    """)
    project.round_trip(passed=1, subprocess=True)


def test_a_miss_is_explained_with_no_blocking_call_on_the_event_loop(project):
    project.tests("""
        import asyncio, contextlib, httpx
        from blockbuster import blockbuster_ctx

        async def app(client):
            with contextlib.suppress(Exception):
                await client.post(URL, json=body("a"))

        def test_it(llm_cassette):
            client = httpx.AsyncClient()
            with blockbuster_ctx():
                asyncio.run(app(client))
    """)
    result = project.run(subprocess=True)
    result.assert_outcomes(failed=1)
    result.stdout.fnmatch_lines(["Cassette miss: no cassette yet", "  from      test_it.py:*"])


def test_a_child_is_started_with_no_blocking_call_on_the_event_loop(project):
    project.tests("""
        import asyncio, sys
        from blockbuster import blockbuster_ctx

        async def app():
            child = await asyncio.create_subprocess_exec(sys.executable, "-c", "")
            return await child.wait()

        def test_it(llm_cassette):
            with blockbuster_ctx():
                assert asyncio.run(app()) == 0
    """)
    project.run(subprocess=True).assert_outcomes(passed=1)
