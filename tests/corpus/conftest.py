import json
import socket
from dataclasses import dataclass

import pytest

from pytest_cassette_llm import Call, Cassette


@dataclass
class Row:
    """A call of the corpus, with what a separate reader made of it."""

    call: Call
    expected: dict

    @property
    def name(self):
        return f"{self.expected['file']}#{self.expected['call']}"


@pytest.fixture(scope="session")
def cassettes(corpus):
    """By path from the corpus's folder."""
    paths = sorted(corpus.rglob("*.y*ml"))
    return {path.relative_to(corpus).as_posix(): Cassette.load(path) for path in paths}


@pytest.fixture(scope="session")
def rows(corpus, cassettes):
    with (corpus / "expected.jsonl").open(encoding="utf-8") as file:
        return [Row(cassettes[e["file"]].calls[e["call"]], e) for e in map(json.loads, file)]


@pytest.fixture(autouse=True)
def _no_connections(monkeypatch):
    """These requests go nowhere, not even those that were recorded against localhost."""
    monkeypatch.setattr(socket.socket, "connect", lambda _, to: pytest.fail(f"connected to {to}"))
