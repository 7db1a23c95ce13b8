"""Read the table of settings from pytest: its configuration file, its flags and a test's markers.

A run that uses no cassette may load this module, so it imports nothing slow.
"""

import argparse
import contextlib
import functools
from collections.abc import Iterator
from dataclasses import replace
from inspect import Parameter, Signature

import pytest

from pytest_cassette_llm._errors import CassetteError
from pytest_cassette_llm.runner import VCRPY_PLUGINS
from pytest_cassette_llm.settings import MARKERS, MODE_FLAGS, TABLE, Mode, Settings, dest_of
from pytest_cassette_llm.settings.values import Given, is_blank, set_by

Node = pytest.Item | pytest.Collector


_SETTINGS = pytest.StashKey[Settings]()
_NODE_SETTINGS = pytest.StashKey[tuple[list[pytest.Mark], Settings]]()
_POSITIONAL = {"llm_cassette": "name", "llm_drift": "threshold"}
_LIMITS = ("calls", "input_tokens", "output_tokens", "usd")


def settings_of(config: pytest.Config) -> Settings:
    """Return the run's settings. A bad value stops the run with a usage error."""
    if _SETTINGS not in config.stash:
        config.stash[_SETTINGS] = read_settings(config, config.option)
    return config.stash[_SETTINGS]


def read_settings(config: pytest.Config, flags: argparse.Namespace) -> Settings:
    """Return the settings of the configuration file, overlaid with `flags`."""
    with as_usage_error():
        basetemp = str(flags.basetemp) if flags.basetemp else None
        settings = Settings(_mode_of(flags), basetemp=basetemp)
        settings = settings.overlaid(_ini_values(config)).overlaid(_flag_values(config, flags))
        _refuse_conflicts(settings)
    can_observe = any(map(config.pluginmanager.hasplugin, VCRPY_PLUGINS))
    return settings if can_observe else replace(settings, observe_vcr=False)


@contextlib.contextmanager
def as_usage_error() -> Iterator[None]:
    """Turn a `CassetteError` into the error that pytest prints without a traceback."""
    try:
        yield
    except CassetteError as error:
        raise pytest.UsageError(str(error)) from None


def _ini_values(config: pytest.Config) -> Iterator[Given]:
    overrides = getattr(config.known_args_namespace, "override_ini", None) or ()
    overridden = {line.partition("=")[0] for line in overrides}
    file = config.inipath
    folder = file.parent if file else config.invocation_params.dir
    for name, row in TABLE.items():
        if row.ini and not is_blank(value := config.getini(row.ini)):
            in_the_file = file and row.ini not in overridden
            source = f"{row.ini} in {file.name}" if file and in_the_file else f"-o {row.ini}"
            yield Given(name, value, source, "ini", folder)


def _flag_values(config: pytest.Config, flags: argparse.Namespace) -> Iterator[Given]:
    for name, row in TABLE.items():
        if row.flag and (value := getattr(flags, dest_of(row.flag))) is not None:
            yield Given(name, value, row.flag, "shell", config.invocation_params.dir)


def _mode_of(flags: argparse.Namespace) -> Mode:
    modes = [mode for mode, (flag, _) in MODE_FLAGS.items() if getattr(flags, dest_of(flag))]
    if Mode.ALL in modes or Mode.STALE in modes:
        # These only add to --llm-record, which a project may have in its addopts.
        modes = [mode for mode in modes if mode is not Mode.RECORD]
    if len(modes) > 1:
        first, second = (MODE_FLAGS[mode][0] for mode in modes[:2])
        raise CassetteError(f"{first} and {second} are different modes. Give one of them.")
    return modes[0] if modes else Mode.REPLAY


def _refuse_conflicts(settings: Settings) -> None:
    if settings.fail_on_change and settings.mode.replays:
        raise CassetteError(
            "--llm-fail-on-change: it needs fresh answers. Add --llm-live or --llm-record=all."
        )
    if settings.unused == "delete" and settings.mode is Mode.LIVE:
        raise CassetteError("--llm-live writes nothing, so it can't go with --llm-unused=delete.")


def settings_for(node: Node) -> Settings:
    """Return the run's settings, overlaid with the markers of a test, class or module.

    Raises `CassetteError` for a marker that can't be used.
    """
    parent = node.parent
    settings = settings_for(parent) if isinstance(parent, Node) else settings_of(node.config)
    if not node.own_markers:
        return settings
    # A hook may add a marker at any time, so the result holds only for the markers that it saw.
    markers = list(node.iter_markers())
    seen, known = node.stash.get(_NODE_SETTINGS, ([], settings))
    if list(map(id, seen)) == list(map(id, markers)):
        return known
    # pytest lists the closest marker first, and it must be applied last to win.
    for marker in reversed(node.own_markers):
        settings = _with_marker(settings, marker)
    if isinstance(node, pytest.Collector):
        node.stash[_NODE_SETTINGS] = markers, settings
    return settings


def _with_marker(settings: Settings, marker: pytest.Mark) -> Settings:
    named_threshold = dict(settings.drift_markers).get(marker.name)
    if marker.name not in MARKERS and named_threshold is None:
        return settings
    source = f"@pytest.mark.{marker.name}"
    with set_by(source):
        arguments = _arguments_of(marker)
        if marker.name == "llm_budget":
            from pytest_cassette_llm.checks.budget import parse_budget

            return replace(settings, budget={**settings.budget, **parse_budget(arguments)})
        if marker.name == "llm_drift" and not arguments and not settings.gate.is_on:
            raise CassetteError('it has no threshold. Give one, as in llm_drift("10%")')
    if marker.name == "llm_stable_prefix":
        return replace(settings, stable_prefix=True)
    if named_threshold or "threshold" in arguments:
        # It holds for both sides, whatever an outer marker has set for one of them.
        settings = replace(settings, threshold=named_threshold, under=None, over=None)
    if named_threshold or marker.name == "llm_drift":
        settings = replace(settings, requires_drift=True)
    return settings.overlaid(Given(name, value, source) for name, value in arguments.items())


def _arguments_of(marker: pytest.Mark) -> dict[str, object]:
    """Return a marker's arguments by name. One that is `None` counts as not given."""
    if not marker.args and not marker.kwargs:
        return {}
    signature = _signature_of(marker.name)
    try:
        arguments = signature.bind(*marker.args, **marker.kwargs).arguments
    except TypeError as error:
        takes = ", ".join(signature.parameters) or "no arguments"
        raise CassetteError(f"{error}. It takes {takes}") from None
    return {name: value for name, value in arguments.items() if value is not None}


@functools.cache
def _signature_of(marker: str) -> Signature:
    names = [name for name, row in TABLE.items() if row.marker == marker]
    parameters = []
    for name in _LIMITS if marker == "llm_budget" else names:
        is_positional = name == _POSITIONAL.get(marker)
        kind = Parameter.POSITIONAL_OR_KEYWORD if is_positional else Parameter.KEYWORD_ONLY
        parameters.append(Parameter(name, kind, default=None))
    return Signature(parameters)
