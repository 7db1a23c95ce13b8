"""This module remembers which tests each module has, also those that this run leaves out.

Before a recording is replaced or deleted, it matters whether a test that isn't running needs it.
"""

import contextlib
from collections.abc import Generator
from typing import NamedTuple

import pytest

from pytest_cassette_llm._errors import CassetteError
from pytest_cassette_llm.cassette.file_names import imported_name
from pytest_cassette_llm.runner.markers import plan_for
from pytest_cassette_llm.runner.settings import settings_of


class Tests(NamedTuple):
    """The tests that are known to be in a module or a class."""

    items: list[pytest.Item]
    complete: bool
    """This is false if a class in it was never looked into, as when a node id names one test."""


def section_of(item: pytest.Item) -> str:
    """Return the name under which a test's calls are kept in a file that tests share."""
    # xdist's loadgroup adds the group's name to a node id, so the id can't be used.
    classes = [each.name for each in item.listchain() if isinstance(each, pytest.Class)]
    return "::".join([*classes, item.name])


class Collection:
    """The pytest plugin that watches the collecting of tests."""

    def __init__(self) -> None:
        self.children: dict[pytest.Collector, list[pytest.Item | pytest.Collector] | None] = {}
        """A collector that failed or was skipped has `None`."""
        self._sharers: dict[pytest.Collector, dict[str, set[str]] | None] = {}

    @pytest.hookimpl(wrapper=True, trylast=True)
    def pytest_make_collect_report(
        self, collector: pytest.Collector
    ) -> Generator[None, pytest.CollectReport, pytest.CollectReport]:
        """Note a collector's children. This runs innermost, before --lf takes some away."""
        report = yield
        self.children[collector] = list(report.result) if report.passed else None
        return report

    def tests_in(self, collector: pytest.Collector) -> Tests:
        """Return the tests in a collector, at any depth."""
        children = self.children.get(collector)
        items: list[pytest.Item] = []
        complete = children is not None
        for child in children or ():
            inner = Tests([child], True) if isinstance(child, pytest.Item) else self.tests_in(child)
            items += inner.items
            complete = complete and inner.complete
        return Tests(items, complete)

    def sharers(self, item: pytest.Item, name: str) -> set[str] | None:
        """Return the sections of the tests that share a named cassette, or `None` if unknown."""
        module = item.getparent(pytest.Module)
        if module is None:
            return None
        if module not in self._sharers:
            self._sharers[module] = self._sharers_by_file(module)
        by_file = self._sharers[module]
        return None if by_file is None else by_file.get(imported_name(name), set())

    def leaves_out_a_user(self, scope: pytest.Collector, fixture: str) -> bool:
        """Return whether a test in `scope` that may use the fixture is not part of this run."""
        tests = self.tests_in(scope)
        running = {id(item) for item in scope.session.items}
        users = [item for item in tests.items if fixture in getattr(item, "fixturenames", ())]
        return not tests.complete or any(id(item) not in running for item in users)

    def _sharers_by_file(self, module: pytest.Collector) -> dict[str, set[str]] | None:
        tests = self.tests_in(module)
        by_file: dict[str, set[str]] = {}
        for item in tests.items:
            with contextlib.suppress(CassetteError):  # The test reports it, if it runs.
                name = plan_for(item, settings_of(item.config)).name
                if name:
                    by_file.setdefault(imported_name(name), set()).add(section_of(item))
        return by_file if tests.complete else None
