"""This module opens the session that a test's markers and the run's settings ask for."""

import contextlib
import functools
from dataclasses import replace
from pathlib import Path

import pytest

from pytest_cassette_llm._errors import CassetteError
from pytest_cassette_llm._wording import command_line
from pytest_cassette_llm.recorder.observed import observed_session
from pytest_cassette_llm.recorder.placeholders import placeholder_keys
from pytest_cassette_llm.recorder.session import Session
from pytest_cassette_llm.runner.cassette_use import CassetteUse
from pytest_cassette_llm.runner.collection import section_of
from pytest_cassette_llm.runner.misses import MissOutcome
from pytest_cassette_llm.runner.owners import Place
from pytest_cassette_llm.runner.paths import path_of_test
from pytest_cassette_llm.runner.renames import Neighbours
from pytest_cassette_llm.runner.report_rows import from_root
from pytest_cassette_llm.runner.results import results_of
from pytest_cassette_llm.runner.settings import VCRPY_PLUGINS, Node, read_settings, settings_for
from pytest_cassette_llm.settings import MODE_FLAGS, Mode, Settings
from pytest_cassette_llm.settings.values import temporary_folder


def open_for_test(item: pytest.Item) -> CassetteUse:
    """Open the cassette of a test, without switching it on."""
    settings = session_settings(item, item)
    path = path_of_test(item, settings.name)
    if not is_for_vcr(item):
        if settings.name:
            settings = replace(settings, owner=section_of(item))
        neighbours = Neighbours(item, Place(str(path), settings.owner))
        return CassetteUse(item.nodeid, Session.open(path, settings, neighbours))
    if item.config.pluginmanager.hasplugin("cassetter"):
        raise CassetteError(
            "cassetter replays this @pytest.mark.vcr test, so its calls can't be checked. Convert "
            "its cassette with `llm-cassette import`, and swap the marker for llm_cassette."
        )
    # Under --disable-recording vcrpy patches nothing, so our own adapters must see the calls.
    disabled = item.config.getoption("--disable-recording", default=False)
    return CassetteUse(item.nodeid, observed_session(path, settings), by_vcr=not disabled)


def is_for_vcr(item: pytest.Item) -> bool:
    """Return whether another recorder's plugin will replay this test."""
    has_plugin = item.config.pluginmanager.hasplugin
    loaded = any(has_plugin(name) for name in (*VCRPY_PLUGINS, "cassetter"))
    return loaded and item.get_closest_marker("vcr") is not None


def session_settings(node: Node, item: pytest.Item) -> Settings:
    """Return the settings for a session of `node`. Advice will name `item`, the running test."""
    return replace(
        settings_for(node),
        command=functools.partial(_command, item),
        can_accept=True,
        may_send=results_of(item.config).may_send,
        miss_type=MissOutcome,
        miss_folder=functools.partial(_miss_folder, item.config),
    )


def hold_session_placeholders(config: pytest.Config) -> None:
    """Give unset API keys a placeholder for the whole of a replay, if the settings ask for it."""
    settings = read_settings(config, config.known_args_namespace)
    if settings.placeholder_keys == "session" and not settings.mode.sends:
        held = contextlib.ExitStack()
        held.enter_context(placeholder_keys())
        config.add_cleanup(held.close)


def _miss_folder(config: pytest.Config) -> Path:
    cache: pytest.Cache | None = getattr(config, "cache", None)
    return cache.mkdir("llm-misses") if cache else temporary_folder()


def _argument_for(item: pytest.Item) -> str:
    """Return what names this one test on pytest's command line."""
    _, separator, test = item.nodeid.partition("::")
    return from_root(item.path, item.config.invocation_params.dir) + separator + test


def _command(item: pytest.Item, mode: Mode) -> str:
    return command_line(["pytest", MODE_FLAGS[mode][0], _argument_for(item)])
