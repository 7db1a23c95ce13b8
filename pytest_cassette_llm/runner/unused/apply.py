"""This module carries out `--llm-unused`: it reports, fails on or deletes what is unused.

Each process gathers its facts with `collect.py`, and the controller has `decide.py` go through
them all. Of the three modules, only this one changes or deletes a file.
"""

import contextlib
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

import pytest

from pytest_cassette_llm._errors import CassetteError
from pytest_cassette_llm._wording import counted
from pytest_cassette_llm.cassette.storage import path_to_show, write_file
from pytest_cassette_llm.report.words import some
from pytest_cassette_llm.runner import terminal
from pytest_cassette_llm.runner.collection import Collection
from pytest_cassette_llm.runner.unused.collect import Census, Facts
from pytest_cassette_llm.runner.unused.decide import UndecidedFile, UnusedFile, UnusedFinder

_WORKER_OUTPUT_KEY = "llm_cassette_census"
_REASONS_SHOWN = 10
_RAN_TO_THE_END = (
    pytest.ExitCode.OK,
    pytest.ExitCode.TESTS_FAILED,
    pytest.ExitCode.NO_TESTS_COLLECTED,
)


class Unused:
    """This pytest plugin is registered when `--llm-unused` is given.

    `outcomes` has each test's outcome by its node id. The caller fills it in as the tests run.
    """

    def __init__(
        self, config: pytest.Config, outcomes: Mapping[str, str], collection: Collection
    ) -> None:
        self._config = config
        self._outcomes = outcomes
        self._action = config.option.llm_unused
        if self._action == "delete" and config.option.llm_live:
            raise CassetteError(
                "--llm-live writes nothing, so it can't go with --llm-unused=delete."
            )
        self.census = Census(config, collection)
        config.pluginmanager.register(self.census)
        self._facts_of_workers: list[Facts] = []
        self._lines: list[tuple[str, str]] = []
        # An incomplete run proves nothing, since a test that it missed may need any cassette.
        self._why_incomplete: str | None = None
        if config.option.collectonly or config.option.setuponly:
            self._why_incomplete = "no test was run"

    def pytest_collectreport(self, report: pytest.CollectReport) -> None:
        if report.failed:
            self._why_incomplete = f"{report.nodeid or 'the suite'} could not be collected"

    @pytest.hookimpl(optionalhook=True)
    def pytest_testnodedown(self, node: Any, error: object) -> None:
        """Take the facts from an xdist worker that has ended."""
        if error or _WORKER_OUTPUT_KEY not in getattr(node, "workeroutput", {}):
            self._why_incomplete = f"the worker {node.gateway.id} crashed or was interrupted"
        else:
            self._facts_of_workers.append(node.workeroutput[_WORKER_OUTPUT_KEY])

    def pytest_sessionfinish(self, session: pytest.Session, exitstatus: int) -> None:
        """On a worker, hand the facts over. On the controller, decide and act."""
        worker_output = getattr(self._config, "workeroutput", None)
        if worker_output is not None:
            worker_output[_WORKER_OUTPUT_KEY] = self.census.facts()
            return
        if self._why_incomplete is None and exitstatus not in _RAN_TO_THE_END:
            self._why_incomplete = "the run was stopped early"
        if self._why_incomplete:
            self._lines = [(f"Held back: {self._why_incomplete}, so nothing was judged.", "yellow")]
            return

        facts = [*self._facts_of_workers, self.census.facts()]
        decisions = list(UnusedFinder(self._config, facts, self._outcomes).find())
        unused = [each for each in decisions if isinstance(each, UnusedFile)]
        undecided = [each for each in decisions if isinstance(each, UndecidedFile)]
        for file in unused:
            line, style = self._act_on(file)
            self._lines.append((line, style))
            if style == "red":
                session.exitstatus = pytest.ExitCode.TESTS_FAILED
        for line in self._describe_undecided(undecided):
            self._lines.append((line, ""))
        self._lines.append((self._conclusion(unused, undecided), "bold"))

    @pytest.hookimpl(tryfirst=True)
    def pytest_terminal_summary(self, terminalreporter: pytest.TerminalReporter) -> None:
        if self._lines:
            terminal.section(terminalreporter, "unused LLM cassettes")
            terminal.show(terminalreporter, self._lines)

    def _act_on(self, file: UnusedFile) -> tuple[str, str]:
        """Delete what is unused if that was asked for, and return a line with its colour.

        The line is red if the run must fail.
        """
        line = _describe_unused(file)
        if self._action == "report":
            return line, "yellow"
        if self._action == "fail":
            return line, "red"
        assert self._action == "delete"
        try:
            _delete(file)
        except (OSError, CassetteError) as error:
            return f"{line} (can't delete: {error})", "red"
        return f"{line} (deleted)", ""

    def _describe_undecided(self, files: list[UndecidedFile]) -> Iterator[str]:
        """Yield a line for each reason why files were left alone. Only -v shows them all."""
        names_by_reason: dict[str, list[str]] = {}
        for file in files:
            names_by_reason.setdefault(file.reason, []).append(file.path.name)
        is_verbose = self._config.get_verbosity() > 0
        not_shown = 0
        for index, (reason, names) in enumerate(names_by_reason.items()):
            if is_verbose or index < _REASONS_SHOWN:
                yield f"Held back, as {reason}: {some(names)}"
            else:
                not_shown += len(names)
        if not_shown:
            yield f"Held back {counted(not_shown, 'more file')}; -v says why."

    def _conclusion(self, unused: list[UnusedFile], undecided: list[UndecidedFile]) -> str:
        """Return the section's last line, which counts what was found."""
        if not unused and undecided:
            return "Found nothing unused in the other cassettes."
        if not unused:
            return "Found nothing unused."
        files = sum(1 for file in unused if file.unplayed is None)
        calls = sum(len(file.unplayed) for file in unused if file.unplayed)
        line = f"Found {counted(files, 'orphaned cassette')} and {counted(calls, 'unplayed call')}."
        if self._action != "delete":
            line += " To remove them: --llm-unused=delete"
        return line


def _describe_unused(file: UnusedFile) -> str:
    if file.unplayed is None:
        return f"{path_to_show(file.path)}: no test owns it"
    numbers = some([str(index + 1) for index in file.unplayed])
    total = len(file.contents.exchanges)
    return f"{path_to_show(file.path)}: no test played call {numbers} of {total}"


def _delete(file: UnusedFile) -> None:
    """Remove the unused calls. A file or a folder that this leaves empty is removed too."""
    kept = []
    if file.unplayed is not None:
        unplayed = set(file.unplayed)
        kept = [each for index, each in enumerate(file.contents.exchanges) if index not in unplayed]
    if kept:
        write_file(file.path, replace(file.contents, exchanges=kept))
        return
    file.path.unlink()
    with contextlib.suppress(OSError):  # The folder holds other files.
        file.path.parent.rmdir()
