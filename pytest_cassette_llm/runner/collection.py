"""The tests that each module has, also those that this run leaves out.

Before a recording is replaced or deleted, it matters whether a test that isn't running needs it.
"""

from collections.abc import Generator
from typing import NamedTuple

import pytest

from pytest_cassette_llm.runner import plugin_of

_NAME = "llm-cassette-collection"


class Tests(NamedTuple):
    """The tests that are known to be in a module or a class."""

    items: list[pytest.Item]
    complete: bool  # False if a class was never looked into, as when a node id names one test.


def collection_of(config: pytest.Config) -> "Collection":
    return plugin_of(config, _NAME, lambda _: Collection())


class Collection:
    """The pytest plugin that watches the collecting of tests."""

    def __init__(self) -> None:
        self.children: dict[pytest.Collector, list[pytest.Item | pytest.Collector] | None] = {}
        """A collector that failed or was skipped has `None`."""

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

    def modules(self) -> list[pytest.Collector]:
        """Return the test files that were looked into."""
        return [node for node in self.children if isinstance(node, pytest.File)]

    def users_of(self, scope: pytest.Collector, fixture: str) -> list[pytest.Item]:
        """Return the collected tests in `scope` that ask for a fixture, running or not."""
        # A session has as its children only what the command line names.
        collectors = self.modules() if isinstance(scope, pytest.Session) else [scope]
        items = [item for collector in collectors for item in self.tests_in(collector).items]
        return [item for item in items if fixture in getattr(item, "fixturenames", ())]
