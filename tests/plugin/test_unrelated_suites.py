"""Being installed costs a suite nothing, and a fault of ours ends no run."""

import warnings

import pytest

from pytest_cassette_llm import plugin
from pytest_cassette_llm.runner import hooks, misses, unused


def warn_of(marker):
    message = warnings.WarningMessage(f"Unknown pytest.mark.{marker} - ", Warning, "test_it.py", 1)
    plugin.pytest_warning_recorded(message)


def test_only_a_slip_for_one_of_our_markers_stops_the_run():
    for theirs in [
        "llm",
        "llm_draft",
        "llm_widget",
        "llm_eval",
        "llm_lives",
        "llm_stable",
        "cassette",
        "drift",
    ]:
        warn_of(theirs)
    for slip in [
        "llm_casette",
        "lm_cassette",
        "LLM_Cassette",
        "llm_drfit",
        "llm_drif",
        "llm_budgets",
    ]:
        with pytest.raises(pytest.UsageError, match="If you meant llm_"):
            warn_of(slip)


def test_it_loads_next_to_nothing_even_under_xdist(project):
    project.load_only("xdist.plugin")
    project.file(
        "conftest.py",
        """
        import sys
        def pytest_addoption(parser): parser.addoption("--llm-model", default="theirs")
        def pytest_unconfigure():
            ours = sorted(name for name in sys.modules if name.startswith("pytest_cassette_llm."))
            with open("loaded", "a") as file: print(*(name[20:] for name in ours), file=file)
        """,
    )
    project.file("test_it.py", "import pytest\n@pytest.mark.llm_live\ndef test_it(): pass")
    project.run("-n1", subprocess=True).assert_outcomes(passed=1)
    loaded = (project.path / "loaded").read_text().splitlines()
    assert loaded == ["_errors _real plugin runner runner.collection settings settings.values"] * 2


@pytest.mark.parametrize(
    ("owner", "name"),
    [
        (hooks, "note_of_miss"),
        (hooks, "set_headline"),
        (misses, "_sections"),
        (unused, "UnusedFinder"),
    ],
)
def test_a_fault_in_explaining_leaves_the_results(project, monkeypatch, owner, name):
    monkeypatch.setattr(owner, name, lambda *args, **kwargs: 1 / 0)
    project.tests("@pytest.mark.parametrize('n', [1, 2])\ndef test_it(llm_cassette, n): ask()")
    result = project.run("--llm-unused=report")
    assert result.ret == pytest.ExitCode.TESTS_FAILED
    result.assert_outcomes(failed=2)
    result.stdout.fnmatch_lines(["*ZeroDivisionError at*report this as a bug*"])
