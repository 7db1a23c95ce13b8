"""The order and the speed of calls that overlap, and calls that the app gives up."""

import asyncio
import threading
import time
from concurrent.futures import ThreadPoolExecutor, as_completed

import httpx
import openai
import pytest

from pytest_cassette_llm import Cassette, CassetteMiss, use_cassette
from pytest_cassette_llm.recorder import answers as playback
from pytest_cassette_llm.recorder import clock as waiting
from pytest_cassette_llm.recorder import ordering as schedule
from tests.support import replies
from tests.support.stacks import NO_CERTIFICATES, STACKS, chat, send

FRAMES = replies.frames([{"word": number} for number in range(6)])


@pytest.fixture
def over():
    """An event that a stalled server waits for, and that is set when the test ends."""
    event = threading.Event()
    yield event
    event.set()


@pytest.fixture
def waits(monkeypatch):
    """The seconds that each wait of a thread was given. None of them really waits."""
    asked = []

    async def wait(self, seconds):
        asked.append(seconds)
        return False

    return asked, lambda: monkeypatch.setattr(waiting._ThreadWaiter, "wait", wait)


def after_each_other(server, *prompts):
    """Answer `prompts` in this order, once all of them have been sent."""
    all_sent, answered = threading.Barrier(len(prompts)), {p: threading.Event() for p in prompts}

    def answer(seen):
        place = prompts.index(seen.json["messages"][0]["content"])
        all_sent.wait(10)
        if place:
            answered[prompts[place - 1]].wait(10)
        return server.usual(seen)

    server.will(*[answer] * len(prompts))
    return answered


def test_threads_finish_in_their_recorded_order(tape):
    answered = after_each_other(tape.server, "c", "a", "b")

    def app():
        with ThreadPoolExecutor(3) as pool:
            jobs = {pool.submit(send, tape.url, chat(prompt)): prompt for prompt in "abc"}
            return [answered[jobs[job]].set() or jobs[job] for job in as_completed(jobs)]

    assert tape.same(app) == ["c", "a", "b"]


def test_a_call_whose_forerunner_is_never_sent_is_held_only_so_long(tape, waits):
    answered = after_each_other(tape.server, "first", "second")
    with tape.record(), ThreadPoolExecutor(2) as pool:
        second = pool.submit(send, tape.url, chat("second"))
        send(tape.url, chat("first"))
        answered["first"].set()
    asked, stop_waiting = waits
    stop_waiting()
    with tape.replay():
        assert send(tape.url, chat("second")).text == second.result().text
    took = max(call._exchange.timing.ended for call in Cassette.load(tape.path).calls) / 1000
    assert len(asked) == 1
    assert asked[0] <= max(took, schedule._LEAST_PATIENCE)


def test_a_sequential_test_never_waits_even_if_it_skips_a_call(tape, waits):
    with tape.record():
        for prompt in "abc":
            with ThreadPoolExecutor(1) as pool:
                pool.submit(send, tape.url, chat(prompt)).result()
    asked, stop_waiting = waits
    stop_waiting()
    with tape.replay():
        send(tape.url, chat("c"))
    assert asked == []


def test_equal_requests_get_their_own_answers_whoever_arrives_first(tape):
    def app(arriving):
        turn = [threading.Event() for _ in range(6)]

        def ask(place):
            turn[arriving.index(place)].wait(10)
            threading.Timer(0.01, turn[arriving.index(place) + 1].set).start()
            return send(tape.url).text

        with ThreadPoolExecutor(5) as pool:
            texts = pool.map(ask, range(5))
            turn[0].set()
            return list(texts)

    with tape.record():
        live = app([0, 1, 2, 3, 4])
    with tape.replay():
        assert app([3, 0, 4, 2, 1]) == live
    assert len(set(live)) == 5


def test_equal_requests_in_turn_keep_their_order_whichever_thread_sends_them(tape):
    def app(idle_jobs):
        with ThreadPoolExecutor(1) as pool:

            def job(asks):
                return pool.submit(lambda: asks and send(tape.url).text).result()

            return [job(asks) for asks in [False] * idle_jobs + [True, True]][-2:]

    with tape.record():
        live = app(0)
    with tape.replay():
        assert app(1) == live


def test_the_sdks_deadline_falls_back_as_it_did(tape, over):
    tape.server.will(lambda _: over.wait(10) and None)

    async def app():
        async with openai.AsyncOpenAI(base_url=f"{tape.server.url}/v1", api_key="k") as client:
            slow = asyncio.create_task(client.chat.completions.create(**chat("slow")))
            while not (tape.server.seen and len(sent()) == 1):
                await asyncio.sleep(0.01)
            with pytest.raises(TimeoutError):
                await asyncio.wait_for(slow, 0.05)
            return (await client.chat.completions.create(**chat("fast"))).id

    for opened in tape.record, tape.replay:
        with opened() as cassette:
            sent = cassette._session.calls
            assert asyncio.run(app())
        assert [call.response.status for call in cassette.calls] == [None, 200]


