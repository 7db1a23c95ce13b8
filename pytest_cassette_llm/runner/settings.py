"""This module reads the command line and the ini file, once a run, into `Settings`.

A run that uses no cassette may load it, so it imports nothing slow.

To add an ini key, declare it in `plugin.py`, give `Settings` a field, and fill that field in
`_read_settings` with `read_setting(config, key, parser, default)`. A parser raises `CassetteError`
for a bad value, and `read_setting` adds where the value was written.
"""

import argparse
import contextlib
import datetime
import keyword
import re
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import pytest

from pytest_cassette_llm._errors import CassetteError
from pytest_cassette_llm.cassette.matching.arguments import parse_hosts
from pytest_cassette_llm.cassette.matching.rules import (
    PATH_START,
    PRESETS,
    FieldPath,
    Rules,
    parse_path,
    parse_patterns,
    parse_variable_lines,
)
from pytest_cassette_llm.cassette.variables.variable import Variable
from pytest_cassette_llm.checks.thresholds import Threshold, parse_count, parse_threshold
from pytest_cassette_llm.runner.ini_text import (
    parse_choice,
    parse_switch,
    parse_words,
    without_comment_or_quotes,
)
from pytest_cassette_llm.runner.setting_sources import (
    as_usage_error,
    flag_or_ini_value,
    read_setting,
    set_by,
    source_of,
)

if TYPE_CHECKING:
    from pytest_cassette_llm.settings import Mode

# These are the names under which pytest-recording (the first two) and pytest-vcr register.
VCRPY_PLUGINS = ("recording", "pytest_recording.plugin", "vcr")

_SETTINGS = pytest.StashKey["RunSettings"]()
_PARTS_OF_AN_ANSWER = ("tool_calls", "tool_names", "finish_reason", "text")
_AGE = re.compile(r"(\d{1,6})\s*(h|hours?|d|days?|w|weeks?)")
_HOURS_IN = {"h": 1, "d": 24, "w": 7 * 24}
_RESERVED_MARKER = re.compile(
    r"llm_(cassette|drift|budget|stable_prefix)|skip(if)?|xfail|parametrize|vcr"
)


class RunSettings(NamedTuple):
    """The settings hold for a whole run, except where a test's markers override them."""

    mode: "Mode"
    accepts: bool
    renews_stale: bool
    max_age: datetime.timedelta | None
    fail_on_change: tuple[str, ...]
    threshold: Threshold | None
    tolerance: int
    drift_markers: dict[str, Threshold]
    estimator: tuple[str, str]
    """The pair is the estimator's name and the place where it was set."""
    rates: Path | None
    tokenizers: tuple[tuple[str, str | Path], ...]
    """Each pair is a glob of models, and the source of their tokenizer."""
    cassette_dir: Path | None
    rules: Rules
    presets: dict[str, str]
    ignore_hosts: tuple[str, ...]
    record_hosts: tuple[str, ...]
    record_mcp: bool
    secrets: tuple[str, ...]
    placeholder_keys: str
    observe_vcr: bool
    subprocesses: bool


def settings_of(config: pytest.Config) -> RunSettings:
    """Return the run's settings. A bad value stops the run with a usage error."""
    if _SETTINGS not in config.stash:
        with as_usage_error():
            config.stash[_SETTINGS] = _read_settings(config)
    return config.stash[_SETTINGS]


def hold_session_placeholders(config: pytest.Config) -> None:
    """Give unset API keys a placeholder for the whole of a replay, if the settings ask for it.

    This runs before any conftest is imported, for an app that builds its client at import. The
    command line is only partly parsed by then, so `settings_of` can't be used.
    """
    with as_usage_error():
        if _read_placeholder_keys(config) != "session":
            return
        if _read_mode(config.known_args_namespace) != "replay":
            return
        from pytest_cassette_llm.recorder.placeholders import placeholder_keys

        held = contextlib.ExitStack()
        held.enter_context(placeholder_keys())
        config.add_cleanup(held.close)


