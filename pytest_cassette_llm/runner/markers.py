"""This module combines a test's markers with the run's settings into the test's `Plan`.

For each argument the closest marker wins, then the command line, then the ini file. The lists of
variables and of what to ignore are the exception: they add up. Nothing here touches a file.

To add an argument to `llm_cassette`, name it in `_CASSETTE`, give `Plan` a field, and fill that
field in `_PlanBuilder.build`. Its help text is in `plugin.py`, and the parser of its value belongs
in `cassette/matching/arguments.py`.
"""

from dataclasses import replace
from inspect import Parameter, Signature
from typing import Any

import msgspec
import pytest

from pytest_cassette_llm._errors import CassetteError
from pytest_cassette_llm.cassette.matching import arguments
from pytest_cassette_llm.cassette.matching.rules import Rules
from pytest_cassette_llm.checks.budget import Budget, parse_budget
from pytest_cassette_llm.checks.thresholds import Gate, Threshold, parse_count, parse_threshold
from pytest_cassette_llm.runner.setting_sources import set_by
from pytest_cassette_llm.runner.settings import RunSettings

Node = pytest.Item | pytest.Collector


class Plan(msgspec.Struct, frozen=True):
    """A plan says how one test or fixture uses its cassette, and which checks it must pass."""

    name: str | None
    """This is the name of a cassette that tests share, or `None` for the test's own."""
    rules: Rules
    allow_repeats: bool
    pace: float
    mcp: bool
    gate: Gate
    estimator: tuple[str, str]
    """The pair is the estimator's name and the place where it was set."""
    budget: Budget
    stable_prefix: bool


def _signature(*, positional: str | None = None, keywords: tuple[str, ...] = ()) -> Signature:
    """Return the signature of a marker, all of whose arguments are optional."""
    parameters = [Parameter(name, Parameter.KEYWORD_ONLY, default=None) for name in keywords]
    if positional:
        parameters.insert(0, Parameter(positional, Parameter.POSITIONAL_OR_KEYWORD, default=None))
    return Signature(parameters)


_CASSETTE = _signature(
    positional="name",
    keywords=(
        "match",
        "ignore_fields",
        "ignore_patterns",
        "allow_repeats",
        "pace",
        "variables",
        "mcp",
    ),
)
_DRIFT = _signature(positional="threshold", keywords=("under", "over", "tolerance", "estimator"))
_BUDGET = _signature(keywords=("calls", "input_tokens", "output_tokens", "usd"))
_NO_ARGUMENTS = _signature()


def plan_for(node: Node, settings: RunSettings) -> Plan:
    """Return the node's plan. A marker that can't be used raises `CassetteError`."""
    builder = _PlanBuilder(settings)
    # pytest lists the closest marker first, and it must be applied last to win.
    for mark in reversed(list(node.iter_markers())):
        builder.apply(mark)
    return builder.build()


class _PlanBuilder:
    """A builder starts from the settings, and each marker overrides the arguments that it gives."""

    def __init__(self, settings: RunSettings) -> None:
        self._settings = settings
        self._cassette_arguments: dict[str, Any] = {}
        self._ignore_fields = settings.rules.ignore_fields
        self._ignore_patterns = settings.rules.ignore_patterns
        self._variables = settings.rules.variables
        self._gate = Gate(settings.threshold, settings.threshold, settings.tolerance)
        self._estimator = settings.estimator
        self._budget = Budget()
        self._stable_prefix = False

    def apply(self, mark: pytest.Mark) -> None:
        """Apply one marker. A marker that is not this plugin's changes nothing."""
        source = f"@pytest.mark.{mark.name}"
        if mark.name == "llm_cassette":
            with set_by(source):
                self._apply_cassette(_given_arguments(mark, _CASSETTE))
        elif mark.name == "llm_drift":
            with set_by(source):
                self._apply_drift(_given_arguments(mark, _DRIFT), source)
        elif mark.name == "llm_budget":
            with set_by(source):
                self._budget |= parse_budget(_given_arguments(mark, _BUDGET))
        elif mark.name == "llm_stable_prefix":
            with set_by(source):
                _given_arguments(mark, _NO_ARGUMENTS)
            self._stable_prefix = True
        elif mark.name in self._settings.drift_markers:
            with set_by(source):
                _given_arguments(mark, _NO_ARGUMENTS)
            threshold = self._settings.drift_markers[mark.name]
            self._gate = Gate(threshold, threshold, self._gate.tolerance, explicit=True)

    def build(self) -> Plan:
        given = self._cassette_arguments
        with set_by("@pytest.mark.llm_cassette"):
            name = _parse_name(given.get("name"))
            allow_repeats = arguments.parse_bool("allow_repeats", given.get("allow_repeats", False))
            pace = arguments.parse_pace(given.get("pace", 0))
            mcp = arguments.parse_bool("mcp", given.get("mcp", self._settings.record_mcp))
            match = arguments.parse_match(given.get("match", "exact"))
        return Plan(
            name=name,
            rules=replace(
                self._settings.rules,
                match=match,
                ignore_fields=self._ignore_fields,
                ignore_patterns=self._ignore_patterns,
                variables=self._variables,
            ),
            allow_repeats=allow_repeats,
            pace=pace,
            mcp=mcp,
            gate=self._gate,
            estimator=self._estimator,
            budget=self._budget,
            stable_prefix=self._stable_prefix,
        )

    def _apply_cassette(self, given: dict[str, Any]) -> None:
        self._cassette_arguments.update(given)
        self._ignore_fields += arguments.parse_ignore_fields(given.get("ignore_fields", ()))
        self._ignore_patterns += arguments.parse_ignore_patterns(
            given.get("ignore_patterns", ()), self._settings.presets
        )
        self._variables += arguments.parse_variables(
            given.get("variables", ()), self._settings.presets
        )

    def _apply_drift(self, given: dict[str, Any], source: str) -> None:
        outer = self._gate
        if not given and not outer.is_on:
            raise CassetteError('it has no threshold. Give one, as in llm_drift("10%")')
        tolerance = parse_count(given.get("tolerance", outer.tolerance))
        under = _threshold_for("under", given, source) or outer.under
        over = _threshold_for("over", given, source) or outer.over
        self._gate = Gate(under, over, tolerance, explicit=True)
        if "estimator" in given:
            self._estimator = (str(given["estimator"]), source)


def _given_arguments(mark: pytest.Mark, signature: Signature) -> dict[str, Any]:
    """Return a marker's arguments by name. An argument that is `None` counts as not given."""
    if not mark.args and not mark.kwargs:
        return {}
    try:
        given = signature.bind(*mark.args, **mark.kwargs).arguments
    except TypeError as error:
        takes = ", ".join(signature.parameters) or "no arguments"
        raise CassetteError(f"{error}. It takes {takes}") from None
    return {name: value for name, value in given.items() if value is not None}


def _threshold_for(side: str, given: dict[str, Any], source: str) -> Threshold | None:
    """Return the threshold that an `llm_drift` marker sets for "under" or "over", if any."""
    if side in given:
        return Threshold(parse_threshold(given[side]), f"{source}({side}=...)")
    if "threshold" in given:
        return Threshold(parse_threshold(given["threshold"]), source)
    return None


def _parse_name(value: object) -> str | None:
    if value is None:
        return None
    if not isinstance(value, str) or not value:
        raise CassetteError(f"{value!r} is not a name. Give it as text")
    return value
