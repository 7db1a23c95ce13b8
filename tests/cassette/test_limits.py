"""Input past a limit is refused in a process with little memory and little time."""

import gzip
import json
import subprocess
import sys

import pytest

from tests.support.platforms import needs_sparse_files
from tests.support.replies import JSON, SSE, Reply

MB = 1_000_000
CAPPED = """
import sys
if sys.platform == "linux":  # No other system enforces the cap on memory.
    import resource
    resource.setrlimit(resource.RLIMIT_AS, (1000 << 20,) * 2)
    resource.setrlimit(resource.RLIMIT_CPU, (30, 30))
from pytest_cassette_llm import CassetteError, CassetteMiss, use_cassette
try:
    with use_cassette(sys.argv[1], "record"):
        {}
except (CassetteError, CassetteMiss) as error:
    print(error)
"""
POST = "import httpx; httpx.post(sys.argv[2], {}, verify=False)"  # Certificates are slow to load.


def refusal(tape, code="pass"):
    command = [sys.executable, "-c", CAPPED.format(code), tape.path, tape.url]
    done = subprocess.run(command, capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
    return done.stdout


def stored(*bodies, response=None):
    calls = [
        {
            "request": {"method": "POST", "url": "http://a.test/", "json": body},
            "response": {"status": 200, **(response or {})},
        }
        for body in bodies
    ]
    return json.dumps({"version": 1, "rates": 1, "calls": calls})


@needs_sparse_files
def test_a_huge_file(tape):
    with tape.path.open("wb") as file:
        file.truncate(5000 * MB)
    assert "larger than the limit of 256 MB" in refusal(tape)


@pytest.mark.parametrize("depth", [200, 200_000])
@pytest.mark.parametrize("side", ["request", "response"])
def test_deep_json_in_a_file(tape, side, depth):
    text = stored("DEEP") if side == "request" else stored({}, response={"json": "DEEP"})
    tape.path.write_text(text.replace('"DEEP"', "[" * depth + "]" * depth))
    assert "nested deeper than the limit of 128" in refusal(tape)


def test_references_that_multiply(tape):
    runs = ({"m": [f"<items 1-{9 ** (n - 1)} of call {n}>"] * 9} for n in range(1, 30))
    tape.path.write_text(stored({"m": ["x" * 99]}, *runs))
    assert "the limit of" in refusal(tape)


def test_a_huge_frame_in_a_file(tape):
    tape.path.write_text(stored({}, response={"frames": ["x" * 33 * MB]}))
    assert "limit of 32 MB" in refusal(tape)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("b'{\"a\":' * 200 + b'1' + b'}' * 200", "nested deeper"),
        ("b'[' * 200_000", "nested deeper"),
        ("bytes(129_000_000)", "limit of 128 MB"),
    ],
)
def test_a_request_past_a_limit_is_not_sent(tape, content, message):
    assert message in refusal(tape, POST.format(f"content={content}"))
    assert not tape.server.seen


def test_a_frame_that_never_ends(tape):
    tape.server.will(Reply([b"data: ", *[b"x" * MB] * 2000], headers=SSE))
    assert "limit of 32 MB" in refusal(tape, POST.format("json={}"))
    assert not tape.path.exists()


def test_an_answer_that_inflates_past_the_limit(tape):
    tape.server.will(
        Reply(gzip.compress(bytes(400 * MB), 1), headers={**JSON, "content-encoding": "gzip"})
    )
    assert "limit of 128 MB" in refusal(tape, POST.format("json={}"))
    assert not tape.path.exists()


def test_an_answer_nested_too_deep_is_kept_as_text(tape):
    tape.server.will(Reply(b"[" * 5000 + b"]" * 5000))
    assert refusal(tape, POST.format("json={}")) == ""
    assert len(tape.calls[0]["response"]["text"]) == 10_000
