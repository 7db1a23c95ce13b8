"""A finished use of a cassette as a row of the report, made where the test ran."""

import os
from collections.abc import Iterator, Sequence
from pathlib import Path

from pytest_cassette_llm._errors import CassetteError
from pytest_cassette_llm.cassette.file_names import SUFFIX
from pytest_cassette_llm.cassette.model import Exchange
from pytest_cassette_llm.checks.measured import Measured
from pytest_cassette_llm.checks.prices import Prices
from pytest_cassette_llm.report.build import add_costs, add_transcripts, figures, limits_of
from pytest_cassette_llm.report.model import CallRow, Comparison, Row, totals_of
from pytest_cassette_llm.runner.uses import Use


class Rows:
    def __init__(self, root: Path, prices: Prices | None, *, transcripts: bool) -> None:
        """With no `prices`, a row has only what the summary line needs."""
        self._root, self._prices, self._transcripts = root, prices, transcripts
        self._before_a_failure: dict[str, Sequence[Exchange]] = {}

    def of(self, use: Use, *, fixture: bool) -> Row:
        session, gate = use.session, use.plan.gate
        cassette = from_root(session.path, self._root)
        calls, problem = _measured(use)
        rows = [figures(call, _source(call, use), gate) for call in calls]
        for each in rows if problem else ():
            each["unchecked"] = problem
        if self._prices:
            add_costs(rows, calls, session.scrubber, self._prices)
        if self._transcripts:
            add_transcripts(rows, calls, session.scrubber)
        row: Row = {
            "id": "::".join(cassette.removesuffix(SUFFIX).rsplit("/", 1)) if fixture else use.label,
            "kind": "fixture" if fixture else "test",
            "outcome": None,
            "cassette": cassette,
            "threshold": limits_of(gate),
            "calls": rows,
        }
        afresh = session.options.mode in ("all", "live") and not use.by_vcr
        if afresh and calls and (comparison := self._compared(row["id"], use, calls)):
            row["comparison"] = comparison
        return row

    def _compared(self, name: str, use: Use, calls: list[Measured]) -> Comparison | None:
        from pytest_cassette_llm.report.comparison import compare

        session = use.session
        # A rerun finds its first attempt in the file, and that is not what the user had.
        stored = self._before_a_failure.pop(name, session.contents.exchanges)
        if not use.passed:
            self._before_a_failure[name] = stored
        if not stored:
            return None
        own = [each for each in stored if each.test == session.options.owner]
        found = compare(own or stored, [c.exchange for c in calls], session.recordings.matcher)
        if not (own and use.passed):  # the calls that it didn't make are still in the file
            found["changes"] = [each for each in found["changes"] if each["change"] != "removed"]
        return found


def from_root(path: Path, root: Path) -> str:
    """The same on a remote worker as on the controller."""
    try:
        return os.path.relpath(path, root).replace(os.sep, "/")
    except ValueError:  # on another drive
        return path.as_posix()


def properties(calls: list[CallRow]) -> Iterator[tuple[str, object]]:
    """For JUnit. A figure that is unknown is absent, and never zero."""
    totals = totals_of(calls)
    unknown = totals["calls"] == totals["calls_without_usage"] > 0
    for name, value in totals.items():
        if value is not None and not (unknown and name.endswith("_tokens")):
            plain = f"{value:.10f}".rstrip("0").rstrip(".")
            yield f"llm_{name}", plain if isinstance(value, float) else value


def _measured(use: Use) -> tuple[list[Measured], str | None]:
    try:
        return use.session.measured(), None
    except CassetteError:  # it has failed the test, whose calls still count
        made = [(call, not turn.recording) for turn in use.session.turns if (call := turn.exchange)]
        calls = [Measured(n, call, None, live=live) for n, (call, live) in enumerate(made, 1)]
        return calls, "the estimator failed"


def _source(call: Measured, use: Use) -> str:
    if not call.live:
        return "replayed"
    written = use.by_vcr or use.session.options.mode != "live"
    return "recorded" if written and (use.passed or not call.exchange.response.problem) else "live"
