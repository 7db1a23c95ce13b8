"""The pytest entry point: options, markers and the fixture. The rest is imported on first use."""

from __future__ import annotations

import re
from typing import TYPE_CHECKING, Any

import pytest

if TYPE_CHECKING:
    from warnings import WarningMessage

    from pytest_cassette_llm.recorder.live_cassette import LiveCassette
    from pytest_cassette_llm.runner.hooks import Runner

_SWITCHES = {
    "--llm-record": ("llm_record", "replay what matches, and record the rest"),
    "--llm-record=all": ("llm_record_all", "record every call afresh"),
    "--llm-live": ("llm_live", "send every call, write nothing, and still apply the checks"),
    "--llm-usage": ("llm_usage", "print the table of tokens, cost and drift"),
}
_OPTIONS: dict[str, dict[str, Any]] = {
    "--llm-drift-threshold": {"metavar": "V", "help": "override llm_drift_threshold"},
    "--llm-estimator": {"metavar": "NAME", "help": "override llm_estimator"},
    "--llm-report": {
        "metavar": "PATH",
        "action": "append",
        "help": "write a .json, .html or .md report; may be repeated",
    },
    "--llm-unused": {
        "choices": ("report", "fail", "delete"),
        "help": "cassettes that no test owns, and calls that no test played",
    },
    "--llm-max-calls": {"metavar": "N", "help": "stop sending live calls past this many"},
    "--llm-max-cost": {"metavar": "USD", "help": "stop sending live calls past this cost"},
}
_VALUES = {
    "llm_drift_threshold": "fail a test whose token estimate is off by more: 10%, 0.1 or off",
    "llm_drift_tolerance": "tokens of difference that never fail (default 0)",
    "llm_estimator": "usage-history (default), chars4, tiktoken or module:function",
    "llm_rates": "a rates file written by `llm-cassette calibrate`",
    "llm_cassette_dir": "where cassettes are kept (default: cassettes/ beside each test file)",
    "llm_placeholder_keys": "when unset keys hold a placeholder: test (default), session or off",
    "llm_observe_vcr": "report on and check @pytest.mark.vcr tests too (default false)",
}
_LISTS = {
    "llm_drift_markers": "lines of `name: threshold`, each of which becomes a marker",
    "llm_ignore_fields": "body paths left out of the fingerprint",
    "llm_ignore_patterns": "text masked in the fingerprint: regexes, date, time, uuid, tmp_path",
    "llm_ignore_hosts": "globs of hosts that pass through unrecorded",
    "llm_secrets": "further names of headers, fields and environment variables to scrub",
    "llm_prices": "lines of `model: input, output`, in USD per million tokens",
}
_MARKERS = {
    "llm_cassette": "(name=None, *, match='exact', ignore_fields=(), ignore_patterns=(), "
    "allow_repeats=False): replay this test's LLM calls from a cassette",
    "llm_drift": "(threshold, *, under=None, over=None, tolerance=None, estimator=None): "
    "fail if the token estimate is further than this from the provider's count",
    "llm_budget": "(*, calls=None, input_tokens=None, output_tokens=None, usd=None): "
    "fail if the test uses more",
    "llm_stable_prefix": ": fail if a later turn rewrites the prompt prefix that is cached",
}

_UNKNOWN = r"Unknown (?:config option: (\S+)|pytest\.mark\.(\w+))"

_switches_on = pytest.StashKey[set[str]]()


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("llm-cassette", "recording and replay of LLM calls")
    for flag, (dest, text) in _SWITCHES.items():
        group.addoption(flag, dest=dest, action="store_true", help=text)
    for flag, arguments in _OPTIONS.items():
        group.addoption(flag, **arguments)
    # Native TOML has types, and pytest lets a key have several from 9.2 on.
    scalar: Any = str | bool | int | float if pytest.version_tuple >= (9, 2) else "string"
    for name, text in _VALUES.items():
        parser.addini(name, text, scalar, default="")
    for name, text in _LISTS.items():
        parser.addini(name, text, "linelist")


def pytest_load_initial_conftests(early_config: pytest.Config) -> None:
    if early_config.getini("llm_placeholder_keys"):
        from pytest_cassette_llm.runner.settings import hold_session_placeholders

        hold_session_placeholders(early_config)


def pytest_configure(config: pytest.Config) -> None:
    for name, text in _MARKERS.items():
        config.addinivalue_line("markers", name + text)
    config.stash[_switches_on] = names = set(_MARKERS)
    flagged = any(value for name, value in vars(config.option).items() if name.startswith("llm_"))
    if flagged or any(config.getini(name) not in ("", []) for name in (*_VALUES, *_LISTS)):
        from pytest_cassette_llm.runner.settings import settings_of

        settings = settings_of(config)
        for name, threshold in settings.drift_markers.items():
            config.addinivalue_line("markers", f"{name}: token drift threshold of {threshold}")
        names.update(settings.drift_markers)
    # An xdist controller collects nothing, so it can't tell whether results will come.
    if flagged or config.getoption("dist", "no") != "no":
        from pytest_cassette_llm.runner.results import results_of

        results_of(config)


def pytest_warning_recorded(warning_message: WarningMessage) -> None:
    """pytest only warns of a misspelled name, which would leave a gate off or a test live."""
    if found := re.match(_UNKNOWN, str(warning_message.message)):
        import difflib

        name, known = (found[1], [*_VALUES, *_LISTS]) if found[1] else (found[2], [*_MARKERS])
        place = f" at {warning_message.filename}:{warning_message.lineno}"
        for meant in difflib.get_close_matches(name.lower(), known, 1, 0.85):
            what = f"setting {name}" if found[1] else f"marker {name}{place}"
            raise pytest.UsageError(f"There is no {what}. If you meant {meant}, write that.")


def pytest_collection_finish(session: pytest.Session) -> None:
    from pytest_cassette_llm.runner.survey import has_fixture_cassettes

    users = list(filter(_uses_a_cassette, session.items))
    if users or has_fixture_cassettes(session):
        _runner(session.config).expect(users)


def pytest_runtest_setup(item: pytest.Item) -> None:
    if _uses_a_cassette(item):
        _runner(item.config).start(item)


@pytest.fixture
def llm_cassette(request: pytest.FixtureRequest) -> LiveCassette:
    """Replay this test's LLM calls, or record them under --llm-record. Has their tokens too."""
    return _runner(request.config).cassette(request.node)


def _uses_a_cassette(item: pytest.Item) -> bool:
    markers = {marker.name for marker in item.iter_markers()}
    if "llm_cassette" in getattr(item, "fixturenames", ()):
        return True
    if "vcr" in markers and item.config.getini("llm_observe_vcr"):
        from pytest_cassette_llm.runner.settings import settings_of

        if settings_of(item.config).observe_vcr:
            return True
    return not markers.isdisjoint(item.config.stash[_switches_on])


def _runner(config: pytest.Config) -> Runner:
    from pytest_cassette_llm.runner.hooks import runner_of

    return runner_of(config)
