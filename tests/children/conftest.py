import pytest


@pytest.fixture
def project(project):
    project.load_only("xdist.plugin")
    return project