def _read_settings(config: pytest.Config) -> RunSettings:
    presets = _presets(config)
    parse_location = partial(_parse_location, config)
    return RunSettings(
        threshold=_read_threshold(config),
        mode=_read_mode(config.option),
        accepts=config.option.llm_accept,
        renews_stale=config.option.llm_record_stale,
        max_age=read_setting(config, "llm_max_age", _parse_age, None),
        fail_on_change=_read_fail_on_change(config.option),
        tolerance=read_setting(config, "llm_drift_tolerance", parse_count, 0),
        drift_markers=_read_drift_markers(config),
        estimator=_read_estimator(config),
        rates=read_setting(config, "llm_rates", partial(_parse_location, config), None),
        tokenizers=read_setting(config, "llm_tokenizers", partial(_parse_tokenizers, config), ()),
        cassette_dir=read_setting(config, "llm_cassette_dir", parse_location, None),
        rules=_read_rules(config, presets),
        presets=presets,
        ignore_hosts=read_setting(config, "llm_ignore_hosts", _parse_hosts, ()),
        record_hosts=read_setting(config, "llm_record_hosts", _parse_hosts, ()),
        record_mcp=read_setting(config, "llm_record_mcp", parse_switch, False),
        secrets=read_setting(config, "llm_secrets", parse_words, ()),
        placeholder_keys=_read_placeholder_keys(config),
        subprocesses=read_setting(config, "llm_subprocesses", parse_switch, True),
        observe_vcr=_read_observe_vcr(config),
    )


def _read_mode(option: argparse.Namespace) -> "Mode":
    records = option.llm_record or option.llm_record_all or option.llm_record_stale
    if option.llm_live and records:
        raise CassetteError("--llm-live writes nothing and --llm-record writes. Give one of them.")
    if option.llm_accept and (option.llm_live or records):
        flag = "--llm-live" if option.llm_live else "--llm-record"
        raise CassetteError(f"--llm-accept sends nothing and {flag} sends. Give one of them.")
    if option.llm_record_all and option.llm_record_stale:
        raise CassetteError(
            "--llm-record=stale keeps what is fresh and --llm-record=all doesn't. Give one of them."
        )
    if option.llm_record_all:
        return "all"
    if records:
        return "record"
    if option.llm_live:
        return "live"
    return "replay"


def _read_fail_on_change(option: argparse.Namespace) -> tuple[str, ...]:
    if option.llm_fail_on_change is None:
        return ()
    with set_by("--llm-fail-on-change"):
        words = parse_words([option.llm_fail_on_change]) or ("",)
        parts = [parse_choice(word, _PARTS_OF_AN_ANSWER) for word in words]
        if _read_mode(option) not in ("live", "all"):
            raise CassetteError("it needs fresh answers. Add --llm-live or --llm-record=all")
    return tuple(dict.fromkeys(parts))


def _parse_age(value: object) -> datetime.timedelta:
    found = _AGE.fullmatch(str(value).lower())
    if found is None:
        raise CassetteError(f"{value!r} is not an age. Write it like 90d, 12w or 48h")
    return datetime.timedelta(hours=int(found[1]) * _HOURS_IN[found[2][0]])


def _read_threshold(config: pytest.Config) -> Threshold | None:
    value, source = flag_or_ini_value(config, "llm_drift_threshold")
    if value == "":
        return None
    with set_by(source):
        return Threshold(parse_threshold(value), source)


def _read_estimator(config: pytest.Config) -> tuple[str, str]:
    name, source = flag_or_ini_value(config, "llm_estimator")
    return str(name) or "usage-history", source


def _read_drift_markers(config: pytest.Config) -> dict[str, Threshold]:
    parse = partial(_parse_drift_markers, source=source_of(config, "llm_drift_markers"))
    return read_setting(config, "llm_drift_markers", parse, {})


def _read_rules(config: pytest.Config, presets: dict[str, str]) -> Rules:
    fields: tuple[FieldPath, ...] = read_setting(config, "llm_ignore_fields", _parse_fields, ())
    parse = partial(parse_patterns, presets=presets)
    patterns: list[re.Pattern[str]] = read_setting(config, "llm_ignore_patterns", parse, [])
    headers: tuple[str, ...] = read_setting(config, "llm_match_headers", _parse_header_names, ())
    parse_variables = partial(parse_variable_lines, presets=presets)
    variables: tuple[Variable, ...] = read_setting(config, "llm_variables", parse_variables, ())
    return Rules("exact", fields, tuple(patterns), headers, variables)


