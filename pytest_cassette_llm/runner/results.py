"""Gather what the tests' calls came to, and write the summary and the reports.

The rows ride on each test's last report as plain data, which is how they reach an xdist
controller. The controller loads this module and records nothing, so the rest is imported late.

An exception from one of these hooks would end the whole run as pytest's INTERNALERROR. So a fault
in adding up is told in the summary instead, and fails the run only if a report file is affected.
"""

from __future__ import annotations

import time
from collections import Counter
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pytest

from pytest_cassette_llm.report.schema import CallRow, Row, add_row, report_of, was_sent
from pytest_cassette_llm.runner import plugin_of, terminal
from pytest_cassette_llm.runner.collection import collection_of
from pytest_cassette_llm.runner.misses import CauseSummary
from pytest_cassette_llm.runner.notices import contained
from pytest_cassette_llm.runner.settings import as_usage_error, settings_of
from pytest_cassette_llm.settings.values import set_by

if TYPE_CHECKING:
    from pytest_cassette_llm.intercept.use_cassette import CassetteUse
    from pytest_cassette_llm.runner.live_limits import LiveLimits
    from pytest_cassette_llm.runner.report_rows import RowBuilder
    from pytest_cassette_llm.runner.unused import Unused
    from pytest_cassette_llm.settings import LiveCall

_NAME = "llm-cassette-results"
_ATTACHED = "llm_cassette"
_FAULTS_SHOWN = 3


def results_of(config: pytest.Config) -> Results:
    with as_usage_error():
        return plugin_of(config, _NAME, Results)


class Results:
    """The pytest plugin that adds up the whole run."""

    def __init__(self, config: pytest.Config) -> None:
        option = config.option
        self._settings = settings = settings_of(config)
        self.prices = settings.prices
        self.began = time.time()  # In a run that records, no worker has run a test yet.
        self._config = config
        self._is_worker = hasattr(config, "workerinput")
        self._junit = bool(getattr(option, "xmlpath", None))
        self._report_paths = _report_paths(config)
        self._rows: dict[str, Row] = {}
        self._outcomes: dict[str, str] = {}
        self._refused = Counter[str]()
        self._written: list[tuple[str, str]] = []
        self._wants_figures = bool(settings.usage or self._report_paths or self._junit)
        self._used_a_cassette = False
        # Unlike the rows, these have every attempt at a test, and every set-up of a fixture.
        self._sent: list[CallRow] = []
        self._sent_and_unreported: list[CallRow] = []
        self._faults: list[str] = []
        self._limits: LiveLimits | None = None
        self._unused: Unused | None = None
        config.pluginmanager.register(CauseSummary())
        self.collection = collection_of(config)
        if settings.mode.replays and settings.mode.writes:
            from pytest_cassette_llm.runner.renames import renames_of

            renames_of(config)  # An xdist controller must have it before its workers start.
        if settings.max_calls is not None or settings.max_cost is not None:
            from pytest_cassette_llm.runner import live_limits

            self._limits = live_limits.LiveLimits(settings, getattr(config, "workerinput", {}))
            config.pluginmanager.register(self._limits)
        if settings.unused:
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
        rows: list[Row] = []
        faults: list[str] = []
        with contained(faults, f"adding up the calls of {item.nodeid}"):
            rows += [self._builder.of_fixture(ended) for ended in fixtures if ended.session.calls()]
            if use and (self._wants_figures or use.session.calls()):
                rows.append(self._builder.of_test(use))
            if use and self._junit:
                from pytest_cassette_llm.runner.report_rows import junit_properties

                # They go on the report, since on the item they would pile up over reruns.
                report.user_properties.extend(junit_properties(rows[-1]["calls"]))
        # The last report of an attempt that is rerun is dropped, so its calls go with the next.
        for row in rows:
            self._sent_and_unreported += map(_without_transcript, filter(was_sent, row["calls"]))
        refused = self._limits.end_test() if self._limits else []
        if use or rows or refused or faults:
            sent = list(self._sent_and_unreported)
            attached = {"rows": rows, "sent": sent, "refused": refused, "faults": faults}
            vars(report)[_ATTACHED] = attached
        if self._unused:
            self._unused.inventory.note([use, *fixtures] if use else fixtures)

    @cached_property
    def _builder(self) -> RowBuilder:
        from pytest_cassette_llm.report.rows import Detail
        from pytest_cassette_llm.runner.report_rows import RowBuilder

        transcripts = _need_transcripts(self._report_paths)
        detail = Detail(self._wants_figures, self._wants_figures, transcripts)
        return RowBuilder(self._config.rootpath, detail)

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        attached: dict[str, Any] | None = vars(report).get(_ATTACHED)
        if attached:
            self._sent_and_unreported.clear()
        if self._is_worker:
            return
        # A rerun starts afresh with its set-up.
        before = None if report.when == "setup" else self._outcomes.get(report.nodeid)
        self._outcomes[report.nodeid] = _outcome(report, before)
        if not attached:
            return
        self._used_a_cassette = True
        for row in attached["rows"]:
            if row["kind"] == "test":
                row["outcome"] = self._outcomes[report.nodeid]
            add_row(self._rows, row)
        self._sent += attached["sent"]
        self._refused.update(attached["refused"])
        self._faults += attached["faults"]

    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        if self._is_worker or not self._report_paths or self._config.option.collectonly:
            return
        from pytest_cassette_llm.report.files import write_report

        for path in self._report_paths:
            with contained(self._faults, f"writing {path}"):
                write_report(path, report_of(self._rows.values()))
                self._written.append((f"llm-cassette: wrote {path}", ""))
        if self._faults:
            session.exitstatus = session.exitstatus or pytest.ExitCode.USAGE_ERROR

    def pytest_terminal_summary(self, terminalreporter: pytest.TerminalReporter) -> None:
        if self._is_worker:
            return
        rows, usage = list(self._rows.values()), self._settings.usage
        with contained(self._faults, "writing the tables"):
            if usage:
                terminal.show_usage(terminalreporter, rows)
            terminal.show_changes(terminalreporter, rows)
        terminal.show(terminalreporter, self._written)
        with contained(self._faults, "writing the summary"):
            if self._used_a_cassette:
                terminal.show_summary(
                    terminalreporter, rows, self._sent, self._refused, with_left_out=not usage
                )
        faults = [f"llm-cassette: {fault}" for fault in self._faults[:_FAULTS_SHOWN]]
        terminal.show(terminalreporter, ((fault, "red") for fault in faults))


def _without_transcript(call: CallRow) -> CallRow:
    figures = call.copy()
    figures.pop("transcript", None)
    return figures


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
