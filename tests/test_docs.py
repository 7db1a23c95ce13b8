"""The code in the README and the docs runs, and their links lead somewhere."""

import json
import re
import runpy
from pathlib import Path

import pytest

from pytest_cassette_llm import Cassette
from tests.support.project import KEY

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md")), ROOT / "examples" / "README.md"]


def blocks(language):
    return [
        pytest.param(code, id=f"{page.stem}-{number}")
        for page in PAGES
        for number, code in enumerate(
            re.findall(rf"^```{language}\n(.*?)^```", page.read_text("utf-8"), re.M | re.S), 1
        )
    ]


@pytest.mark.parametrize("code", blocks("python"))
def test_python(project, monkeypatch, code):
    path = project.file("test_it.py", code)
    if tests := code.count("def test_"):
        project.round_trip(passed=tests)
    else:
        monkeypatch.setenv("OPENAI_API_KEY", KEY)
        assert runpy.run_path(str(path))


@pytest.mark.parametrize("text", [each for each in blocks("ini") if "[pytest]" in each.values[0]])
def test_ini(project, text):
    project.file("pytest.ini", text)
    project.tests("def test_it(): pass")
    project.run("--strict-config").assert_outcomes(passed=1)


def test_the_sample_cassette_opens(tmp_path):
    [sample] = [each.values[0] for each in blocks("json") if each.id.startswith("file-format")]
    (path := tmp_path / "sample.llm.json").write_text(sample)
    assert len(Cassette.load(path).calls) == len(json.loads(sample)["calls"])


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_links(page):
    prose = re.sub(r"```.*?```|`[^`\n]*`", "", page.read_text("utf-8"), flags=re.S)
    for name, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose):
        target = page.parent / name if name else page
        assert target.exists(), name
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text("utf-8"), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", h.lower()).replace(" ", "-") for h in headings]
