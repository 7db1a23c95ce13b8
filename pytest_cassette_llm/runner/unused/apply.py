"""`--llm-unused`: gather each process's facts, then report, fail or delete on the controller."""

import contextlib
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

import pytest

from pytest_cassette_llm._errors import CassetteError
from pytest_cassette_llm.cassette.storage import shown, write_file
from pytest_cassette_llm.report.render.words import counted, some
from pytest_cassette_llm.runner import terminal
from pytest_cassette_llm.runner.unused.collect import Census, Facts
from pytest_cassette_llm.runner.unused.decide import Finding, Held, Judge

_OUTPUT = "llm_cassette_census"
_REASONS_SHOWN = 10
_ENDED = (pytest.ExitCode.OK, pytest.ExitCode.TESTS_FAILED, pytest.ExitCode.NO_TESTS_COLLECTED)


class Unused:
    def __init__(self, config: pytest.Config, outcomes: Mapping[str, str]) -> None:
        self._config, self._outcomes, self._action = config, outcomes, config.option.llm_unused
        if self._action == "delete" and config.option.llm_live:
            raise CassetteError(
                "--llm-live writes nothing, so it can't go with --llm-unused=delete."
            )
        self.census = Census(config)
        config.pluginmanager.register(self.census)
        self._facts: list[Facts] = []
        self._lines: list[tuple[str, str]] = []
        no_run = config.option.collectonly or config.option.setuponly
        self._spoiled = "no test was run" if no_run else None

    def pytest_collectreport(self, report: pytest.CollectReport) -> None:
        if report.failed:
            self._spoiled = f"{report.nodeid or 'the suite'} could not be collected"

    @pytest.hookimpl(optionalhook=True)
    def pytest_testnodedown(self, node: Any, error: object) -> None:
        if error or _OUTPUT not in getattr(node, "workeroutput", {}):
            self._spoiled = f"the worker {node.gateway.id} crashed or was interrupted"
        else:
            self._facts.append(node.workeroutput[_OUTPUT])

    def pytest_sessionfinish(self, session: pytest.Session, exitstatus: int) -> None:
        if (output := getattr(self._config, "workeroutput", None)) is not None:
            output[_OUTPUT] = self.census.facts()
            return
        if why := self._spoiled or (exitstatus not in _ENDED and "the run was stopped early"):
            self._lines = [(f"Held back: {why}, so nothing was judged.", "yellow")]
            return
        judge = Judge(self._config, [*self._facts, self.census.facts()], self._outcomes)
        verdicts = list(judge.verdicts())
        found = [each for each in verdicts if isinstance(each, Finding)]
        self._lines = [self._deal_with(each) for each in found]
        if any(style == "red" for _, style in self._lines):
            session.exitstatus = pytest.ExitCode.TESTS_FAILED
        self._lines += self._held([each for each in verdicts if isinstance(each, Held)])
        self._lines.append((self._conclusion(found, len(verdicts) > len(found)), "bold"))

    @pytest.hookimpl(tryfirst=True)
    def pytest_terminal_summary(self, terminalreporter: pytest.TerminalReporter) -> None:
        if self._lines:
            terminal.section(terminalreporter, "unused LLM cassettes")
            terminal.show(terminalreporter, self._lines)

    def _deal_with(self, finding: Finding) -> tuple[str, str]:
        path, contents, unplayed = finding
        what = "no test owns it"
        if unplayed:
            numbers = some([str(index + 1) for index in unplayed])
            what = f"no test played call {numbers} of {len(contents.exchanges)}"
        line = f"{shown(path)}: {what}"
        if self._action != "delete":
            return line, "red" if self._action == "fail" else "yellow"
        try:
            _delete(finding)
        except (OSError, CassetteError) as error:
            return f"{line} (can't delete: {error})", "red"
        return f"{line} (deleted)", ""

    def _held(self, held: list[Held]) -> Iterator[tuple[str, str]]:
        by_reason: dict[str, list[str]] = {}
        for path, why in held:
            by_reason.setdefault(why, []).append(path.name)
        reasons = list(by_reason.items())
        shown_reasons = reasons if self._config.get_verbosity() > 0 else reasons[:_REASONS_SHOWN]
        for why, names in shown_reasons:
            yield f"Held back, as {why}: {some(names)}", ""
        if more := sum(len(names) for _, names in reasons[len(shown_reasons) :]):
            yield f"Held back {counted(more, 'more file')}; -v says why.", ""

    def _conclusion(self, found: list[Finding], held: bool) -> str:
        if not found:
            return f"Found nothing unused{' in the other cassettes' * held}."
        files = counted(sum(each.unplayed is None for each in found), "orphaned cassette")
        calls = counted(sum(len(each.unplayed or ()) for each in found), "unplayed call")
        advice = " To remove them: --llm-unused=delete" * (self._action != "delete")
        return f"Found {files} and {calls}.{advice}"


def _delete(finding: Finding) -> None:
    path, contents, unplayed = finding
    gone = set(unplayed or range(len(contents.exchanges)))
    if kept := [each for index, each in enumerate(contents.exchanges) if index not in gone]:
        write_file(path, replace(contents, exchanges=kept))
        return
    path.unlink()
    with contextlib.suppress(OSError):  # it holds other files
        path.parent.rmdir()
