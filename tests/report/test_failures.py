"""What a report says of why a test failed."""

import json

from pytest_cassette_llm.report.files import read_report
from tests.support.project import KEY

SUITE = """
    def test_miss(llm_cassette): ask({prompt!r})

    @pytest.mark.llm_drift({threshold!r})
    def test_drift(llm_cassette): ask()

    def test_own(llm_cassette): ask(); assert {own}, {prompt!r}
"""


def test_a_row_has_our_message_and_no_secret(project, tmp_path, monkeypatch):
    project.tests(SUITE.format(prompt="Old", threshold="off", own=True))
    project.record().assert_outcomes(passed=3)
    project.tests(SUITE.format(prompt=f"New {KEY}", threshold="0.01%", own=False))
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    path = tmp_path / "report.json"
    project.run(f"--llm-report={path}").assert_outcomes(failed=3)

    report = read_report(path)
    drifted, missed, own = report["tests"]
    assert "exceeds the threshold of 0.01%" in drifted["failure"]
    assert drifted["calls"][0]["estimator"] in drifted["failure"]
    assert "Old" in missed["failure"]
    assert "New" in missed["failure"]
    assert "failure" not in own
    assert KEY[-12:] not in json.dumps(report)
