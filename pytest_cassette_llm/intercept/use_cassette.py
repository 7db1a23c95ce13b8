"""This module holds `use_cassette`, which records and replays without pytest."""

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path
from typing import get_args

from pytest_cassette_llm._errors import CassetteError
from pytest_cassette_llm.cassette.open_log import note_opened
from pytest_cassette_llm.intercept import active
from pytest_cassette_llm.intercept.activation import switched_on
from pytest_cassette_llm.recorder.live_cassette import LiveCassette
from pytest_cassette_llm.recorder.options import Mode, Options
from pytest_cassette_llm.recorder.session import Session


@contextlib.contextmanager
def use_cassette(path: str | os.PathLike[str], mode: Mode = "replay") -> Iterator[LiveCassette]:
    """Replay or record the calls that the block makes.

    `replay` sends nothing; `record` sends what is unrecorded; `all` records every call afresh;
    `live` sends every call and writes nothing. A miss is raised at the end of the block even if
    the code in it swallowed it.
    """
    if mode not in get_args(Mode):
        raise CassetteError(f"{mode!r} is not a mode. Use one of {', '.join(get_args(Mode))}.")
    note_opened(Path(path))
    session = Session.open(Path(path).absolute(), Options(mode))
    outer, passed = active.block.get(), False
    active.block.set(session)
    active.blocks.add(session)
    try:
        with switched_on(session):
            yield LiveCassette(session)
        passed = not session.misses
    except Exception:
        # After a miss, the app's own error is only a consequence, so the miss is raised instead.
        if not session.misses:
            raise
    finally:
        active.blocks.remove(session)
        active.block.set(outer)
        session.finish(passed=passed)
    if session.misses:
        raise session.misses.errors()[0]
