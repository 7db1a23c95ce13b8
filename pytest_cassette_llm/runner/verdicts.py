"""The checks that a test must pass once its body has run."""

import pytest

from pytest_cassette_llm.checks.budget import check_budget
from pytest_cassette_llm.checks.drift import check_drift
from pytest_cassette_llm.checks.thresholds import Gate
from pytest_cassette_llm.runner.results import results_of
from pytest_cassette_llm.runner.uses import Use


def verdicts(item: pytest.Item, use: Use, fixtures: list[Use]) -> list[str]:
    """A message for each check that fails. A fixture's drift fails each test that uses it."""
    plan, gate, calls = use.plan, use.plan.gate, use.session.measured()
    found = [check_drift(calls, gate)]
    inherited = Gate(gate.under, gate.over, gate.tolerance)
    found += (check_drift(f.session.measured(), inherited, f" of {f.label}") for f in fixtures)
    if plan.budget:
        found.append(check_budget(calls, plan.budget, results_of(item.config).prices))
    if plan.stable_prefix:
        from pytest_cassette_llm.checks.prefix import moved_prefixes
        from pytest_cassette_llm.report.render.moved_prefix import describe_moved

        if moved := list(moved_prefixes(calls)):
            found.append(describe_moved(moved, use.session.scrubber))
    return [use.session.secrets.text(message) for message in found if message]
