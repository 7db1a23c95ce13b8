"""Threads, asyncio and trio."""

import asyncio
import json
import re
import threading
from concurrent.futures import ThreadPoolExecutor

import httpx2
import pytest
import trio

from pytest_cassette_llm import use_cassette
from tests.support.platforms import marking_trio
from tests.support.stacks import NO_CERTIFICATES, STACKS, chat

PROMPTS = [f"prompt {number}" for number in range(20)]


def threads(stack):
    def run(url, prompts):
        with ThreadPoolExecutor(8) as pool:
            texts = pool.map(lambda prompt: STACKS[stack](url, chat(prompt)).text, prompts)
            return dict(zip(prompts, texts, strict=True))

    return run


async def _ask(client, url, prompt, answers):
    response = await client.post(url, json=chat(prompt))
    answers[prompt] = response.json()["choices"][0]["message"]["content"]


async def _gather(url, prompts, answers):
    async with httpx2.AsyncClient(verify=NO_CERTIFICATES) as client:
        await asyncio.gather(*(_ask(client, url, prompt, answers) for prompt in prompts))
    return answers


async def _nursery(url, prompts, answers):
    async with httpx2.AsyncClient(verify=NO_CERTIFICATES) as client, trio.open_nursery() as nursery:
        for prompt in prompts:
            nursery.start_soon(_ask, client, url, prompt, answers)
    return answers


WAYS = {
    "threads of httpx": threads("httpx"),
    "threads of requests": threads("requests"),
    "threads of aiohttp": threads("aiohttp"),
    "gather": lambda *args: asyncio.run(_gather(*args, {})),
    "trio": lambda *args: trio.run(_nursery, *args, {}),
}


@pytest.mark.parametrize("way", marking_trio(WAYS))
def test_each_prompt_gets_its_own_answer_in_any_order(tape, way):
    with tape.record():
        live = WAYS[way](tape.url, PROMPTS)
    with tape.replay():
        assert WAYS[way](tape.url, PROMPTS[::-1]) == live
    assert all(re.fullmatch(rf"Answer \d+ to: {prompt}", live[prompt]) for prompt in PROMPTS)


@pytest.mark.parametrize("way", ["threads of httpx", "gather"])
def test_the_order_in_the_file_is_not_chance(tape, way):
    def order(prompts):
        together = threading.Barrier(2)
        tape.server.will(*[lambda seen: (together.wait(10), tape.server.usual(seen))[1]] * 2)
        with use_cassette(tape.path, "all"):
            WAYS[way](tape.url, prompts)
        return [json.dumps(call["request"]) for call in tape.calls]

    assert order(PROMPTS) == order(PROMPTS[::-1])


def test_tasks_with_a_cassette_each_keep_their_calls_apart(tape, tmp_path):
    async def task(prompt, mode, together):
        with use_cassette(tmp_path / f"{prompt}.llm.json", mode) as cassette:
            await together.wait()
            await _gather(tape.url, [prompt], {})
            await together.wait()
        return [call.request.json["messages"][0]["content"] for call in cassette.calls]

    async def run(mode):
        together = asyncio.Barrier(2)
        return await asyncio.gather(task("a", mode, together), task("b", mode, together))

    assert asyncio.run(run("record")) == asyncio.run(run("replay")) == [["a"], ["b"]]


def test_a_call_that_outlives_its_test_stays_out_of_the_next(project):
    started, second = threading.Event(), threading.Event()

    def slow(seen):
        started.set()
        second.wait(10)
        return project.server.usual(seen)

    project.server.will(slow, lambda seen: (second.set(), project.server.usual(seen))[1])
    project.tests("""
        import threading, time
        late = threading.Thread(target=ask, args=["late"])

        def test_first(llm_cassette):
            late.start()
            time.sleep(0.5)

        def test_second(llm_cassette):
            ask("own")
            late.join()
            assert len(llm_cassette.calls) == 1
    """)
    project.record().assert_outcomes(passed=2)
    assert started.is_set()
    assert b"late" not in project.cassettes()["cassettes/test_it/test_second.llm.json"]
