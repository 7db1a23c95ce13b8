"""This module opens the session that a test's markers and the run's settings ask for."""

import functools
from collections.abc import Callable

import pytest
from msgspec.structs import replace

from pytest_cassette_llm._errors import CassetteError
from pytest_cassette_llm._wording import command_line
from pytest_cassette_llm.recorder.observed import ObservedSession
from pytest_cassette_llm.recorder.session import Session
from pytest_cassette_llm.runner.cassette_use import CassetteUse
from pytest_cassette_llm.runner.collection import section_of
from pytest_cassette_llm.runner.markers import Plan, plan_for
from pytest_cassette_llm.runner.misses import Miss
from pytest_cassette_llm.runner.paths import path_of_test
from pytest_cassette_llm.runner.report_rows import from_root
from pytest_cassette_llm.runner.results import results_of
from pytest_cassette_llm.runner.setting_sources import set_by
from pytest_cassette_llm.runner.settings import VCRPY_PLUGINS, settings_of
from pytest_cassette_llm.settings import Mode, Settings
from pytest_cassette_llm.tokens._estimators import Estimator, load_estimator

_estimators = pytest.StashKey[dict[str, Callable[[], Estimator]]]()


def open_for_test(item: pytest.Item) -> CassetteUse:
    """Open the cassette of a test, without switching it on."""
    plan = plan_for(item, settings_of(item.config))
    path, settings = path_of_test(item, plan.name), options_for(item, plan)
    if not is_for_vcr(item):
        if plan.name:
            settings = _shared(settings, item, plan.name)
        return CassetteUse(item.nodeid, Session.open(path, settings), plan)
    if item.config.pluginmanager.hasplugin("cassetter"):
        raise CassetteError(
            "cassetter replays this @pytest.mark.vcr test, so its calls can't be checked. Convert "
            "its cassette with `llm-cassette import`, and swap the marker for llm_cassette."
        )
    # Under --disable-recording vcrpy patches nothing, so our own adapters must see the calls.
    disabled = item.config.getoption("--disable-recording", default=False)
    return CassetteUse(item.nodeid, ObservedSession(path, settings), plan, by_vcr=not disabled)


def _shared(settings: Settings, item: pytest.Item, name: str) -> Settings:
    """Return the options of a test that keeps its calls in a section of a named cassette."""
    settings = replace(settings, owner=section_of(item))
    collection = results_of(item.config).collection
    if collection is None:
        return settings
    return replace(settings, sharers=functools.partial(collection.sharers, item, name))


def is_for_vcr(item: pytest.Item) -> bool:
    """Return whether another recorder's plugin will replay this test."""
    has_plugin = item.config.pluginmanager.hasplugin
    loaded = any(has_plugin(name) for name in (*VCRPY_PLUGINS, "cassetter"))
    return loaded and item.get_closest_marker("vcr") is not None


def options_for(item: pytest.Item, plan: Plan) -> Settings:
    """Return the options for a session. `item` is the running test, which advice will name."""
    run, test = settings_of(item.config), _argument_for(item)
    return Settings(
        mode=run.mode,
        accepts=run.accepts,
        renews_stale=run.renews_stale,
        max_age=run.max_age,
        rules=plan.rules,
        presets=run.presets,
        allow_repeats=plan.allow_repeats,
        pace=plan.pace,
        mcp=plan.mcp,
        ignore_hosts=run.ignore_hosts,
        record_hosts=run.record_hosts,
        secrets=run.secrets,
        placeholder_keys=run.placeholder_keys != "off",
        subprocesses=run.subprocesses,
        new_estimator=_estimator_of(item.config, plan),
        command=functools.partial(_command, test),
        accept_command=command_line(["pytest", "--llm-accept", test]),
        may_send=results_of(item.config).may_send,
        miss_type=Miss,
    )


def _estimator_of(config: pytest.Config, plan: Plan) -> Callable[[], Estimator]:
    """Load the plan's estimator, once for the run."""
    name, source = plan.estimator
    loaded = config.stash.setdefault(_estimators, {})
    if name not in loaded:
        settings = settings_of(config)
        # All that can go wrong with the default estimator is its rates file.
        with set_by("llm_rates" if name == "usage-history" else source):
            loaded[name] = load_estimator(name, settings.rates, settings.tokenizers)
    return loaded[name]


def _argument_for(item: pytest.Item) -> str:
    """Return what names this one test on pytest's command line."""
    _, separator, test = item.nodeid.partition("::")
    return from_root(item.path, item.config.invocation_params.dir) + separator + test


def _command(test: str, mode: Mode) -> str:
    return command_line(["pytest", "--llm-record=all" if mode == "all" else "--llm-record", test])