def _read_placeholder_keys(config: pytest.Config) -> str:
    parse = partial(parse_choice, choices=("test", "session", "off"))
    return read_setting(config, "llm_placeholder_keys", parse, "test")


def _read_observe_vcr(config: pytest.Config) -> bool:
    """Return whether `vcr` tests are observed, which takes a plugin that gives them a cassette."""
    is_wanted = read_setting(config, "llm_observe_vcr", parse_switch, False)
    return is_wanted and any(config.pluginmanager.hasplugin(name) for name in VCRPY_PLUGINS)


def _presets(config: pytest.Config) -> dict[str, str]:
    """Return the named patterns. With --basetemp, `tmp_path` also matches paths in that folder."""
    basetemp = config.getoption("basetemp", None)
    if not basetemp:
        return PRESETS
    # xdist gives each worker a subfolder of the folder that the user named.
    name = Path(re.sub(r"[/\\]popen-gw\d+$", "", str(basetemp))).name
    # A number in the name, such as a CI job's, may differ in the next run.
    folder = re.sub(r"\d+", r"\\d+", re.escape(name))
    in_basetemp = rf"{PATH_START}[/\\]{folder}(?:[/\\]+popen-gw\d+)?[/\\]+\w+\d\b"
    return {**PRESETS, "tmp_path": f"{in_basetemp}|{PRESETS['tmp_path']}"}


def _parse_location(config: pytest.Config, value: object) -> Path:
    """Return a path. A relative one starts at the ini file, or else where pytest was started."""
    base = config.invocation_params.dir
    if config.inipath:
        base = config.inipath.parent
    return base / Path(str(value)).expanduser()


def _parse_tokenizers(
    config: pytest.Config, lines: list[str]
) -> tuple[tuple[str, str | Path], ...]:
    pairs: list[tuple[str, str | Path]] = []
    for line in filter(None, lines):
        # A model's name and a Windows path may both hold a colon, but not one before a space.
        glob, _, source = line.partition(": ") if ": " in line else line.rpartition(":")
        glob, source = without_comment_or_quotes(glob), without_comment_or_quotes(source)
        if not glob or not source:
            raise CassetteError(f"{line!r} is not `model glob: source`, as in `my-*: o200k_base`")
        is_file = source.lower().endswith(".json")
        pairs.append((glob, _parse_location(config, source) if is_file else source))
    return tuple(pairs)


def _parse_fields(lines: list[str]) -> tuple[FieldPath, ...]:
    return tuple(parse_path(word) for word in parse_words(lines))


def _parse_header_names(lines: list[str]) -> tuple[str, ...]:
    names = parse_words(lines)
    for name in names:
        if not re.fullmatch(r"[\w.-]+", name):
            raise CassetteError(f"{name!r} is not a header's name. Write it like X-Tenant-Plan")
    return tuple(name.lower() for name in names)


def _parse_hosts(lines: list[str]) -> tuple[str, ...]:
    return parse_hosts(parse_words(lines))


def _parse_drift_markers(lines: list[str], source: str) -> dict[str, Threshold]:
    """Return the threshold of each marker that a line like `billing: 2%` defines."""
    markers: dict[str, Threshold] = {}
    for line in lines:
        name, colon, value = (part.strip() for part in line.partition(":"))
        if not colon or not _can_name_a_marker(name):
            raise CassetteError(f"{line!r} is not a marker. Write a line like `billing: 2%`")
        if name in markers or _RESERVED_MARKER.fullmatch(name):
            raise CassetteError(f"there is a marker {name!r} already. Choose another name")
        with set_by(name):
            markers[name] = Threshold(parse_threshold(value), f"@pytest.mark.{name} ({source})")
    return markers


def _can_name_a_marker(name: str) -> bool:
    """Return whether `pytest.mark.<name>` can be written. pytest refuses a leading underscore."""
    return name.isidentifier() and not keyword.iskeyword(name) and not name.startswith("_")
