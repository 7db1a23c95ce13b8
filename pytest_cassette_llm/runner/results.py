"""What the tests' calls came to. It rides on their reports as plain data, so it crosses xdist."""

from __future__ import annotations

from collections import Counter
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pytest

from pytest_cassette_llm._errors import CassetteError
from pytest_cassette_llm.checks.prices import Prices
from pytest_cassette_llm.report.model import Row, add_row, report_of
from pytest_cassette_llm.runner import terminal
from pytest_cassette_llm.runner.settings import as_usage_error, read_setting, set_by

if TYPE_CHECKING:
    from pytest_cassette_llm.recorder.turns import Capture
    from pytest_cassette_llm.runner.live_limits import LiveLimits
    from pytest_cassette_llm.runner.report_rows import Rows
    from pytest_cassette_llm.runner.unused.apply import Unused
    from pytest_cassette_llm.runner.uses import Use

_NAME = "llm-cassette-results"
_ATTACHED = "llm_cassette"


def results_of(config: pytest.Config) -> Results:
    results = config.pluginmanager.get_plugin(_NAME)
    if not isinstance(results, Results):
        with as_usage_error():
            config.pluginmanager.register(results := Results(config), _NAME)
    return results


class Results:
    def __init__(self, config: pytest.Config) -> None:
        option = config.option
        self.prices = read_setting(config, "llm_prices", Prices, Prices())
        self._config = config
        self._is_worker = hasattr(config, "workerinput")
        self._junit = bool(getattr(option, "xmlpath", None))
        self._paths, self._transcripts = _report_paths(config)
        self._rows: dict[str, Row] = {}
        self._outcomes: dict[str, str] = {}
        self._refused = Counter[str]()
        self._written: list[tuple[str, str]] = []
        self._limits: LiveLimits | None = None
        self._unused: Unused | None = None
        if option.llm_max_calls is not None or option.llm_max_cost is not None:
            from pytest_cassette_llm.runner import live_limits

            self._limits = live_limits.LiveLimits(config, self.prices)
            config.pluginmanager.register(self._limits)
        if option.llm_unused:
            from pytest_cassette_llm.runner.unused import apply

            self._unused = apply.Unused(config, self._outcomes)
            config.pluginmanager.register(self._unused)

    def may_send(self, capture: Capture) -> str | None:
        return self._limits.may_send(capture) if self._limits else None

    def attach(
        self, report: pytest.TestReport, item: pytest.Item, use: Use | None, fixtures: list[Use]
    ) -> None:
        """Called with every test's last report. `fixtures` are the wide ones that have ended."""
        rows = [self._new_row.of(each, fixture=True) for each in fixtures if each.session.turns]
        if use:
            rows.append(self._new_row.of(use, fixture=False))
            if self._junit:
                from pytest_cassette_llm.runner.report_rows import properties

                # On the report and not on the item, where they would pile up over reruns.
                report.user_properties.extend(properties(rows[-1]["calls"]))
        refused = self._limits.end_test() if self._limits else []
        if rows or refused:
            vars(report)[_ATTACHED] = {"rows": rows, "refused": refused}
        if self._unused:
            self._unused.census.note([use, *fixtures] if use else fixtures)

    @cached_property
    def _new_row(self) -> Rows:
        from pytest_cassette_llm.runner.report_rows import Rows

        priced = self._config.option.llm_usage or self._paths or self._junit
        prices = self.prices if priced else None
        return Rows(self._config.rootpath, prices, transcripts=self._transcripts)

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if self._is_worker:
            return
        before = None if report.when == "setup" else self._outcomes.get(report.nodeid)
        self._outcomes[report.nodeid] = _outcome(report, before)
        attached: dict[str, Any] = vars(report).get(_ATTACHED, {})
        for row in attached.get("rows", ()):
            row["outcome"] = self._outcomes[report.nodeid] if row["kind"] == "test" else None
            add_row(self._rows, row)
        self._refused.update(attached.get("refused", ()))

    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        if self._is_worker or not self._paths or self._config.option.collectonly:
            return
        from pytest_cassette_llm.report.report_files import write_report

        report = report_of(self._rows.values())
        for path in self._paths:
            try:
                write_report(path, report)
                self._written.append((f"llm-cassette: wrote {path}", ""))
            except CassetteError as error:
                self._written.append((f"llm-cassette: {error}", "red"))
                session.exitstatus = session.exitstatus or pytest.ExitCode.USAGE_ERROR

    def pytest_terminal_summary(self, terminalreporter: pytest.TerminalReporter) -> None:
        if self._is_worker:
            return
        rows, usage = list(self._rows.values()), self._config.option.llm_usage
        if usage:
            terminal.show_usage(terminalreporter, rows)
        terminal.show_changes(terminalreporter, rows)
        terminal.show(terminalreporter, self._written)
        terminal.show_summary(terminalreporter, rows, self._refused, caveats=not usage)


def _report_paths(config: pytest.Config) -> tuple[list[Path], bool]:
    """And whether any of them needs transcripts."""
    if not config.option.llm_report:
        return [], False
    from pytest_cassette_llm.report.report_files import has_transcripts, report_path

    with set_by("--llm-report"):
        paths = [report_path(t, config.invocation_params.dir) for t in config.option.llm_report]
    return paths, any(map(has_transcripts, paths))


def _outcome(report: pytest.TestReport, before: str | None) -> str:
    """Of the test so far. A failed subtest stays a failure, whatever comes after."""
    if before in ("failed", "error"):
        return before
    if hasattr(report, "wasxfail"):
        return "xfailed" if report.skipped else "xpassed"
    if not report.passed:
        return "skipped" if report.skipped else "failed" if report.when == "call" else "error"
    return "passed" if report.when == "call" else before or "not run"
