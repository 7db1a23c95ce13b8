"""What an app saw while it was recorded, it sees on every replay.

LLM_CASSETTE_SEEDS sets how many random apps are tried.
"""

import itertools
import os
import random

import pytest

from pytest_cassette_llm import use_cassette
from tests.support import apps
from tests.support.platforms import needs_trio

SEEDS = int(os.environ.get("LLM_CASSETTE_SEEDS", 2 * len(apps.LIBRARIES)))
CASES = [
    pytest.param(seed, library, marks=[needs_trio] if library == "trio" else [])
    for seed, library in zip(range(SEEDS), itertools.cycle(apps.LIBRARIES))
]


@pytest.mark.parametrize(("seed", "library"), CASES)
def test_a_random_app_sees_the_same_on_five_replays(tape, seed, library):
    app = apps.generate(random.Random(seed), can_cancel=not library.startswith("threads"))
    over = apps.provide(tape.server, seed)
    with tape.record():
        live = apps.run(library, tape.url, app)
    over.set()
    tape.server.stop()
    for _ in range(5):
        with use_cassette(tape.path):
            assert apps.run(library, tape.url, app) == live, (library, app)
