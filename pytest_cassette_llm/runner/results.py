"""This module gathers what the tests' calls came to, and writes the summary and the reports.

The rows ride on each test's last report as plain data, which is how they reach an xdist
controller. The controller loads this module and records nothing, so the rest is imported late.
"""

from __future__ import annotations

import time
from collections import Counter
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pytest

from pytest_cassette_llm._errors import CassetteError
from pytest_cassette_llm.report.schema import Row, add_row, report_of
from pytest_cassette_llm.runner import terminal
from pytest_cassette_llm.runner.misses import CauseSummary
from pytest_cassette_llm.runner.settings import as_usage_error, settings_of
from pytest_cassette_llm.settings.values import set_by

if TYPE_CHECKING:
    from pytest_cassette_llm.runner.cassette_use import CassetteUse
    from pytest_cassette_llm.runner.collection import Collection
    from pytest_cassette_llm.runner.live_limits import LiveLimits
    from pytest_cassette_llm.runner.report_rows import RowBuilder
    from pytest_cassette_llm.runner.unused import Unused
    from pytest_cassette_llm.settings import LiveCall

_NAME = "llm-cassette-results"
_ATTACHED = "llm_cassette"


def results_of(config: pytest.Config) -> Results:
    """Return the run's `Results`, and register it with pytest if this is the first time."""
    results = config.pluginmanager.get_plugin(_NAME)
    if not isinstance(results, Results):
        with as_usage_error():
            results = Results(config)
        config.pluginmanager.register(results, _NAME)
    return results


class Results:
    """The pytest plugin that adds up the whole run."""

    def __init__(self, config: pytest.Config) -> None:
        option = config.option
        self._settings = settings = settings_of(config)
        self.prices = settings.prices
        self.began = time.time()
        """This is before any worker can have run a test, in a run that records."""
        self._config = config
        self._is_worker = hasattr(config, "workerinput")
        self._junit = bool(getattr(option, "xmlpath", None))
        self._report_paths = _report_paths(config)
        self._rows: dict[str, Row] = {}
        self._outcomes: dict[str, str] = {}
        self._refused = Counter[str]()
        self._written: list[tuple[str, str]] = []
        self._limits: LiveLimits | None = None
        self._unused: Unused | None = None
        config.pluginmanager.register(CauseSummary())
        self.collection: Collection | None = None
        """This is kept only in a run that may replace or delete a recording."""
        if settings.unused or settings.mode.writes:
            from pytest_cassette_llm.runner import collection

            self.collection = collection.Collection()
            config.pluginmanager.register(self.collection)
        if settings.max_calls is not None or settings.max_cost is not None:
            from pytest_cassette_llm.runner import live_limits

            self._limits = live_limits.LiveLimits(settings, getattr(config, "workerinput", {}))
            config.pluginmanager.register(self._limits)
        if settings.unused and self.collection:
            from pytest_cassette_llm.runner import unused as apply

            self._unused = apply.Unused(config, self._outcomes, self.collection)
            config.pluginmanager.register(self._unused)

    def may_send(self, capture: LiveCall) -> str | None:
        """Return why a live call must not be sent, or `None` if it may be."""
        return self._limits.may_send(capture) if self._limits else None

    def attach(
        self,
        report: pytest.TestReport,
        item: pytest.Item,
        use: CassetteUse | None,
        fixtures: list[CassetteUse],
    ) -> None:
        """Put a test's row on its last report, with those of the wider fixtures that have ended."""
        rows = [self._builder.of_fixture(each) for each in fixtures if each.session.calls()]
        if use:
            rows.append(self._builder.of_test(use))
            if self._junit:
                from pytest_cassette_llm.runner.report_rows import junit_properties

                # They go on the report, since on the item they would pile up over reruns.
                report.user_properties.extend(junit_properties(rows[-1]["calls"]))
        refused = self._limits.end_test() if self._limits else []
        if rows or refused:
            vars(report)[_ATTACHED] = {"rows": rows, "refused": refused}
        if self._unused:
            self._unused.inventory.note([use, *fixtures] if use else fixtures)

    @cached_property
    def _builder(self) -> RowBuilder:
        from pytest_cassette_llm.runner.report_rows import RowBuilder

        # The price list is slow to import, so it is left alone unless a cost will be shown.
        shows_cost = self._settings.usage or self._report_paths or self._junit
        prices = self.prices if shows_cost else None
        transcripts = _need_transcripts(self._report_paths)
        return RowBuilder(self._config.rootpath, prices, transcripts=transcripts)

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if self._is_worker:
            return
        # A rerun starts afresh with its set-up.
        before = None if report.when == "setup" else self._outcomes.get(report.nodeid)
        self._outcomes[report.nodeid] = _outcome(report, before)
        attached: dict[str, Any] = vars(report).get(_ATTACHED, {})
        for row in attached.get("rows", ()):
            if row["kind"] == "test":
                row["outcome"] = self._outcomes[report.nodeid]
            add_row(self._rows, row)
        self._refused.update(attached.get("refused", ()))

    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        if self._is_worker or not self._report_paths or self._config.option.collectonly:
            return
        from pytest_cassette_llm.report.files import write_report

        report = report_of(self._rows.values())
        for path in self._report_paths:
            try:
                write_report(path, report)
                self._written.append((f"llm-cassette: wrote {path}", ""))
            except CassetteError as error:
                self._written.append((f"llm-cassette: {error}", "red"))
                session.exitstatus = session.exitstatus or pytest.ExitCode.USAGE_ERROR

    def pytest_terminal_summary(self, terminalreporter: pytest.TerminalReporter) -> None:
        if self._is_worker:
            return
        rows, usage = list(self._rows.values()), self._settings.usage
        if usage:
            terminal.show_usage(terminalreporter, rows)
        terminal.show_changes(terminalreporter, rows)
        terminal.show(terminalreporter, self._written)
        terminal.show_summary(terminalreporter, rows, self._refused, caveats=not usage)


def _report_paths(config: pytest.Config) -> list[Path]:
    if not settings_of(config).reports:
        return []
    from pytest_cassette_llm.report.files import report_path

    with set_by("--llm-report"):
        base = config.invocation_params.dir
        return [report_path(text, base) for text in settings_of(config).reports]


def _need_transcripts(report_paths: list[Path]) -> bool:
    if not report_paths:
        return False
    from pytest_cassette_llm.report.files import has_transcripts

    return any(has_transcripts(path) for path in report_paths)


def _outcome(report: pytest.TestReport, before: str | None) -> str:
    """Return the test's outcome so far. A failed subtest stays a failure, whatever comes after."""
    if before in ("failed", "error"):
        return before
    if hasattr(report, "wasxfail"):
        return "xfailed" if report.skipped else "xpassed"
    if report.skipped:
        return "skipped"
    if report.when == "call":
        return "passed" if report.passed else "failed"
    if not report.passed:
        return "error"
    return before or "not run"
