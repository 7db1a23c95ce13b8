import codecs
import json

import pytest

from pytest_cassette_llm.report.schema import report_of
from tests.support.calls import exchange, row


def test_shards_add_up_to_the_whole_run(cli, project):
    project.tests("""
        @pytest.fixture(scope="session")
        def warm(): return ask("Warm up")
        @pytest.mark.parametrize("n", ["left", "right"])
        def test_it(llm_cassette, warm, n): ask(n)
    """)
    project.record()
    project.run("--llm-report=all.json", "--llm-report=all.html")
    for name in "left", "right":
        project.run("-k", name, f"--llm-report={name}.json")
    left, right, whole = (project.path / f"{name}.json" for name in ("left", "right", "all"))
    left.write_bytes(codecs.BOM_UTF8 + left.read_bytes().replace(b"\n", b"\r\n"))
    out = project.path / "out.html"
    assert cli("report", right, left, left, "-o", out) == (0, "", "")
    assert out.read_text("utf-8") == (project.path / "all.html").read_text("utf-8")
    assert cli("report", left, right, "--json").json == json.loads(whole.read_text("utf-8"))
    assert ["total", "3", "93"] in [
        line.split()[:3] for line in cli("report", whole).out.split("\n")
    ]


GOOD = json.dumps(report_of([row("test_a", exchange())]))


@pytest.mark.parametrize(
    ("content", "problem"),
    [
        (None, "No such file"),
        (GOOD[:-20], "truncated"),
        ("[]", "Expected `object`"),
        ('{"version": 1, "rates": 1, "calls": []}', "missing required field"),
        ('{"version": 2}', "newer version 2"),
        (GOOD.replace('"estimate": 30', '"estimate": "<b>"'), "$.tests[0].calls[0].estimate"),
    ],
    ids=["missing", "truncated", "a list", "a cassette", "newer", "wrong type"],
)
def test_a_bad_report_is_refused_and_nothing_is_written(cli, tmp_path, content, problem):
    if content:
        (tmp_path / "a.json").write_text(content)
    ran = cli("report", "a.json", "-o", "out.md")
    assert (ran.code, "a.json" in ran.err, problem in ran.err) == (2, True, True)
    assert not (tmp_path / "out.md").exists()
