import pytest

from tests.support.socket_server import SocketServer


@pytest.fixture
def provider():
    server = SocketServer()
    yield server
    server.stop()


@pytest.fixture
def path(tmp_path):
    return tmp_path / "it.llm.json"
