"""This module holds the choices that a session is opened with."""

import datetime
from collections.abc import Callable, Collection
from typing import Literal, Protocol

import msgspec

from pytest_cassette_llm._errors import CassetteMiss
from pytest_cassette_llm.cassette.matching.rules import PRESETS, Rules
from pytest_cassette_llm.cassette.model import Exchange, Request
from pytest_cassette_llm.tokens._estimators import Estimator, load_estimator

Mode = Literal["replay", "record", "all", "live"]


class LiveCall(Protocol):
    """A request that is sent, or a WebSocket that is opened, as a limit on spending sees it."""

    @property
    def request(self) -> Request:
        """This is the request, or the handshake."""

    @property
    def done(self) -> bool:
        """This is true once nothing more will come."""

    @property
    def exchange(self) -> Exchange | None:
        """This is what has happened so far."""


class Settings(msgspec.Struct, frozen=True):
    """How a cassette is to be used. The defaults are those of `use_cassette`."""

    mode: Mode = "replay"
    rules: Rules = msgspec.field(default_factory=Rules)
    presets: dict[str, str] = msgspec.field(default_factory=PRESETS.copy)
    """These are the patterns that a miss may suggest, by name."""
    allow_repeats: bool = False
    pace: float = 0
    """A replayed step comes no sooner than this share of the time that it took live."""
    mcp: bool = False
    """What an MCP client asks of its servers belongs in the cassette."""
    ignore_hosts: tuple[str, ...] = ()
    record_hosts: tuple[str, ...] = ()
    """All traffic to these loopback hosts is recorded, and not only model calls."""
    secrets: tuple[str, ...] = ()
    placeholder_keys: bool = True
    subprocesses: bool = True
    """Python child processes use this session too."""
    owner: str | None = None
    """This names the test, in a cassette that tests share. It may drop only its own calls."""
    sharers: Callable[[], Collection[str] | None] = lambda: None
    """This names all the tests that share the cassette, or gives `None` if they aren't known."""
    new_estimator: Callable[[], Estimator] = msgspec.field(
        default_factory=lambda: load_estimator("usage-history")
    )
    command: Callable[[Mode], str] = lambda mode: f'use_cassette(..., mode="{mode}")'
    """This tells the user how to run the same thing again in another mode."""
    accept_command: str | None = None
    """This runs the same thing again and accepts its changes, where that is possible."""
    may_send: Callable[[LiveCall], str | None] = lambda capture: None
    """This is asked before each live call, and returns the reason if it must not be sent."""
    miss_type: Callable[[str], CassetteMiss] = CassetteMiss
    accepts: bool = False
    """In a replay, a changed request gets the answer of the recording that it came from."""
    renews_stale: bool = False
    """In mode `record`, a test that has a stale call is recorded afresh."""
    max_age: datetime.timedelta | None = None
