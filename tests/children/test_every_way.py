"""Each way of making a call records, replays with no hit, and misses when its prompt changes."""

import multiprocessing

import pytest

from tests.support.platforms import WINDOWS

WORK = """
import json, os, sys, urllib3

def ask(prompt):
    body = {"model": "gpt-4o-mini", "messages": [{"role": "user", "content": prompt}]}
    url = os.environ["OPENAI_BASE_URL"] + "/chat/completions"
    return urllib3.request("POST", url, json=body).json()["choices"][0]["message"]["content"]

def ask_into(results, prompt):
    try:
        results.put(ask(prompt))
    except BaseException:
        results.put("swallowed")

async def app(scope, receive, send):
    answer = ask(scope["path"][1:].replace("-", " ")).encode()
    await send({"type": "http.response.start", "status": 200})
    await send({"type": "http.response.body", "body": answer})

if __name__ == "__main__":
    print(ask(sys.argv[1]))
"""

WAYS = """
import asyncio, multiprocessing, os, socket, subprocess, sys
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
import pytest, urllib3, work

def run(*arguments, **options):
    command = [sys.executable, *arguments]
    return subprocess.run(command, capture_output=True, text=True, **options).stdout

def own_environment(prompt):
    kept = "OPENAI_BASE_URL", "PYTHONPATH", "SYSTEMROOT"
    return run("work.py", prompt, env={name: os.environ.get(name, "") for name in kept})

def grandchild(prompt):
    code = "import subprocess, sys; subprocess.run([sys.executable, *sys.argv[1:]])"
    return run("-c", code, "work.py", prompt)

def shell(prompt):
    os.system(f'{sys.executable} work.py "{prompt}" > {os.getpid()}.txt')
    with open(f"{os.getpid()}.txt") as file:
        return file.read()

def process(method):
    def way(prompt):
        context = multiprocessing.get_context(method)
        results = context.SimpleQueue()
        child = context.Process(target=work.ask_into, args=(results, prompt))
        child.start()
        child.join()
        assert not results.empty()
        return results.get()
    return way

def pool(prompt):
    with multiprocessing.Pool(1) as workers:
        return workers.apply_async(work.ask, [prompt]).get(60)

def executor(kind):
    def way(prompt):
        with kind(1) as workers:
            return workers.submit(work.ask, prompt).result()
    return way

WAYS = {
    "subprocess": own_environment,
    "grandchild": grandchild,
    "shell": shell,
    "pool": pool,
    "process-executor": executor(ProcessPoolExecutor),
    "thread-executor": executor(ThreadPoolExecutor),
    **{method: process(method) for method in multiprocessing.get_all_start_methods()},
}

def check(way, name, llm_cassette):
    answer = way(f"{os.environ['VERB']} {name}")
    assert f"to: Describe {name}" in answer
    assert [call.text for call in llm_cassette.calls] == [answer.strip()]

@pytest.mark.llm_budget(calls=1)
@pytest.mark.parametrize("name", WAYS)
def test_way(name, llm_cassette):
    check(WAYS[name], name, llm_cassette)

@pytest.fixture(scope="module")
def backend():
    with socket.create_server(("127.0.0.1", 0)) as sock:
        options = "--lifespan=off --ws=none --workers=2 --log-level=critical".split()
        command = [sys.executable, "-m", "uvicorn", "work:app", f"--fd={sock.fileno()}", *options]
        with subprocess.Popen(command, pass_fds=[sock.fileno()]) as server:
            url = f"http://127.0.0.1:{sock.getsockname()[1]}/"
            yield lambda prompt: urllib3.request(
                "GET", url + prompt.replace(" ", "-"), timeout=60
            ).data.decode()
            server.terminate()

@pytest.mark.xdist_group("backend")
@pytest.mark.parametrize("name", ["first", "second"])
def test_uvicorn(name, backend, llm_cassette):
    check(backend, name, llm_cassette)
"""
COUNT = 6 + len(multiprocessing.get_all_start_methods()) + (0 if WINDOWS else 2)


@pytest.mark.parametrize("xdist", [(), ("-n2", "--dist=loadgroup")], ids=["serial", "xdist"])
def test_record_replay_and_miss(project, monkeypatch, xdist):
    project.file("work.py", WORK)
    project.file("test_ways.py", WAYS)
    # Starting processes is dear, so xdist gets one way of each kind.
    # uvicorn is given its socket by a descriptor, which Windows can't pass on.
    chosen, count = ("-k", "not uvicorn") if WINDOWS else (), COUNT
    if xdist:
        chosen, count = ("-k", "subprocess or pool"), 2
    arguments = (*xdist, *chosen)

    monkeypatch.setenv("VERB", "Describe")
    project.record(*arguments, subprocess=True).assert_outcomes(passed=count)
    recorded = project.cassettes()
    assert len(project.server.seen) == len(recorded) == count

    result = project.run(*arguments, subprocess=True)
    result.assert_outcomes(passed=count)
    if not xdist:  # Python warns of a fork among threads, and ours must not set that off.
        assert "multi-threaded" not in result.stdout.str()

    monkeypatch.setenv("VERB", "Explain")
    result = project.run(*arguments, subprocess=True)
    result.assert_outcomes(failed=count)
    assert f"{count} tests: messages[0].content changed" in result.outlines
    assert len(project.server.seen) == count
    assert project.cassettes() == recorded
