import contextlib
import gc
import importlib
import os
import runpy
import signal
import socket
import sys
from pathlib import Path

import _pytest.pytester
import pytest
from hypothesis import settings

from pytest_cassette_llm.cassette.key_variables import PROVIDER_CREDENTIALS, SHARED_CREDENTIALS
from pytest_cassette_llm.cassette.redaction import secrets
from pytest_cassette_llm.cassette.redaction.known_values import KnownValues
from tests.support import installed
from tests.support.project import Project
from tests.support.server import Server
from tests.support.tape import Tape

GUARD = Path(__file__).parent / "support" / "guard"
runpy.run_path(str(GUARD / "sitecustomize.py"))
os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, [str(GUARD), os.getenv("PYTHONPATH")]))
# A proxy on loopback would carry a request past the guard.
for name in list(os.environ):
    if name in PROVIDER_CREDENTIALS | SHARED_CREDENTIALS or name.lower().endswith("_proxy"):
        del os.environ[name]

# Without bytecode files, each Python that the tests start would compile this package and pytest's
# plugins again, which takes longer than all that it then does.
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
sys.dont_write_bytecode = False

# A shell starts a background job with SIGINT ignored, and the processes that the tests interrupt
# would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def _imported():
    """Have pytester forget only the project's own modules after a run in this process.

    A library that it forgot would be imported again, while others still hold its first classes.
    """
    packages, snapshot = installed.packages(), _pytest.pytester.SysModulesSnapshot
    _pytest.pytester.SysModulesSnapshot = lambda preserve: snapshot(
        lambda name: name.partition(".")[0] in packages
    )
    for sdk in "anthropic", "google.genai", "openai":
        with contextlib.suppress(ImportError):
            importlib.import_module(sdk)
    # The SDKs' classes stay for good, and each full collection would spend a second on them.
    gc.collect()
    gc.freeze()


@pytest.fixture(autouse=True)
def _a_run_of_its_own(monkeypatch):
    """A run remembers the credentials that it has sent, and the tests use the same made-up ones."""
    monkeypatch.setattr(secrets, "known_to_the_run", KnownValues())


@pytest.fixture(autouse=True)
def _the_same_output_everywhere(monkeypatch):
    """Tests read what pytest and the command print, which these variables change.

    On a CI service, for one, pytest repeats each failure whole in its short summary.
    """
    for name in "CI", "BUILD_NUMBER", "FORCE_COLOR", "NO_COLOR", "PY_COLORS", "TERM", "COLUMNS":
        monkeypatch.delenv(name, raising=False)


@pytest.fixture
def server():
    server = Server()
    yield server
    server.stop()


@pytest.fixture
def tape(tmp_path, server):
    return Tape(tmp_path / "it.llm.json", server)


@pytest.fixture
def fake_resolver(monkeypatch, server):
    """Any host name leads to the stand-in provider, whatever the port. Gives the names asked."""
    resolve, asked = socket.getaddrinfo, []

    def fake(host, port, *args, **kwargs):
        if (name := host.decode() if isinstance(host, bytes) else host) != "127.0.0.1":
            asked.append(name)
            port = server.port
        return resolve("127.0.0.1", port, *args, **kwargs)

    monkeypatch.setattr(socket, "getaddrinfo", fake)
    return asked


@pytest.fixture
def project(pytester, monkeypatch, server, _imported):
    return Project(pytester, monkeypatch, server)


@pytest.fixture(scope="session")
def corpus():
    if not (folder := os.environ.get("LLM_CASSETTE_CORPUS")):
        pytest.skip("LLM_CASSETTE_CORPUS names no folder of recorded traffic")
    return Path(folder)
