"""The command line and the ini file, read once. Kept light, since any run may load it."""

import contextlib
import keyword
import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import pytest

from pytest_cassette_llm._errors import CassetteError
from pytest_cassette_llm.cassette.matching.rules import (
    PATH_START,
    PRESETS,
    Rules,
    names_presets,
    parse_path,
    parse_patterns,
)
from pytest_cassette_llm.checks.thresholds import Threshold, parse_count, parse_threshold

if TYPE_CHECKING:
    from pytest_cassette_llm.recorder.options import Mode

T = TypeVar("T")
_settings = pytest.StashKey["Settings"]()
VCRPY_PLUGINS = "recording", "pytest_recording.plugin", "vcr"
"""pytest-recording by either of its names, and pytest-vcr."""
_YES, _NO = ("true", "yes", "on", "1"), ("false", "no", "off", "0")
_COMMENT = re.compile(r"\s[#;].*")
_TAKEN = re.compile(r"llm_(cassette|drift|budget|stable_prefix)|skip(if)?|xfail|parametrize|vcr")


@dataclass(frozen=True)
class Settings:
    mode: "Mode"
    threshold: Threshold | None
    tolerance: int
    drift_markers: dict[str, Threshold]
    estimator: tuple[str, str]
    """Its name, and where that was set."""
    rates: Path | None
    cassette_dir: Path | None
    rules: Rules
    presets: dict[str, str]
    ignore_hosts: tuple[str, ...]
    secrets: tuple[str, ...]
    placeholder_keys: str
    observe_vcr: bool


@contextlib.contextmanager
def set_by(source: str) -> Iterator[None]:
    """A bad value names where it was written."""
    try:
        yield
    except CassetteError as error:
        raise CassetteError(f"{source}: {str(error).removesuffix('.')}.") from None


@contextlib.contextmanager
def as_usage_error() -> Iterator[None]:
    try:
        yield
    except CassetteError as error:
        raise pytest.UsageError(str(error)) from None


def settings_of(config: pytest.Config) -> Settings:
    if _settings not in config.stash:
        with as_usage_error():
            config.stash[_settings] = _read(config)
    return config.stash[_settings]


def source_of(config: pytest.Config, key: str) -> str:
    overrides = getattr(config.known_args_namespace, "override_ini", None) or ()
    overridden = any(line.startswith(f"{key}=") for line in overrides)
    return f"{key} in {config.inipath.name}" if config.inipath and not overridden else f"-o {key}"


def read_setting(config: pytest.Config, key: str, parse: Callable[[Any], T], default: T) -> T:
    with set_by(source_of(config, key)):
        value = _written(config, key)
        return default if value in ("", []) else parse(value)


def _written(config: pytest.Config, key: str) -> Any:
    """Less the quotes and end-of-line comments that an ini file leaves in. A regex has neither."""

    def plain(text: str) -> str:
        bare = _unquoted(_COMMENT.sub("", text))
        is_regex = key == "llm_ignore_patterns" and not names_presets(bare)
        return text if is_regex else bare

    value = config.getini(key)
    if isinstance(value, list):
        return [plain(line) if isinstance(line, str) else line for line in value]
    return plain(value) if isinstance(value, str) else value


def hold_session_placeholders(config: pytest.Config) -> None:
    """Before any conftest is imported, for an app that builds its client at import."""
    with as_usage_error():
        if (
            _placeholder_keys(config) == "session"
            and _mode(config.known_args_namespace) == "replay"
        ):
            from pytest_cassette_llm.recorder.placeholders import placeholder_keys

            held = contextlib.ExitStack()
            held.enter_context(placeholder_keys())
            config.add_cleanup(held.close)


