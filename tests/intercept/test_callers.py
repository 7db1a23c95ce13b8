"""Threads, tasks and jobs are labelled, and otherwise left as they are."""

import asyncio
import contextvars
import threading
import time
import traceback
import warnings
from concurrent.futures import ThreadPoolExecutor
from multiprocessing.pool import ThreadPool

import anyio
import httpx
import pytest

from pytest_cassette_llm import use_cassette
from pytest_cassette_llm.intercept import active, caller_tracking
from tests.support import replies
from tests.support.platforms import marking_trio
from tests.support.stacks import NO_CERTIFICATES, chat, send


def name():
    return caller_tracking.current().name


def test_the_apps_functions_are_not_wrapped(tape):
    def fail():
        raise ValueError

    def frames():
        thread, stacks = (
            threading.Thread(target=lambda: stacks.append(traceback.format_stack())),
            [],
        )
        thread.start()
        thread.join()
        with ThreadPoolExecutor(1) as pool:
            error = pool.submit(fail).exception()
        return stacks, sorted(vars(thread)), traceback.format_tb(error.__traceback__)

    without = frames()
    with use_cassette(tape.path):
        assert frames() == without


def test_a_thread_or_a_job_keeps_its_name_in_a_copy_of_its_starters_context(tape):
    async def app():
        return await asyncio.gather(*[asyncio.to_thread(name) for _ in range(2)])

    async def named():
        return name()

    async def with_contexts():
        tasks = [asyncio.create_task(named(), context=contextvars.copy_context()) for _ in range(2)]
        return await asyncio.gather(*tasks)

    with use_cassette(tape.path):
        assert asyncio.run(app()) == ["main.0.0", "main.1.0"]
        assert asyncio.run(with_contexts()) == ["main.0", "main.1"]


def test_a_chain_of_tasks_keeps_no_trail(tape):
    async def app():
        last = asyncio.get_running_loop().create_future()

        async def poll(left):
            if left:
                tasks.append(asyncio.create_task(poll(left - 1)))
            else:
                last.set_result(caller_tracking.current())

        tasks = []
        await poll(1000)
        return await last

    with use_cassette(tape.path):
        caller = asyncio.run(app())
    assert len(caller.name) < 80
    assert len(caller._ancestors) < 40


def test_a_thread_knows_the_session_that_it_was_started_under(tape):
    go, found = threading.Event(), []
    thread = threading.Thread(target=lambda: go.wait(10) and found.append(active.scope()))
    with use_cassette(tape.path) as cassette:
        thread.start()
    assert active.left_running()
    go.set()
    thread.join()
    assert found[0].started_under is cassette._session


def in_arrival_order(tape, arriving):
    """A function of a place, whose equal requests arrive in this order and overlap."""
    turns = [threading.Event() for _ in range(len(arriving) + 1)]
    turns[0].set()

    def ask(place):
        turn = arriving.index(place)
        turns[turn].wait(10)
        try:
            return send(tape.url).text
        finally:
            turns[turn + 1].set()

    return ask


@pytest.mark.parametrize("backend", marking_trio(["asyncio", "trio", "uvloop"]))
def test_equal_requests_from_anyios_threads_get_their_own_answers(tape, backend):
    options = {"backend": backend}
    if backend == "uvloop":
        options = {
            "backend_options": {"loop_factory": pytest.importorskip("uvloop").new_event_loop}
        }

    async def app(arriving):
        ask, texts = in_arrival_order(tape, arriving), {}

        async def job(place):
            texts[place] = await anyio.to_thread.run_sync(ask, place)

        async with anyio.create_task_group() as group:
            for place in range(3):
                group.start_soon(job, place)
        return texts

    with warnings.catch_warnings(action="error", category=UserWarning), tape.record():
        live = anyio.run(app, [0, 1, 2], **options)
    with tape.replay():
        assert anyio.run(app, [1, 0, 2], **options) == live
    assert len(set(live.values())) == 3


def test_recording_warns_of_equal_requests_that_cannot_be_told_apart(tape):
    together = threading.Barrier(2)
    tape.server.will(*[lambda seen: (together.wait(10), tape.server.usual(seen))[1]] * 2)
    with (
        pytest.warns(UserWarning, match="can't be told apart"),
        tape.record(),
        ThreadPool(2) as pool,
    ):
        pool.map(lambda _: send(tape.url), range(2))


@pytest.mark.parametrize("way", ["wait_for", "result"])
def test_a_deadline_for_a_thread_passes_in_the_replay_too(tape, way):
    gave_up = threading.Event()

    def slow(seen):
        gave_up.wait(10)
        time.sleep(0.4)
        return tape.server.usual(seen)

    def app():
        with ThreadPoolExecutor(1) as pool:
            job = pool.submit(send, tape.url)
            while not cassette._session.calls():
                time.sleep(0.001)
            try:
                if way == "result":
                    return job.result(0.05)
                return asyncio.run(within(job))
            except TimeoutError:
                gave_up.set()
                return "fallback"

    async def within(job):
        return await asyncio.wait_for(asyncio.wrap_future(job), 0.05)

    tape.server.will(slow)
    for opened in tape.record, tape.replay:
        with opened() as cassette:
            assert app() == "fallback"


def test_readers_that_block_on_each_frame_do_so_side_by_side(tape):
    frames = replies.frames([{"word": number} for number in range(6)])
    tape.server.will(*[replies.Reply(frames, headers=replies.SSE)] * 8)
    client, busy, most = httpx.Client(verify=NO_CERTIFICATES), set(), []

    def read(number):
        with client.stream("POST", tape.url, json=chat(str(number))) as response:
            for _ in response.iter_bytes():
                busy.add(number)
                most.append(len(busy))
                time.sleep(0.02)
                busy.remove(number)

    for opened in tape.record, tape.replay:
        most.clear()
        with opened(), ThreadPoolExecutor(8) as pool:
            list(pool.map(read, range(8)))
        assert max(most) > 2
