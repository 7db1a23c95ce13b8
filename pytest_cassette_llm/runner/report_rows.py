"""Turn a finished use of a cassette into a row of the report, in the process that ran it."""

import os
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path

from pytest_cassette_llm._errors import CassetteError
from pytest_cassette_llm.cassette.call import Call
from pytest_cassette_llm.cassette.file_names import SUFFIX
from pytest_cassette_llm.cassette.model import Exchange
from pytest_cassette_llm.intercept.use_cassette import CassetteUse
from pytest_cassette_llm.report.rows import Detail, call_rows, limits_of
from pytest_cassette_llm.report.schema import CallRow, Comparison, Provenance, Row, totals_of
from pytest_cassette_llm.runner.verdicts import compare_use
from pytest_cassette_llm.settings import Mode


class RowBuilder:
    """Makes the rows of one run, with no more in them than its reports and thresholds need."""

    def __init__(self, root: Path, detail: Detail) -> None:
        self._root = root
        self._detail = detail
        self._stored_before_a_failure: dict[str, Sequence[Exchange]] = {}

    def of_test(self, use: CassetteUse) -> Row:
        """Return the row of a test, which goes by its node id."""
        return self._row(use.label, use)

    def of_fixture(self, use: CassetteUse) -> Row:
        """Return the row of a wider fixture, which goes by its cassette's folder and name."""
        cassette = from_root(use.session.path, self._root).removesuffix(SUFFIX)
        row = self._row("::".join(cassette.rsplit("/", 1)), use)
        row["kind"] = "fixture"
        return row

    def _row(self, name: str, use: CassetteUse) -> Row:
        session, gate = use.session, use.session.settings.gate
        calls = session.measured()
        detail = self._detail._replace(drift=True) if gate.is_on else self._detail
        rows_with = partial(
            call_rows,
            calls,
            session.settings,
            session.report_scrubber,
            source_of=partial(_source, use=use),
        )
        try:
            rows = rows_with(detail)
        except CassetteError:  # The calls still count.
            rows = rows_with(detail._replace(drift=False))
            for call_row in rows:
                call_row["unchecked"] = "the estimator failed"
        row: Row = {
            "id": name,
            "kind": "test",
            "outcome": None,
            "cassette": from_root(session.path, self._root),
            "threshold": limits_of(gate),
            "calls": rows,
        }
        if use.failure and detail.transcripts:
            # The test may have made a secret known since the message was written.
            row["failure"] = session.matcher.scrubber.secrets.text(use.failure)
        if calls and not session.settings.mode.replays and not use.by_vcr:
            comparison = self._compare(name, use)
            if comparison:
                row["comparison"] = comparison
        return row

    def _compare(self, name: str, use: CassetteUse) -> Comparison | None:
        """Compare fresh answers with the recorded ones, if there are any."""
        session = use.session
        # A rerun finds its first attempt in the file, and that is not what the user had.
        stored = self._stored_before_a_failure.pop(name, session.stored.exchanges)
        if not use.passed:
            self._stored_before_a_failure[name] = stored
        # The calls that a failed test didn't make are still in the file.
        return compare_use(use, stored, whole=use.passed)


def from_root(path: Path, root: Path) -> str:
    """Return the path from the root directory, which is the same on a remote worker."""
    try:
        return os.path.relpath(path, root).replace(os.sep, "/")
    except ValueError:  # It is on another drive.
        return path.as_posix()


def junit_properties(calls: list[CallRow]) -> Iterator[tuple[str, object]]:
    """Yield a test's totals by name. A figure that is unknown is left out, and is never zero."""
    totals = totals_of(calls)
    tokens_unknown = totals["calls_without_usage"] > 0 and not totals["input_tokens"]
    for name, value in totals.items():
        if value is None or (tokens_unknown and name.endswith("_tokens")):
            continue
        if isinstance(value, float):  # A small cost would otherwise be written as 1e-05.
            yield f"llm_{name}", f"{value:.10f}".rstrip("0").rstrip(".")
        else:
            yield f"llm_{name}", value


def _source(call: Call, use: CassetteUse) -> Provenance:
    """Return where the call's answer came from, and whether it was stored."""
    if call._exchange.scripted:
        return "scripted"
    if not call._live:
        return "replayed"
    if use.session.settings.mode is Mode.LIVE and not use.by_vcr:
        return "live"
    return "recorded" if use.passed or not call._exchange.response.problem else "live"