def test_a_stop_button_in_another_task_stops_a_stream_at_the_same_frame(tape):
    tape.server.will(replies.Reply([b"".join(FRAMES)], headers=replies.SSE))

    async def app():
        seen, enough = [], asyncio.Event()

        async def read():
            async with (
                httpx.AsyncClient(verify=NO_CERTIFICATES) as client,
                client.stream("POST", tape.url, json=chat()) as response,
            ):
                async for frame in response.aiter_bytes():
                    seen.append(frame)
                    if len(seen) == 2:
                        enough.set()

        reader = asyncio.create_task(read())
        await enough.wait()
        reader.cancel()
        await asyncio.wait([reader])
        return seen

    assert tape.same(lambda: asyncio.run(app())) == FRAMES[:2]


def test_an_app_that_no_longer_gives_up_has_a_miss(tape, over, monkeypatch):
    tape.server.will(replies.Reply([FRAMES[0], lambda: over.wait(10)], headers=replies.SSE))

    async def app(seconds):
        async with (
            httpx.AsyncClient(verify=NO_CERTIFICATES) as client,
            client.stream("POST", tape.url, json=chat()) as response,
        ):
            frames = response.aiter_bytes()
            await anext(frames)
            await asyncio.wait_for(anext(frames), seconds)

    with tape.record(), pytest.raises(TimeoutError):
        asyncio.run(app(0.05))
    monkeypatch.setattr(playback, "_GRACE", 0)
    with pytest.raises(CassetteMiss, match=r"gave this call up.*now it waits"), tape.replay():
        asyncio.run(app(60))


def test_a_thread_that_lost_a_race_and_outlives_the_test_is_no_miss(tape, over):
    reached = threading.Event()
    tape.server.will(lambda _: reached.set() or (over.wait(10) and None))
    with ThreadPoolExecutor(2) as pool:
        for opened in tape.record, lambda: use_cassette(tape.path):
            with opened() as cassette:
                loser = pool.submit(send, tape.url, chat("slow"))
                while not (reached.is_set() and cassette._session.calls()):
                    time.sleep(0.001)
                assert send(tape.url, chat("fast")).status == 200
        assert "still waiting" in str(loser.exception(10))
        over.set()


def test_a_live_stream_can_still_be_read_after_its_cassette_is_closed(tape):
    tape.server.will(replies.Reply(FRAMES, headers=replies.SSE))
    with httpx.Client(verify=NO_CERTIFICATES) as client:
        with tape.record():
            response = client.send(client.build_request("POST", tape.url, json=chat()), stream=True)
        assert response.read() == b"".join(FRAMES)


@pytest.mark.parametrize(("pace", "share"), [(0, 0), (1, 1), (0.5, 0.5)])
def test_pace_waits_for_its_share_of_the_recorded_time(project, waits, pace, share):
    project.server.will(lambda seen: time.sleep(0.3) or project.server.usual(seen))
    project.tests(f"""
        @pytest.mark.llm_cassette(pace={pace})
        def test_it(llm_cassette, request):
            assert llm_cassette.mode == ("record" if request.config.option.llm_record else "replay")
            ask()
    """)
    project.record().assert_outcomes(passed=1)
    [path] = project.path.rglob("*.llm.json")
    took = Cassette.load(path).calls[0]._exchange.timing.ended / 1000
    asked, stop_waiting = waits
    stop_waiting()
    project.run().assert_outcomes(passed=1)
    assert bool(asked) == bool(share)
    assert all(seconds <= share * took for seconds in asked)


def test_recording_more_keeps_the_speed_of_what_was_there(tape):
    tape.server.will(lambda seen: time.sleep(0.2) or tape.server.usual(seen))
    for prompts in "a", "ba":
        with tape.record():
            for prompt in prompts:
                STACKS["requests"](tape.url, chat(prompt))
    new, old = (call._exchange.timing for call in Cassette.load(tape.path).calls)
    assert old.head >= 200
    assert old.sent > new.sent + new.ended


@pytest.mark.parametrize("pace", ["'fast'", "-1", "True"])
def test_a_pace_that_is_no_speed_is_refused(project, pace):
    project.tests(f"@pytest.mark.llm_cassette(pace={pace})\ndef test_it(): pass")
    project.run().stdout.fnmatch_lines(["*llm_cassette: pace is *recorded speed."])
