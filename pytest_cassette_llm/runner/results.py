"""What each test's calls came to, as plain data on its report, so that it crosses xdist."""

from __future__ import annotations

import contextlib
from collections import Counter
from typing import TYPE_CHECKING, Any

import pytest

from pytest_cassette_llm._errors import CassetteError

if TYPE_CHECKING:
    from pytest_cassette_llm.runner.uses import Use

_NAME = "llm-cassette-results"


def results_of(config: pytest.Config) -> Results:
    results = config.pluginmanager.get_plugin(_NAME)
    if not isinstance(results, Results):
        config.pluginmanager.register(results := Results(config), _NAME)
    return results


class Results:
    def __init__(self, config: pytest.Config) -> None:
        self._config = config
        self._calls: dict[str, list[dict[str, Any]]] = {}

    def may_send(self) -> str | None:
        return None

    def attach(
        self, report: pytest.TestReport, item: pytest.Item, use: Use | None, fixtures: list[Use]
    ) -> None:
        """Called with every test's last report. `fixtures` are the wide ones that have ended."""
        found = {}
        for each in filter(None, [use, *fixtures]):
            with contextlib.suppress(CassetteError):
                found[each.label if each is use else str(each.session.path)] = [
                    {
                        "live": call.live,
                        "in": call.reported or 0,
                        "out": call.exchange.usage.output_tokens if call.exchange.usage else 0,
                        "drift": None if call.unchecked else call.drift,
                        "unchecked": call.unchecked,
                    }
                    for call in each.session.measured()
                ]
        if found:
            vars(report)["llm_cassette"] = found

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        self._calls.update(getattr(report, "llm_cassette", {}))

    def pytest_terminal_summary(self, terminalreporter: pytest.TerminalReporter) -> None:
        if not self._calls:
            return
        calls = [call for group in self._calls.values() for call in group]
        live = sum(call["live"] for call in calls)
        line = (
            f"llm-cassette: {len(calls) - live} calls replayed, {live} recorded; "
            f"{sum(c['in'] for c in calls):,} tokens in, {sum(c['out'] for c in calls):,} out"
        )
        if drifts := [call["drift"] for call in calls if call["drift"] is not None]:
            line += f"; worst drift {max(drifts, key=abs):+.1%}"
        for why, count in Counter(filter(None, (call["unchecked"] for call in calls))).items():
            line += f"; {count} unchecked ({why})"
        terminalreporter.write_line(line)
