import pytest


@pytest.fixture
def project(project, monkeypatch):
    """These tests start pytest as a process, which is much quicker with no other plugins."""
    monkeypatch.setenv("PYTEST_DISABLE_PLUGIN_AUTOLOAD", "1")
    monkeypatch.setenv("PYTEST_PLUGINS", "pytest_cassette_llm.plugin,xdist.plugin")
    return project
