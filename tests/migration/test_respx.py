"""A matching respx route wins and is not recorded. Everything else goes to the cassette."""

import asyncio
import gzip

import httpx
import httpx2
import openai
import pytest
import respx

from tests.support import replies

BODY = {"model": "m", "messages": [{"role": "user", "content": "Hi"}]}
CHAT = {"path": "/v1/chat/completions"}


@pytest.fixture(params=[httpx, httpx2], ids=["httpx", "httpx2"])
def library(request):
    return request.param


@pytest.fixture(params=["sync", "async"])
def post(request, library, tape):
    async def asynchronous(url):
        async with library.AsyncClient(verify=False) as client:
            return await client.post(url, json=BODY)

    def send(url=tape.url):
        if request.param == "async":
            return asyncio.run(asynchronous(url))
        return library.post(url, json=BODY, verify=False)

    return send


@pytest.mark.parametrize("using", ["httpcore", "httpx"])
def test_faults_and_then_the_recorded_answer(tape, post, library, using):
    def app():
        with respx.mock(using=using) as router:
            faults = [httpx.Response(429, text="slow"), httpx.ReadTimeout, httpx.Response(500)]
            route = router.post(**CHAT).mock(side_effect=faults)
            first = post()
            with pytest.raises(library.ReadTimeout) as raised:
                post()
            assert raised.value.request.url == tape.url
            assert isinstance(first, library.Response)
            assert (first.status_code, first.text, post().status_code) == (429, "slow", 500)
            assert route.calls[0].response.text == "slow"
            assert b'"Hi"' in route.calls[1].request.content
            answer = post().json()["choices"][0]["message"]["content"]
            assert route.call_count == 3
            return answer

    assert tape.same(app) == "Answer 1 to: Hi"
    assert [call["response"]["status"] for call in tape.calls] == [200]


def test_what_matches_no_route_goes_to_the_cassette(tape, post):
    def app():
        with respx.mock(assert_all_mocked=True) as router:
            router.post("https://weather.test/today").respond(json={"sky": "blue"})
            return post("https://weather.test/today").json(), post().json()["usage"]

    assert tape.same(app)[0] == {"sky": "blue"}
    assert len(tape.calls) == len(tape.server.seen) == 1


def test_a_pass_through_route_is_counted_and_goes_to_the_cassette(tape, post):
    def app():
        with respx.mock as router:
            route = router.post(**CHAT).pass_through()
            return post().status_code, route.call_count

    assert tape.same(app) == (200, 1)
    assert len(tape.calls) == 1


def test_a_mocked_body_is_decoded_once(tape, post):
    with tape.replay(), respx.mock as router:
        router.post().respond(content=gzip.compress(b"hi"), headers={"content-encoding": "gzip"})
        assert (post().text, post().text) == ("hi", "hi")


def test_a_mocked_stream_breaks_midway(tape, post, library):
    class Breaks(httpx.SyncByteStream, httpx.AsyncByteStream):
        def __iter__(self):
            yield b"data: 1\n\n"
            raise httpx.ReadError("gone")

        async def __aiter__(self):
            for chunk in self:
                yield chunk

    with tape.replay(), respx.mock as router:
        router.post().respond(stream=Breaks(), headers=replies.SSE)
        with pytest.raises(library.ReadError, match="gone"):
            post()


def test_any_other_exception_is_raised_as_it_is(tape, post):
    with tape.replay(), respx.mock as router:
        router.post().mock(side_effect=KeyError("mine"))
        with pytest.raises(KeyError, match="mine"):
            post()


def test_an_async_side_effect(tape, library):
    async def refuse(request):
        raise httpx.ConnectError("refused")

    async def app():
        async with library.AsyncClient(verify=False) as client:
            await client.post(tape.url, json=BODY)

    with tape.replay(), respx.mock as router:
        route = router.post().mock(side_effect=refuse)
        with pytest.raises(library.ConnectError, match="refused"):
            asyncio.run(app())
        assert route.call_count == 1


def test_respx_is_itself_again_afterwards(tape):
    with respx.mock:
        with tape.record():
            httpx.post(tape.url, json=BODY)
        with pytest.raises(AssertionError, match="not mocked"):
            httpx.post(tape.url, json=BODY)


def test_the_sdk_reports_a_mocked_timeout_as_its_own(tape):
    client = openai.OpenAI(base_url=f"{tape.server.url}/v1", api_key="none", max_retries=0)
    with tape.replay(), respx.mock as router:
        router.post(**CHAT).mock(side_effect=httpx.ReadTimeout)
        with pytest.raises(openai.APITimeoutError):
            client.chat.completions.create(**BODY)


@pytest.mark.parametrize("fixtures", ["llm_cassette, respx_mock", "respx_mock, llm_cassette"])
def test_an_sdk_retries_past_the_faults_under_pytest(project, fixtures):
    project.tests(f"""
        import httpx, openai

        def test_it({fixtures}):
            faults = [httpx.Response(s, headers={{"retry-after-ms": "1"}}) for s in (429, 500)]
            route = respx_mock.post(URL).mock(side_effect=faults)
            reply = openai.OpenAI().chat.completions.create(**body("Hi"))
            assert reply.choices[0].message.content == "Answer 1 to: Hi"
            assert (route.call_count, len(llm_cassette.calls)) == (2, 1)
    """)
    project.round_trip(passed=1)
    assert len(project.stored()) == 1


def test_an_unrecorded_request_is_a_miss_and_not_respx_s_error(project):
    project.tests("def test_it(llm_cassette, respx_mock): ask()")
    result = project.run()
    result.assert_outcomes(failed=1)
    result.stdout.fnmatch_lines(["*--llm-record*"])
    result.stdout.no_fnmatch_line("*not mocked*")
    assert project.server.seen == []