def _read(config: pytest.Config) -> Settings:
    def ini(key: str, parse: Callable[[Any], T], default: T) -> T:
        return read_setting(config, key, parse, default)

    def path(text: object) -> Path:
        base = config.inipath.parent if config.inipath else config.invocation_params.dir
        return base / Path(str(text)).expanduser()

    def chosen(key: str) -> tuple[Any, str]:
        flagged = config.getoption(key)
        flag = "--" + key.replace("_", "-")
        return (
            (_written(config, key), source_of(config, key)) if flagged is None else (flagged, flag)
        )

    threshold, presets = None, _presets(config)
    value, source = chosen("llm_drift_threshold")
    if value != "":
        with set_by(source):
            threshold = Threshold(parse_threshold(value), source)
    name, source = chosen("llm_estimator")
    markers_source = source_of(config, "llm_drift_markers")
    return Settings(
        mode=_mode(config.option),
        threshold=threshold,
        tolerance=ini("llm_drift_tolerance", parse_count, 0),
        drift_markers=ini("llm_drift_markers", lambda v: _drift_markers(v, markers_source), {}),
        estimator=(str(name) or "usage-history", source),
        rates=ini("llm_rates", path, None),
        cassette_dir=ini("llm_cassette_dir", path, None),
        rules=Rules(
            "exact",
            ini("llm_ignore_fields", lambda v: tuple(map(parse_path, _words(v))), ()),
            ini("llm_ignore_patterns", lambda v: tuple(parse_patterns(v, presets)), ()),
        ),
        presets=presets,
        ignore_hosts=ini("llm_ignore_hosts", lambda v: tuple(map(_host, _words(v))), ()),
        secrets=ini("llm_secrets", _words, ()),
        placeholder_keys=_placeholder_keys(config),
        observe_vcr=ini("llm_observe_vcr", lambda v: _one_of(v, _YES + _NO) in _YES, False)
        and any(map(config.pluginmanager.hasplugin, VCRPY_PLUGINS)),
    )


def _mode(option: Any) -> "Mode":
    if option.llm_live and (option.llm_record or option.llm_record_all):
        raise CassetteError("--llm-live writes nothing and --llm-record writes. Give one of them.")
    if option.llm_record_all:
        return "all"
    return "live" if option.llm_live else "record" if option.llm_record else "replay"


def _placeholder_keys(config: pytest.Config) -> str:
    choices = "test", "session", "off"
    return read_setting(config, "llm_placeholder_keys", lambda v: _one_of(v, choices), "test")


def _presets(config: pytest.Config) -> dict[str, str]:
    """Under --basetemp, `tmp_path` has that folder in place of pytest's own."""
    if not (base := config.getoption("basetemp", None)):
        return PRESETS
    name = Path(re.sub(r"[/\\]popen-gw\d+$", "", str(base))).name
    folder = re.sub(r"\d+", r"\\d+", re.escape(name))
    given = rf"{PATH_START}[/\\]{folder}(?:[/\\]+popen-gw\d+)?[/\\]+\w+\d\b"
    return {**PRESETS, "tmp_path": f"{given}|{PRESETS['tmp_path']}"}


def _drift_markers(lines: list[str], source: str) -> dict[str, Threshold]:
    markers: dict[str, Threshold] = {}
    for line in lines:
        name, colon, value = map(str.strip, line.partition(":"))
        if not (colon and name.isidentifier()) or keyword.iskeyword(name) or name[0] == "_":
            raise CassetteError(f"{line!r} is not a marker. Write a line like `billing: 2%`")
        if name in markers or _TAKEN.fullmatch(name):
            raise CassetteError(f"there is a marker {name!r} already. Choose another name")
        with set_by(name):
            markers[name] = Threshold(parse_threshold(value), f"@pytest.mark.{name} ({source})")
    return markers


def _unquoted(text: str) -> str:
    return text.strip().strip("\"'")


def _words(lines: Iterable[str]) -> tuple[str, ...]:
    """A list may have an item on each line, or commas or spaces between its items."""
    return tuple(map(_unquoted, re.findall(r"(?:\[[^\]]*\]|[^\s,])+", " ".join(lines))))


def _host(text: str) -> str:
    if "/" in text:
        raise CassetteError(f"{text!r} is not a host. Write it like *.example.com, with no URL")
    return text.lower()


def _one_of(value: object, choices: tuple[str, ...]) -> str:
    if (word := str(value).lower()) not in choices:
        raise CassetteError(f"{value!r} is not one of {', '.join(choices)}")
    return word
