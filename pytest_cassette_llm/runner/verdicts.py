"""The checks that a test must pass once its body has run."""

import pytest

from pytest_cassette_llm.checks.drift import check_drift
from pytest_cassette_llm.checks.gate import Gate
from pytest_cassette_llm.runner.uses import Use


def verdicts(item: pytest.Item, use: Use, fixtures: list[Use]) -> list[str]:
    """A message for each check that fails. A fixture's drift fails each test that uses it."""
    gate = use.plan.gate
    found = [check_drift(use.session.measured(), gate)]
    inherited = Gate(gate.under, gate.over, gate.tolerance)
    found += (check_drift(f.session.measured(), inherited, f" of {f.label}") for f in fixtures)
    return list(filter(None, found))
