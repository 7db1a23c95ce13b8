"""Open the session that a test's markers and the run's settings ask for."""

import functools
import warnings
import weakref
from dataclasses import replace
from pathlib import Path

import pytest

from pytest_cassette_llm._errors import CassetteError
from pytest_cassette_llm._wording import command_line
from pytest_cassette_llm.cassette.model import Contents, own_calls
from pytest_cassette_llm.intercept import active
from pytest_cassette_llm.intercept.use_cassette import CassetteUse
from pytest_cassette_llm.recorder.handler import Handler
from pytest_cassette_llm.recorder.save import read_for
from pytest_cassette_llm.recorder.session import Session
from pytest_cassette_llm.runner import has_a_vcr_plugin
from pytest_cassette_llm.runner.misses import MissOutcome
from pytest_cassette_llm.runner.owners import Location
from pytest_cassette_llm.runner.paths import path_of_test, section_of
from pytest_cassette_llm.runner.renames import ProjectCassettes
from pytest_cassette_llm.runner.report_rows import from_root
from pytest_cassette_llm.runner.results import results_of
from pytest_cassette_llm.runner.settings import Node, settings_for
from pytest_cassette_llm.settings import MODE_FLAGS, LiveCall, Mode, Settings
from pytest_cassette_llm.settings.values import temporary_folder

_STRAYS = pytest.StashKey[dict[str, None]]()  # The finished tests whose threads called in this one.
_tests: weakref.WeakKeyDictionary[Handler, str] = weakref.WeakKeyDictionary()


def open_for_test(item: pytest.Item, *, is_a_rerun: bool) -> CassetteUse:
    """Open the cassette of a test, without switching it on."""
    settings = session_settings(item, item)
    path = path_of_test(item, settings.name)
    if not is_for_vcr(item):
        if settings.name:
            settings = replace(settings, owner=section_of(item))
        if is_a_rerun and settings.mode.records:
            # The answers that it failed on would only fail it again.
            settings = replace(settings, mode=Mode.ALL)
        session = Session.open(
            path, settings, ProjectCassettes(item, Location(str(path), settings.owner))
        )
        _tests[session] = item.nodeid
        return CassetteUse(item.nodeid, session)
    if item.config.pluginmanager.hasplugin("cassetter"):
        raise CassetteError(
            "cassetter replays this @pytest.mark.vcr test, so its calls can't be checked. Convert "
            "its cassette with `llm-cassette import`, and swap the marker for llm_cassette."
        )
    # vcrpy's flags decide what is sent, so the session is in live mode, which writes no file.
    session = Session(path, replace(settings, mode=Mode.LIVE), Contents([], foreign=True))
    # Under --disable-recording vcrpy patches nothing, so our own adapters must see the calls.
    disabled = item.config.getoption("--disable-recording", default=False)
    return CassetteUse(item.nodeid, session, by_vcr=not disabled)


def is_for_vcr(item: pytest.Item) -> bool:
    """Return whether another recorder's plugin will replay this test."""
    return item.get_closest_marker("vcr") is not None and has_a_vcr_plugin(item.config)


def has_a_recording(item: pytest.Item) -> bool:
    """Return whether a test has calls of its own to replay. If that is unknown, it may have."""
    try:
        name = settings_for(item).name
        stored = read_for(path_of_test(item, name), Mode.REPLAY)
    except CassetteError:
        return True
    return bool(own_calls(stored.exchanges, section_of(item) if name else None))


def session_settings(node: Node, item: pytest.Item) -> Settings:
    """Return the settings for a session of `node`. Advice will name `item`, the running test."""
    return settings_for(node).for_a_session(
        command=functools.partial(_command, _argument_for(item)),
        can_accept=True,
        may_send=functools.partial(_may_send, item),
        miss_type=MissOutcome,
        miss_folder=functools.partial(_miss_folder, item.config),
    )


def _may_send(item: pytest.Item, call: LiveCall) -> str | None:
    starter = active.left_by()
    test = _tests.get(starter) if starter else None
    if test and test != item.nodeid:
        item.stash.setdefault(_STRAYS, {})[test] = None
    return results_of(item.config).may_send(call)


def warn_of_strays(item: pytest.Item) -> None:
    """Warn of the calls that a test recorded for the threads of earlier tests."""
    starters = item.stash.get(_STRAYS, None)
    if starters and settings_for(item).mode.records:
        del item.stash[_STRAYS]
        warnings.warn(
            f"The cassette of {item.nodeid} has a call from a thread that {', '.join(starters)} "
            "started and left running, so it may not replay alone or in another order. Have each "
            "test wait for the work that it starts, or start the thread in a fixture.",
            stacklevel=1,
        )


def _miss_folder(config: pytest.Config) -> Path:
    cache: pytest.Cache | None = getattr(config, "cache", None)
    return cache.mkdir("llm-misses") if cache else temporary_folder()


def _argument_for(item: pytest.Item) -> str:
    # This is done ahead, since a miss may be on an event loop, where blockbuster bans `relpath`.
    _, separator, test = item.nodeid.partition("::")
    return from_root(item.path, item.config.invocation_params.dir) + separator + test


def _command(argument: str, mode: Mode) -> str:
    return command_line(["pytest", MODE_FLAGS[mode][0], argument])
