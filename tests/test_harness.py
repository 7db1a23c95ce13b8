"""The suite's own support, where a fault would fail other tests depending on their order."""

import sys


def test_a_run_forgets_the_project_and_keeps_the_libraries_that_it_imported(project, monkeypatch):
    monkeypatch.delitem(sys.modules, "colorsys", raising=False)
    project.tests("def test_it(): import colorsys")
    project.run().assert_outcomes(passed=1)
    assert "colorsys" in sys.modules
    assert "app" not in sys.modules
