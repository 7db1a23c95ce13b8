"""A backend that runs as a process of its own, tested end to end with a budget."""

import contextlib
import socket
import subprocess
import sys
import time
from pathlib import Path

import httpx
import pytest


@pytest.fixture(scope="module")
def backend():
    """One server for the module. Its model calls go to the cassette of the test that is running."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    command = [sys.executable, "-m", "uvicorn", "backend:app", f"--port={port}"]
    with (
        subprocess.Popen(command, cwd=Path(__file__).parent) as server,
        httpx.Client(base_url=f"http://127.0.0.1:{port}", timeout=120) as client,
    ):
        try:
            wait_until_it_is_up(server, client)
            yield client
        finally:
            server.terminate()


def wait_until_it_is_up(server, client):
    while server.poll() is None:
        with contextlib.suppress(httpx.ConnectError):
            return client.get("/health")
        time.sleep(0.05)
    pytest.fail("the backend did not start")


@pytest.mark.llm_budget(calls=1, input_tokens=50)
@pytest.mark.parametrize(("country", "city"), [("Spain", "Madrid"), ("Germany", "Berlin")])
def test_capital(backend, llm_cassette, country, city):
    assert city in backend.get(f"/capital/{country}").json()["answer"]
    assert llm_cassette.calls[0].model == "smollm2"


@pytest.mark.llm_budget(calls=0)
def test_the_health_check_costs_nothing(backend):
    assert backend.get("/health").json() == "ok"
