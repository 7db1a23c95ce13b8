"""A cassette in use by a test or a fixture: the session that its settings and markers ask for."""

import contextlib
import os
import shlex
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from pathlib import Path

import pytest

from pytest_cassette_llm._errors import CassetteError
from pytest_cassette_llm.cassette.model import FOREIGN_EDITION, Contents
from pytest_cassette_llm.intercept.scope import switched_on
from pytest_cassette_llm.recorder.options import Mode, Options
from pytest_cassette_llm.recorder.session import Session
from pytest_cassette_llm.recorder.store import open_session, save
from pytest_cassette_llm.runner.failures import Miss
from pytest_cassette_llm.runner.markers import Plan
from pytest_cassette_llm.runner.results import results_of
from pytest_cassette_llm.runner.settings import VCRPY_PLUGINS, set_by, settings_of
from pytest_cassette_llm.tokens._estimators import Estimator, load_estimator

_estimators = pytest.StashKey[dict[str, Callable[[int], Estimator]]]()


@dataclass(eq=False)
class Use:
    label: str
    """A test's node id, or `fixture NAME`."""
    session: Session
    plan: Plan
    by_vcr: bool = False
    """vcrpy does the replay, and we read along."""
    passed: bool = True
    _on: contextlib.ExitStack = field(default_factory=contextlib.ExitStack)

    def switch_on(self) -> None:
        if self.by_vcr:
            from pytest_cassette_llm.intercept.adapters.for_vcr import observing

            self._on.enter_context(observing(self.session))
        else:
            self._on.enter_context(switched_on(self.session))

    def switch_off(self) -> None:
        self._on.close()

    def finish(self) -> None:
        self.switch_off()
        if not self.by_vcr:
            save(self.session, passed=self.passed and not self.session.misses)


def options_for(item: pytest.Item, plan: Plan) -> Options:
    """`item` is the test that is running, which a command to record would name."""
    config = item.config
    settings = settings_of(config)

    def command(mode: Mode) -> str:
        flag = "--llm-record=all" if mode == "all" else "--llm-record"
        _, separator, test = item.nodeid.partition("::")
        module = os.path.relpath(item.path, config.invocation_params.dir)
        return shlex.join(["pytest", flag, module + separator + test])

    name, source = plan.estimator
    loaded = config.stash.setdefault(_estimators, {})
    if name not in loaded:
        with set_by(source if name != "usage-history" else "llm_rates"):
            loaded[name] = load_estimator(name, settings.rates)
    return Options(
        mode=settings.mode,
        rules=plan.rules,
        presets=settings.presets,
        allow_repeats=plan.allow_repeats,
        ignore_hosts=settings.ignore_hosts,
        secrets=settings.secrets,
        placeholder_keys=settings.placeholder_keys != "off",
        new_estimator=loaded[name],
        command=command,
        may_send=results_of(config).may_send,
        miss_type=Miss,
    )


def is_for_vcr(item: pytest.Item) -> bool:
    recording = any(map(item.config.pluginmanager.hasplugin, (*VCRPY_PLUGINS, "cassetter")))
    return recording and item.get_closest_marker("vcr") is not None


def open_for_test(item: pytest.Item, path: Path, plan: Plan, options: Options) -> Use:
    if not is_for_vcr(item):
        if plan.name:
            options = replace(options, owner=item.nodeid.partition("::")[2])
        return Use(item.nodeid, open_session(path, options), plan)
    if item.config.pluginmanager.hasplugin("cassetter"):
        raise CassetteError(
            "cassetter replays this @pytest.mark.vcr test, so its calls can't be checked. Convert "
            "its cassette with `llm-cassette import`, and swap the marker for llm_cassette."
        )
    # pytest-recording's flags decide what is sent, and ours write nothing.
    session = Session(path, replace(options, mode="live"), Contents([], FOREIGN_EDITION, True))
    disabled = item.config.getoption("--disable-recording", default=False)
    return Use(item.nodeid, session, plan, by_vcr=not disabled)
