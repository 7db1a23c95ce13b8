"""How a cassette is to be used."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Literal

from pytest_cassette_llm._errors import CassetteMiss
from pytest_cassette_llm.cassette.matching.rules import PRESETS, Rules
from pytest_cassette_llm.recorder.turns import Capture
from pytest_cassette_llm.tokens._estimators import Estimator, load_estimator

Mode = Literal["replay", "record", "all", "live"]


@dataclass(frozen=True)
class Options:
    mode: Mode = "replay"
    rules: Rules = field(default_factory=Rules)
    presets: dict[str, str] = field(default_factory=PRESETS.copy)
    """The patterns that a miss may suggest."""
    allow_repeats: bool = False
    ignore_hosts: tuple[str, ...] = ()
    secrets: tuple[str, ...] = ()
    placeholder_keys: bool = True
    owner: str | None = None
    """Who is recording, in a cassette that tests share. Only its own calls are its to drop."""
    new_estimator: Callable[[int], Estimator] = field(
        default_factory=lambda: load_estimator("usage-history")
    )
    command: Callable[[Mode], str] = lambda mode: f'use_cassette(..., mode="{mode}")'
    """How the user would run this again in another mode."""
    may_send: Callable[[Capture], str | None] = lambda capture: None
    """Asked before each live call. Gives the reason if it must not be sent."""
    miss_type: Callable[[str], CassetteMiss] = CassetteMiss
