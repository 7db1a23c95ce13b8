"""Headers, lengths and limits are the same in a replay, in every library."""

import asyncio
import gzip
import time

import aiohttp
import httpx
import openai
import pytest
import requests
import urllib3

from pytest_cassette_llm import CassetteMiss
from tests.support import replies
from tests.support.replies import Reply
from tests.support.stacks import NO_CERTIFICATES, chat
from tests.support.stacks import send as send_with_httpx

KEPT = {"mcp-session-id": "s-1", "link": "</v1/files?page=2>", "x-next-page-token": "page-2"}


def test_the_app_sees_the_same_headers_and_bytes(tape, send):
    body = b'{\n  "id": "x",\n  "n": 1.50\n}\n'
    tape.server.will(Reply(body, headers={**replies.JSON, **KEPT}), Reply([body]))

    def app():
        answers = send(tape.url), send(tape.url)
        names = [*KEPT, "content-length"]
        return [(a.content, [a.answer_headers.get(name) for name in names]) for a in answers]

    assert tape.same(app) == [(body, [*KEPT.values(), str(len(body))]), (body, [None] * 4)]


async def _aiohttp_cookies(url):
    async with aiohttp.ClientSession(cookie_jar=aiohttp.CookieJar(unsafe=True)) as session:
        await (await session.post(url, json=chat())).read()
        return [cookie.key for cookie in session.cookie_jar]


JARS = {
    "httpx": lambda url: list(httpx.post(url, json=chat(), verify=NO_CERTIFICATES).cookies),
    "requests": lambda url: list(requests.post(url, json=chat()).cookies.keys()),
    "aiohttp": lambda url: asyncio.run(_aiohttp_cookies(url)),
}


@pytest.mark.parametrize("library", JARS)
def test_a_cookie_reaches_the_jar_by_name_and_never_expires(tape, library):
    cookie = "csrf=made-up-Value-0123; Expires=Fri, 01 Jan 2100 00:00:00 GMT; Path=/"
    tape.server.will(replies.as_json({}, set_cookie=cookie))
    assert tape.same(lambda: JARS[library](tape.url)) == ["csrf"]
    assert "made-up" not in tape.text
    assert "2100" not in tape.text.partition("csrf")[2].partition("\n")[0]


def test_a_replayed_cookie_does_not_stop_a_new_call(tape):
    tape.server.will(replies.as_json({}, set_cookie="__cf_bm=made-up-Value-0123"))
    for prompts in "a", "ab":
        with tape.record(), httpx.Client(verify=NO_CERTIFICATES) as client:
            for prompt in prompts:
                client.post(tape.url, json=chat(prompt))
    assert len(tape.server.seen) == 2


def test_an_encoding_that_nobody_asked_for_or_undoes_stays_on_the_body(tape):
    tape.store_everything()
    packed = gzip.compress(b"an object")
    tape.server.will(Reply(packed, headers={"content-encoding": "gzip"}))

    def app():
        options = {"decode_content": False, "preload_content": False}
        response = urllib3.request("GET", f"{tape.server.url}/v1/files/1", **options)
        response._fp.fp.raw._sock.settimeout(5)  # botocore's way to set a body's timeout
        return response.headers["content-encoding"], response.read()

    assert tape.same(app) == ("gzip", packed)


@pytest.mark.parametrize(("limit", "outcome"), [(2**10, "too long"), (2**20, 300_007)])
def test_aiohttps_limit_on_a_line_is_the_apps_own(tape, limit, outcome):
    tape.server.will(Reply([b"data: " + b"x" * 300_000 + b"\n\n"], headers=replies.SSE))

    async def app():
        async with (
            aiohttp.ClientSession(read_bufsize=limit) as session,
            session.post(tape.url, json=chat()) as response,
        ):
            try:
                return len(await response.content.readline())
            except (ValueError, aiohttp.http_exceptions.LineTooLong):
                return "too long"

    assert tape.same(lambda: asyncio.run(app())) == outcome


def test_a_delay_that_made_the_sdk_give_up_is_not_shortened(tape):
    tape.server.will(*[replies.error(429, retry_after="3600")] * 2)

    def app():
        with openai.OpenAI(base_url=f"{tape.server.url}/v1", api_key="k", max_retries=0) as client:
            for _ in range(2):
                with pytest.raises(openai.RateLimitError) as caught:
                    client.chat.completions.create(**chat())
                yield caught.value.response.headers.get("retry-after-ms")

    assert tape.same(lambda: list(app())) == [None, None]


def test_a_polling_interval_that_was_sat_out_is_shortened(tape):
    tape.store_everything()
    tape.server.will(*[replies.as_json({}, openai_poll_after_ms="20")] * 2)

    def app():
        for _ in range(2):
            answer = send_with_httpx(f"{tape.server.url}/v1/files/1", b"", method="GET")
            time.sleep(int(answer.answer_headers["openai-poll-after-ms"]) / 1000)
            yield answer.answer_headers["openai-poll-after-ms"]

    assert tape.both(lambda: list(app())) == (["20", "20"], ["1", "20"])


def test_a_header_that_changes_the_answer_counts_and_no_other(tape, send):
    with tape.record():
        send(tape.url, headers={"Anthropic-Beta": "b, a", "x-trace": "1"})
    with tape.replay():
        send(tape.url, headers={"anthropic-beta": "a,b", "x-trace": "2"})
    for headers in {}, {"anthropic-beta": "a"}:
        with pytest.raises(CassetteMiss, match=r"at headers\.anthropic-beta"), tape.replay():
            send(tape.url, headers=headers)


def test_llm_match_headers_adds_to_those_that_count(project):
    source = """
        from app import client
        def test_it(llm_cassette): client.post(URL, json=body("a"), headers={{"x-plan": {!r}}})
    """
    project.ini("llm_match_headers = X-Plan")
    project.tests(source.format("free"))
    project.round_trip(passed=1)
    project.tests(source.format("paid"))
    project.run().stdout.fnmatch_lines(["Cassette miss: the request changed at headers.x-plan"])
    project.ini()
    project.run().assert_outcomes(passed=1)
