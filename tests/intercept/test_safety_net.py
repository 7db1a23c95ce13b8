"""With the proxy off. Each made-up name resolves to the stand-in provider on loopback."""

import asyncio
import http.client
import socket
import urllib.request

import pytest

from pytest_cassette_llm import CassetteMiss, use_cassette

HOST = "llm.example.test"


async def _open_connection():
    _, writer = await asyncio.open_connection(HOST, 443)
    writer.close()
    await writer.wait_closed()


WAYS = {
    "urllib": lambda: urllib.request.urlopen(f"http://{HOST}/x").close(),
    "http.client": lambda: http.client.HTTPSConnection(HOST).connect(),
    "socket": lambda: socket.create_connection((HOST, 8080)).close(),
    "asyncio": lambda: asyncio.run(_open_connection()),
}


@pytest.mark.parametrize("way", WAYS)
def test_a_replay_refuses_a_web_connection_that_no_adapter_saw(tape, fake_resolver, way):
    with (
        pytest.raises(CassetteMiss, match=rf"(?s){HOST}.*llm_ignore_hosts"),
        use_cassette(tape.path, proxy=False),
    ):
        WAYS[way]()
    assert not fake_resolver


def test_an_address_is_refused_with_no_look_up(tape, monkeypatch):
    connected = []
    monkeypatch.setattr(socket.socket, "connect", lambda _, address: connected.append(address))
    with socket.socket() as sock:
        with use_cassette(tape.path, proxy=False):
            sock.connect(("192.0.2.1", 5432))
        with (
            pytest.raises(CassetteMiss, match=r"192\.0\.2\.1:443"),
            use_cassette(tape.path, proxy=False),
        ):
            sock.connect(("192.0.2.1", 443))
    assert connected == [("192.0.2.1", 5432)]


def test_a_database_is_left_alone(tape, fake_resolver):
    with use_cassette(tape.path, proxy=False):
        socket.create_connection(("db.example.test", 5432)).close()
    assert fake_resolver == ["db.example.test"]


def test_recording_refuses_nothing(tape, fake_resolver):
    with use_cassette(tape.path, "record", proxy=False):
        WAYS["urllib"]()
    assert len(tape.server.seen) == 1


def test_it_fails_a_test_that_swallows_it_until_the_host_is_listed(project, fake_resolver):
    project.tests(f"""
        import contextlib, urllib.request

        def test_it(llm_cassette):
            with contextlib.suppress(BaseException):
                urllib.request.urlopen("http://{HOST}/x").close()
    """)
    project.ini("llm_proxy = false")
    result = project.run()
    result.assert_outcomes(failed=1)
    result.stdout.fnmatch_lines([f"A connection to {HOST}:80 was refused*", "*llm_ignore_hosts*"])
    project.ini("llm_proxy = false", "llm_ignore_hosts = *.Example.test")
    project.run().assert_outcomes(passed=1)
    assert len(project.server.seen) == 1


def test_a_fake_socket_class_is_left_to_its_test(tape, monkeypatch):
    class Fake:
        def connect(self, address):
            return address

    monkeypatch.setattr(socket, "socket", Fake)
    with use_cassette(tape.path):
        assert Fake().connect(("llm.example.test", 80)) == ("llm.example.test", 80)


def test_a_name_is_not_taken_for_a_numeric_address(tape, monkeypatch):
    monkeypatch.setattr(socket, "getaddrinfo", lambda *args, **kwargs: [])
    with use_cassette(tape.path):
        assert socket.getaddrinfo("llm.example.test", 443, flags=socket.AI_NUMERICHOST) == []
