"""This module applies the checks that a test must pass once its body has run."""

import pytest

from pytest_cassette_llm.checks.budget import check_budget
from pytest_cassette_llm.checks.drift import check_drift
from pytest_cassette_llm.runner.cassette_use import CassetteUse
from pytest_cassette_llm.runner.results import results_of
from pytest_cassette_llm.runner.settings import settings_of


def failed_checks(item: pytest.Item, use: CassetteUse, fixtures: list[CassetteUse]) -> list[str]:
    """Return a message for each check that the test fails.

    `use` is the test's own cassette, and `fixtures` are the cassettes of its fixtures.
    """
    plan, calls = use.session.settings, use.session.measured()
    scrubber = use.session.report_scrubber
    messages = [use.session.script.describe_unused(), check_drift(calls, plan.gate)]
    # A fixture's drift fails each test that uses it. Unlike a marked test, a fixture may have
    # no call that can be checked.
    fixture_gate = plan.gate._replace(explicit=False)
    for fixture in fixtures:
        whose = f" of {fixture.label}"
        messages.append(check_drift(fixture.session.measured(), fixture_gate, whose))
    if plan.budget:
        messages.append(check_budget(calls, plan.budget, results_of(item.config).prices))
    if plan.stable_prefix:
        from pytest_cassette_llm.checks.prefix import describe_moved, moved_prefixes

        moved = list(moved_prefixes(calls))
        if moved:
            messages.append(describe_moved(moved, scrubber))
    fail_on_change = settings_of(item.config).fail_on_change
    if fail_on_change:
        from pytest_cassette_llm.runner.fresh_answers import check_changes

        for each in [use, *fixtures]:
            messages.append(check_changes(each, fail_on_change, is_a_fixture=each is not use))
    return [scrubber.secrets.text(message) for message in messages if message]
