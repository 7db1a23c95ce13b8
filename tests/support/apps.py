"""Small random apps that call a model side by side, and a provider that answers at random speeds.

An app is a tree of steps. Running it gives a list of all that it saw, in the order that it saw it.
"""

import asyncio
import contextlib
import itertools
import json
import random
import threading
import time
from concurrent import futures

import aiohttp
import httpx
import httpx2
import trio

from tests.support import replies
from tests.support.stacks import NO_CERTIFICATES, STACKS, chat

DEADLINE = 0.4
THREADED = ["httpx", "httpx2", "requests", "urllib3", "aiohttp"]
LIBRARIES = [*(f"threads of {name}" for name in THREADED), "httpx", "httpx2", "aiohttp", "trio"]
_CALLS = ["plain", "plain", "stream", "stream", "close early", "error", "drop"]
_GIVEN_UP = ["no answer", "stall"]


def generate(rng, *, can_cancel, depth=0):
    """A call is `(kind, prompt)`, and a group is `(how, steps)`. Prompts repeat on purpose."""
    if depth == 2 or (depth and rng.random() < 0.65):
        kinds = _GIVEN_UP if can_cancel and rng.random() < 0.06 else _CALLS
        return rng.choice(kinds), rng.choice("abc")
    hows = ["in turn", "gather", "as completed", *(["first wins"] if can_cancel else [])]
    steps = [
        generate(rng, can_cancel=can_cancel, depth=depth + 1) for _ in range(rng.randint(2, 4))
    ]
    return rng.choice(hows), steps


def provide(server, seed):
    """Make the server treat a request as its `kind` says. Gives an event that ends its stalls."""
    rng, numbers, over = random.Random(seed), itertools.count(), threading.Event()

    def pause():
        time.sleep(rng.choice([0, 0, 0.002, 0.01, 0.03]))

    def answer(body, text, tokens):
        kind, number = body["kind"], next(numbers)
        pause()
        if kind == "no answer":
            return over.wait(20) and None
        if kind == "error":
            return replies.error(400, f"refused {number}")
        if kind in ("plain", "join"):
            return replies.openai_chat(body, f"answer {number}", tokens)
        frames = replies.frames([{"word": f"{number}.{index}"} for index in range(4)])
        pieces = [piece for frame in frames for piece in (frame, pause)]
        if kind == "stall":
            pieces[4:] = [lambda: over.wait(20)]
        return replies.Reply(pieces, headers=replies.SSE, drop=kind == "drop")

    server.by_path["/chat/completions"] = answer
    return over


def run(library, url, app):
    """Return what the app saw."""
    if library.startswith("threads of "):
        return _Threads(STACKS[library.removeprefix("threads of ")], url).run(app)
    if library == "trio":
        return trio.run(_Trio(httpx2, url).main, app)
    return asyncio.run(_Asyncio({"httpx": httpx, "httpx2": httpx2}.get(library), url).main(app))


def _body(kind, prompt):
    return chat(prompt, kind=kind)


def _is_a_call(step):
    return isinstance(step[1], str)


class _Answer:
    """Takes the pieces of a body, and tells when the app has read enough."""

    def __init__(self, kind):
        self.kind, self.content, self.ending = kind, b"", "whole"

    def got(self, piece):
        self.content += piece
        return self.kind == "close early" and self.content.count(b"\n\n") >= 2

    @property
    def seen(self):
        return [self.content.decode(), self.ending]


class _Threads:
    def __init__(self, send, url):
        self._send, self._url = send, url

    def run(self, step):
        if _is_a_call(step):
            first = self._call(*step)
            return [first, self._call("stream", step[1])] if step[0] == "drop" else first
        how, steps = step
        if how == "in turn":
            results = [self.run(each) for each in steps]
        else:
            with futures.ThreadPoolExecutor(3) as pool:
                jobs = [pool.submit(self.run, each) for each in steps]
                done = futures.as_completed(jobs) if how == "as completed" else jobs
                results = [job.result() for job in done]
        return [results, self._call("join", json.dumps(results))]

    def _call(self, kind, prompt):
        answer = _Answer(kind)
        try:
            self._send(self._url, _body(kind, prompt), each=answer.got)
        except Exception as error:
            answer.ending = type(error).__name__
        return answer.seen


class _Tasks:
    """`library` is httpx or httpx2, or `None` for aiohttp."""

    def __init__(self, library, url):
        self._library, self._url, self._order = library, url, []

    async def main(self, app):
        library = self._library
        client = library.AsyncClient(verify=NO_CERTIFICATES) if library else aiohttp.ClientSession()
        async with client as self._client:
            return await self.run(app), self._order

    async def run(self, step):
        if _is_a_call(step):
            first = await self._call(*step)
            return [first, await self._call("stream", step[1])] if step[0] == "drop" else first
        how, steps = step
        if how == "in turn":
            results = [await self.run(each) for each in steps]
        else:
            results = await self.side_by_side(how, steps)
        return [results, await self._call("join", json.dumps(results))]

    async def _call(self, kind, prompt):
        answer = _Answer(kind)
        try:
            async with self.deadline(DEADLINE if kind in _GIVEN_UP else 60):
                await self._read(_body(kind, prompt), answer)
        except Exception as error:
            answer.ending = type(error).__name__
        return answer.seen

    async def _read(self, body, answer):
        if self._library:
            async with (
                self._client.stream("POST", self._url, json=body) as response,
                contextlib.aclosing(response.aiter_bytes()) as pieces,
            ):
                await self._take(pieces, answer)
        else:
            async with self._client.post(self._url, json=body) as response:
                await self._take(response.content.iter_any(), answer)

    async def _take(self, pieces, answer):
        async for piece in pieces:
            self._order.append(piece)
            if answer.got(piece):
                return


class _Asyncio(_Tasks):
    deadline = staticmethod(asyncio.timeout)

    async def side_by_side(self, how, steps):
        tasks = [asyncio.create_task(self.run(each)) for each in steps]
        if how == "gather":
            return await asyncio.gather(*tasks)
        if how == "as completed":
            return [await task for task in asyncio.as_completed(tasks)]
        done, rest = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
        for task in rest:
            task.cancel()
        await asyncio.wait(tasks)
        return [task.result() for task in tasks if task in done]


class _Trio(_Tasks):
    @contextlib.asynccontextmanager
    async def deadline(self, seconds):
        with trio.fail_after(seconds):
            yield

    async def side_by_side(self, how, steps):
        finished = []

        async def run(place, step):
            finished.append((place, await self.run(step)))
            if how == "first wins":
                nursery.cancel_scope.cancel()

        async with trio.open_nursery() as nursery:
            for place, step in enumerate(steps):
                nursery.start_soon(run, place, step)
        return sorted(finished, key=lambda pair: pair[0]) if how == "gather" else finished
