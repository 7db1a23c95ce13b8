import json

import pytest


@pytest.fixture
def report_of(project):
    """Runs the project, and gives its JSON report."""

    def run(*args):
        project.run("--llm-report=report.json", *args)
        return json.loads((project.path / "report.json").read_text("utf-8"))

    return run
