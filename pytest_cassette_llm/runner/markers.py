"""What a test's markers ask for. The closest marker wins, then the command line, then ini."""

import inspect
from dataclasses import dataclass
from typing import Any

import pytest

from pytest_cassette_llm._errors import CassetteError
from pytest_cassette_llm.cassette.matching.rules import Rules, parse_path, parse_patterns
from pytest_cassette_llm.checks.budget import Budget, parse_budget
from pytest_cassette_llm.checks.thresholds import Gate, Threshold, parse_count, parse_threshold
from pytest_cassette_llm.runner.settings import Settings, set_by

Node = pytest.Item | pytest.Collector


@dataclass(frozen=True)
class Plan:
    name: str | None
    rules: Rules
    allow_repeats: bool
    gate: Gate
    estimator: tuple[str, str]
    budget: Budget
    stable_prefix: bool


_CASSETTE = inspect.signature(
    lambda name=None, *, match=0, ignore_fields=0, ignore_patterns=0, allow_repeats=0: None
)
_DRIFT = inspect.signature(lambda threshold=0, *, under=0, over=0, tolerance=0, estimator=0: None)
_BUDGET = inspect.signature(lambda *, calls=0, input_tokens=0, output_tokens=0, usd=0: None)
NO_ARGUMENTS = inspect.Signature()


def arguments(mark: pytest.Mark, signature: inspect.Signature) -> dict[str, Any]:
    """Those that were given and are not `None`."""
    if not (mark.args or mark.kwargs):
        return {}
    try:
        given = signature.bind(*mark.args, **mark.kwargs).arguments
    except TypeError as error:
        takes = ", ".join(signature.parameters) or "no arguments"
        raise CassetteError(f"@pytest.mark.{mark.name}: {error}. It takes {takes}.") from None
    return {name: value for name, value in given.items() if value is not None}


def plan_for(node: Node, settings: Settings) -> Plan:
    """Markers are applied from the farthest to the closest, argument by argument."""
    given: dict[str, Any] = {}
    fields, patterns = settings.rules.ignore_fields, settings.rules.ignore_patterns
    gate = Gate(settings.threshold, settings.threshold, settings.tolerance)
    estimator, budget, stable_prefix = settings.estimator, Budget(), False
    for mark in reversed(list(node.iter_markers())):
        source = f"@pytest.mark.{mark.name}"
        if mark.name == "llm_cassette":
            given |= (own := arguments(mark, _CASSETTE))
            with set_by(source):
                fields += tuple(map(parse_path, _texts(own, "ignore_fields")))
                patterns += tuple(parse_patterns(_texts(own, "ignore_patterns"), settings.presets))
        elif mark.name == "llm_drift":
            own = arguments(mark, _DRIFT)
            with set_by(source):
                gate = _marked_gate(gate, own, source)
            estimator = (str(own["estimator"]), source) if "estimator" in own else estimator
        elif mark.name == "llm_budget":
            own = arguments(mark, _BUDGET)
            with set_by(source):
                budget |= parse_budget(own)
        elif mark.name == "llm_stable_prefix":
            arguments(mark, NO_ARGUMENTS)
            stable_prefix = True
        elif threshold := settings.drift_markers.get(mark.name):
            arguments(mark, NO_ARGUMENTS)
            gate = Gate(threshold, threshold, gate.tolerance, explicit=True)
    with set_by("@pytest.mark.llm_cassette"):
        name, repeats = given.get("name"), given.get("allow_repeats", False)
        if not (name is None or (name and isinstance(name, str))):
            raise CassetteError(f"{name!r} is not a name. Give it as text")
        if not isinstance(repeats, bool):
            raise CassetteError(f"allow_repeats is {repeats!r}. Give True or False")
        rules = Rules(_match(given), fields, patterns)
        return Plan(name, rules, repeats, gate, estimator, budget, stable_prefix)


def _marked_gate(outer: Gate, given: dict[str, Any], source: str) -> Gate:
    def side(name: str, inherited: Threshold | None) -> Threshold | None:
        if name in given:
            return Threshold(parse_threshold(given[name]), f"{source}({name}=...)")
        if "threshold" in given:
            return Threshold(parse_threshold(given["threshold"]), source)
        return inherited

    if not given and not outer.is_on:
        raise CassetteError('it has no threshold. Give one, as in llm_drift("10%")')
    tolerance = parse_count(given.get("tolerance", outer.tolerance))
    return Gate(side("under", outer.under), side("over", outer.over), tolerance, explicit=True)


def _match(given: dict[str, Any]) -> Any:
    match = given.get("match", "exact")
    if isinstance(match, str) and match.strip().lower() in ("exact", "sequence"):
        return match.strip().lower()
    if isinstance(match, str) or not match:
        raise CassetteError(
            f'match={match!r} is unknown. Give "exact", "sequence" or a list of body fields'
        )
    return tuple(map(parse_path, _texts(given, "match")))


def _texts(given: dict[str, Any], name: str) -> list[Any]:
    value = given.get(name, ())
    items = list(value) if isinstance(value, list | tuple | set) else [value]
    compiled = name == "ignore_patterns"
    if not all(isinstance(v, str) or (compiled and hasattr(v, "pattern")) for v in items):
        raise CassetteError(f"{name} is {value!r}. Give a list of strings")
    return items
